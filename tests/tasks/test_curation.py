import json
import shutil
from collections import Counter
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkprep as sp
from sparkprep.analysis.findings import findings
from sparkprep.loader import verify

DATA = Path(__file__).parents[2] / "examples" / "data"
CRAWL = DATA / "crawl.jsonl"
EVERYTHING = {
    "clean": True,
    "quality": "gopher",
    "mask_pii": True,
    "decontaminate": DATA / "quiz.csv",
    "near_dedupe": True,
    "save_dropped": True,
}
ADDRESS = "desk@tools.example.org"


def dropped(folder):
    """The saved rows, whose counts must be the ledger's."""
    rows = pq.read_table(f"{folder}/dropped").to_pylist()
    splits = sp.load(folder).manifest.splits
    counts = {
        (name, reason): n for name, split in splits.items() for reason, n in split.ledger.rows_dropped.items()
    }
    assert Counter((row["split"], row["reason"]) for row in rows) == counts
    return rows


def everything_in(folder):
    files = [path for path in Path(folder).rglob("*") if path.suffix in (".json", ".html", ".parquet")]
    return "".join(
        str(pq.read_table(f).to_pylist()) if f.suffix == ".parquet" else f.read_text("utf-8") for f in files
    )


def text(random, words=60):
    return " ".join(f"w{random.randrange(10**6)}" for _ in range(words))


def test_a_dirty_corpus_comes_out_clean_and_any_task_reads_it():
    pytest.importorskip("py3langid", minversion="0.4")
    data = sp.tasks.curate(CRAWL, "clean", language="en", **EVERYTHING)
    kept = {row["url"].rpartition("/")[2]: row["text"] for row in data.to_arrow().to_pylist()}
    assert list(kept) == ["bread", "chain", "tides", "seeds", "news", "cafe", "swifts"]
    assert "The café by the bridge" in kept["cafe"] and "table & the noisy clock. They" in kept["cafe"]
    rows = {row["url"].removeprefix("https://"): row for row in dropped("clean")}
    assert {url.rpartition("/")[2]: row["reason"] for url, row in rows.items()} == {
        **dict.fromkeys(["bread", "tides", "chain?print=1"], "near_duplicate"),
        **{"404": "gopher_few_words", "shoes": "gopher_top_4gram", "menu": "gopher_top_3gram"},
        **{"kompost": "language", "cart": "empty_text", "quiz": "contaminated"},
    }
    copy, lines = rows["mirror.example.net/tides"], CRAWL.read_bytes()
    assert copy["file"] == copy["kept_file"] == "crawl.jsonl"
    assert lines[copy["offset"] :].startswith(b'{"url": "https://mirror')
    assert lines[copy["kept_offset"] :].startswith(b'{"url": "https://coast')
    page = Path("clean/report.html").read_text("utf-8")
    assert page.index("LanguageFilter") < page.index("QualityFilter") < page.index("NearDeduplicator")
    assert "quiz.csv, row 1: A train" in page and "The tide comes in two times" in page
    assert ADDRESS not in everything_in("clean") and verify("clean") == []

    again = sp.tasks.lm("clean", "again", length=64)
    assert again.ledger.rows_read == 7 and not again.manifest.warnings


@pytest.mark.slow
def test_one_job_packs_what_curate_keeps_under_any_partitioning():
    sp.tasks.curate(CRAWL, "clean", **EVERYTHING | {"save_dropped": False})
    shape = {"length": 32, "pack": "concat"}
    expected = sp.tasks.lm("clean", "two", **shape).manifest.splits["train"].fingerprint
    data = sp.tasks.lm(CRAWL, "one", partitions=3, **shape, **EVERYTHING)
    assert data.manifest.splits["train"].fingerprint == expected
    assert len(dropped("one")) == 9


@pytest.mark.slow
def test_held_out_rows_stay_and_take_their_copies_from_train(file):
    random = Random(0)
    first, second, third, fourth = (text(random) for _ in range(4))
    file("in/train.txt", f"{first} more", second, third, f"{third} more", fourth)
    file("in/test.txt", first, f"{first} too", fourth)
    file("quiz.txt", " ".join(fourth.split()[20:33]))
    data = sp.tasks.curate("in", "out", near_dedupe=True, decontaminate="quiz.txt", save_dropped=True)
    assert data.to_arrow()["text"].to_pylist() == [second, third] and len(sp.load("out", "test")) == 3
    assert Counter(row["kept_split"] for row in dropped("out")) == {"test": 1, "train": 1, None: 1}


@pytest.mark.slow
def test_so_do_those_that_a_column_holds_out(spark):
    one, other = text(Random(0)), text(Random(1))
    rows = [(one, "train"), (f"{one} x", "test"), (other, "train"), (other, "test"), ("Just this", "train")]
    Path("quiz.txt").write_text(other)
    frame = spark.createDataFrame(rows, "text string, part string")
    options = {"near_dedupe": True, "decontaminate": "quiz.txt", "save_dropped": True}
    assert len(sp.tasks.curate(frame, "out", split_col="part", **options)) == 1
    assert {(row["reason"], row["file"], row["kept_file"]) for row in dropped("out")} == {
        ("near_duplicate", None, None),
        ("contaminated", None, None),
    }


def test_bad_and_duplicate_rows_are_saved_with_their_places_and_masked(file):
    long = f"{'word ' * 38}{ADDRESS}"  # An example is cut inside the address.
    file(
        "a.csv", "text,label,reason", f"{long},a,x", "too,many,fields,here", f"{long},a,{ADDRESS}", "fine,b,y"
    )
    options = {
        "on_bad_row": "skip",
        "dedupe": True,
        "save_dropped": True,
        "mask_pii": True,
        "keep_col": "reason",
    }
    sp.tasks.classify("a.csv", "out", validation=0.5, **options)
    bad, copy = sorted(dropped("out"), key=lambda row: row["offset"])
    assert (bad["reason"], bad["offset"], bad["text"]) == ("wrong_field_count", 18 + len(long) + 5, None)
    assert (copy["reason"], copy["kept_offset"], copy["label"]) == ("duplicate", 18, "a")
    assert copy["text"].endswith(copy["row_reason"]) and "desk@" not in everything_in("out")

    sp.tasks.classify("a.csv", "out", on_bad_row="skip", overwrite=True)
    assert not Path("out/dropped").exists()


@pytest.mark.slow
def test_parquet_rows_have_their_index_and_no_drop_leaves_an_empty_file():
    pq.write_table(pa.table({"text": ["a b", "c", "a b"]}), "a.parquet")
    sp.tasks.lm(Path("a.parquet").absolute(), "out", dedupe=True, save_dropped=True)
    assert [(row["file"], row["offset"], row["kept_offset"]) for row in dropped("out")] == [
        ("a.parquet", 2, 0)
    ]
    sp.tasks.lm(Path("a.parquet").absolute(), "none", save_dropped=True)
    assert dropped("none") == []


def test_serving_and_a_refresh_change_the_text_but_drop_no_row(file):
    sp.tasks.lm(CRAWL, "old", clean=True, quality="c4", mask_pii=True, dedupe=True, length=200)
    served = sp.load_pipeline("old")
    assert [step.name for step in served.steps[:4]] == [
        "TextCleaner",
        "QualityFilter",
        "PiiMasker",
        "WordTokenizer",
    ]
    batch = served.transform({"text": [f"Menu\nWrite to {ADDRESS} today.", "Write  to bo@x.org today."]})
    assert batch["input_ids"][0].tolist() == batch["input_ids"][1].tolist()

    shutil.copy(CRAWL, "new.jsonl")
    new = sp.tasks.lm("new.jsonl", "new", pipeline="old", dedupe=True)
    assert new.manifest.splits["train"].fingerprint == sp.load("old").manifest.splits["train"].fingerprint
    assert len(sp.load(["old", "new"])) == 2 * len(new)
    with pytest.raises(sp.ParameterError, match="change the text"):
        sp.tasks.lm("new.jsonl", "other", pipeline="old", mask_pii=False)


@pytest.mark.slow
def test_chats_are_masked_and_compared_by_what_their_messages_say(file):
    pytest.importorskip("tokenizers")
    reply = text(Random(0))

    def chat(question):
        return json.dumps(
            {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]}
        )

    file("a.jsonl", chat(f"Hi,\n{ADDRESS}"), chat("Hello, josé@example.fr"))
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    data = sp.tasks.chat(
        "a.jsonl", "out", tokenizer=model, mask_pii=True, near_dedupe=True, save_dropped=True
    )
    assert (len(data), data.ledger.noted("masked_email"), len(dropped("out"))) == (1, 2, 1)
    assert "example" not in everything_in("out/dropped") and "desk" not in Path("out/report.html").read_text(
        "utf-8"
    )


def test_a_rule_that_takes_most_rows_gets_a_warning():
    preview = sp.tasks.classify(
        DATA / "tickets.csv", quality="gopher_quality", threshold={"min_words": 11}, preview=True
    )
    serious = [finding.message for finding in findings(preview.manifest) if finding.severity == "serious"]
    assert any(fact.startswith("One rule, `gopher_few_words`, dropped") for fact in serious)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("curate", {"quality": "gofer"}, "Did you mean gopher"),
        ("curate", {"language": "english"}, "en"),
        ("curate", {"quality": "gopher", "threshold": "min_word=3"}, "Did you mean min_words"),
        ("curate", {"quality": "gopher", "threshold": "min_words=many"}, "min_words must be"),
        ("curate", {"threshold": "min_words=3"}, "no use without --quality"),
        ("curate", {"near_dedupe": True, "similarity": 80}, "--similarity must be"),
        ("curate", {"similarity": 0.9}, "no use without --near-dedupe"),
        ("tag", {"mask_pii": True}, "--mask-pii works on running text"),
        ("seq2seq", {"quality": "c4"}, "removes lines"),
    ],
)
def test_wrong_options_are_refused_before_any_input_is_opened(task, options, message):
    if "language" in options:
        pytest.importorskip("py3langid", minversion="0.4")
    with pytest.raises(sp.ParameterError, match=message):
        getattr(sp.tasks, task)("missing", "out", **options)


def test_an_append_cleans_as_the_dataset_did(file, monkeypatch):
    file("in/1.jsonl", '{"text": "Write `&lt;` first"}\n')
    with monkeypatch.context() as patch:
        patch.setattr(sp.TextCleaner.findCode, "default", False)
        sp.tasks.curate("in", "out", clean=True)
    file("in/2.jsonl", '{"text": "Write `&gt;` next"}\n')
    sp.tasks.curate("in", "out", append=True)
    sp.tasks.curate("in", "new", clean=True)
    assert sp.load("out").to_arrow()["text"].to_pylist() == ["Write `<` first", "Write `>` next"]
    assert sp.load("new").to_arrow()["text"].to_pylist() == ["Write `&lt;` first", "Write `&gt;` next"]
