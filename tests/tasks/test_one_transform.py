"""Training, scoring in Spark and serving agree, and held-out rows stay held out."""

import json
import random
from pathlib import Path

import pyarrow as pa
import pytest
from click.testing import CliRunner

import sparkprep as sp
from sparkprep import tasks
from sparkprep.cli import main
from sparkprep.collate.arrays import to_arrays
from sparkprep.errors import ParameterError

pytestmark = pytest.mark.usefixtures("in_a_folder")
TOKENIZER = str(Path(__file__).parents[1] / "fixtures/release-0.1/inputs/tokenizer")
WORDS = ["the", "Cat", "sat,", "naïve", "<x>", "42", "on", "a&amp;b", "mat.", "ann@example.org", "東京"]
MODEL = {"tokenizer": TOKENIZER}
CASES = [
    ("classify", "text label", {"length": 6, "too_long": "drop", "clean": True, "mask_pii": True}),
    ("lm", "text", {"length": 6}),
    ("mlm", "text", {"tokenizer": "google-bert/bert-base-cased", "length": 12}),
    ("skipgram", "text key", {"min_count": 1, "subsample": 0.1, "key_col": "key", "negatives": 2}),
    ("seq2seq", "source target", {"length": 8}),
    ("tag", "tokens tags", {"length": 6}),
    ("chat", "prompt completion", {**MODEL, "length": 96}),
    ("preference", "prompt chosen rejected", MODEL),
    ("retrieval", "query positive", MODEL),
    ("curate", "text", {"clean": True, "mask_pii": True}),
]


def random_rows(columns, count=40):
    """The first row's text is null."""
    draw, rows = random.Random(0), []
    for number in range(count):
        row = {name: " ".join(draw.choices(WORDS, k=draw.randint(1, 9))) + f" n{number}" for name in columns}
        if "label" in row:
            row["label"] = draw.choice("ab")
        if "tokens" in row:
            row["tokens"] = row["tokens"].split()
            row["tags"] = draw.choices(["O", "B-X"], k=len(row["tokens"]))
        rows.append(row | dict.fromkeys({columns[0], "tags"} & row.keys()) if number == 0 else row)
    return rows


def each_sample(arrays):
    return sorted(map(repr, zip(*(values.tolist() for values in arrays.values()), strict=True)))


def test_every_task_is_compared():
    assert {name for name, _, _ in CASES} == set(tasks.RECIPES)


@pytest.mark.parametrize(
    ("name", "columns", "options"),
    [CASES[0], *(pytest.param(*each, marks=pytest.mark.slow) for each in CASES[1:])],
)
def test_write_scoring_and_serving_give_the_same_samples(spark, file, name, columns, options):
    if "tokenizer" in options:
        pytest.importorskip("tokenizers")
    rows = random_rows(columns.split())
    dataset = getattr(tasks, name)(file("rows.jsonl", *map(json.dumps, rows)), "out", **options)

    served = sp.load_pipeline("out").transform(pa.Table.from_pylist(rows), generate=False)
    assert set(served.rows) == set(range(len(rows)))
    written = to_arrays(dataset.to_arrow(), dataset.columns)
    assert each_sample({key: served[key][served.kept & (served.rows > 0)] for key in written}) == each_sample(
        written
    )

    frame = spark.createDataFrame([row | {"row": n} for n, row in enumerate(rows)]).repartition(2)
    scored = sp.load_spark_pipeline("out", generate=False).transform(frame)
    assert set(scored.columns) == {*frame.columns, *dataset.columns}
    collected = sorted(scored.collect(), key=lambda row: row.row)
    assert [row.row for row in collected] == served.rows.tolist()
    table = pa.Table.from_pylist([row.asDict() for row in collected], dataset.manifest.schema)
    assert each_sample(to_arrays(table, dataset.columns)) == each_sample(
        {key: served[key] for key in written}
    )


def test_scoring_needs_no_labels_and_pads_a_null_text(spark, file):
    tasks.classify(file("rows.csv", "body,label", "a b,x", "b c,y"), "out", length=3, too_long="drop")
    frame = spark.createDataFrame([(1, "b a"), (2, None), (3, "a a a a")], "id long, text string")
    scored = sp.load_spark_pipeline("out").transform(frame).orderBy("id")
    assert scored.columns == ["id", "text", "input_ids", "length"]
    assert [(row.input_ids, row.length) for row in scored.collect()] == [
        ([2, 3, 0], 2),
        *[([0, 0, 0], 0)] * 2,
    ]


@pytest.mark.parametrize("options", [{}, {"pack": "concat"}, {"pack": "best-fit", "too_long": "drop"}])
def test_prompts_keep_their_latest_tokens_and_end_together(file, options):
    tasks.lm(file("rows.txt", "a b", "c d", "e"), "out", length=4, unit="line", **options)
    pipeline = sp.load_pipeline("out")
    prompts = pipeline.transform({"text": ["a b c d e", "b"]})
    assert list(prompts) == ["input_ids", "attention_mask"] and prompts.truncated == [0]
    long, short = pipeline.vocabularies["input_ids"].decode(prompts["input_ids"])
    assert long[-3:] == ["c", "d", "e"] and short == ["<PAD>", "<PAD>", "<BOS>", "b"]
    assert prompts["attention_mask"].tolist() == [[True] * 4, [False, False, True, True]]


def test_a_prompt_of_several_sentences_gives_its_last(file):
    tasks.lm(file("rows.txt", "One two. Three four."), "out", unit="sentence")
    pipeline = sp.load_pipeline("out")
    prompts = pipeline.transform({"text": ["One two. Three"]})
    assert pipeline.decode(prompts["input_ids"]) == ["Three"] and prompts.truncated == [0]


def test_a_shift_with_no_end_token_keeps_the_last_token_of_a_prompt():
    pipeline = sp.load_pipeline([sp.TextToLabeledSentence(inputCol="ids")])
    assert pipeline.transform({"ids": [[5, 6, 7]]})["data"].tolist() == [[5, 6, 7]]
    assert pipeline.transform({"ids": [[5, 6, 7]]}, generate=False)["data"].tolist() == [[5, 6]]


def test_a_dataset_made_from_a_curated_one_carries_its_edits(file):
    pytest.importorskip("ftfy")
    dirty = "mail ann@example.org about fish &amp; chips"
    tasks.curate(file("raw.csv", "body", dirty), "curated", clean=True, mask_pii=True)
    written = tasks.lm("curated", "out", length=16).to_arrow()["input_ids"].to_pylist()
    served = sp.load_pipeline("out").transform({"text": [dirty]}, generate=False)
    assert served["input_ids"].tolist() == written
    for data in ("raw.csv", "curated"):
        again = tasks.lm(data, "again", pipeline="out", overwrite=True)
        assert again.to_arrow()["input_ids"].to_pylist() == written
        assert len(sp.load(["out", "again"])) == 2


def test_config_refuses_a_dataset_with_stages_of_its_own(file):
    rows = file("rows.csv", "text", "a b")
    tasks.lm(rows, "out", before=[sp.BlankRowFilter(inputCols=["text"])])
    result = CliRunner().invoke(main, ["lm", str(rows), "next", "--config", "out"])
    assert result.exit_code == 2 and "stages of its own" in result.output


def tickets(file, name, count, labels=True):
    lines = [
        f"ticket {n},c{n % 30},{'train' if n % 4 else 'test'}" + f",{n % 2}" * labels for n in range(count)
    ]
    return file(name, "text,customer,part" + ",label" * labels, *lines)


def ids_of(folder, split):
    return set(sp.load(folder, split).to_arrow()["text"].to_pylist())


@pytest.mark.parametrize(
    "splits", [{"test": 0.3}, {"test": 0.3, "split_by": "customer"}, {"split_col": "part"}]
)
def test_a_refresh_holds_out_what_the_original_did(file, splits):
    read = {"text_col": "text", "keep_col": "text"}
    tasks.classify(tickets(file, "old.csv", 100), "old", **read, **splits)
    new = tasks.classify(tickets(file, "new.csv", 200), "new", pipeline="old", **read)
    assert ids_of("old", "test") and ids_of("old", "test") < ids_of("new", "test")
    assert "splits_changed" not in [finding.code for finding in new.findings]
    unlabelled = tickets(file, "ask.csv", 50, labels=False)
    assert len(tasks.classify(unlabelled, "ask", pipeline="old", keep_col=["customer", "part"])) == 50


def test_a_refresh_can_hold_out_nothing_and_asks_after_stratify(file):
    rows = tickets(file, "rows.csv", 100)
    tasks.classify(rows, "old", text_col="text", validation=0.2, stratify=True)
    with pytest.raises(ParameterError, match="pass --validation again"):
        tasks.classify(rows, "new", pipeline="old")
    assert len(tasks.classify(rows, "new", pipeline="old", validation=0)) == 100


def test_the_usual_special_tokens_of_a_list_have_their_meaning():
    vocabulary = sp.Vocabulary(["a", "<UNK>", "<PAD>"])
    assert (vocabulary.tokens, vocabulary.unknown_id, vocabulary.pad_id) == (["a", "<UNK>", "<PAD>"], 1, 2)
    assert sp.Vocabulary(["a", "<UNK>"], special_tokens=()).unknown_id is None


def test_the_stage_and_the_tasks_split_text_alike():
    assert sp.WordTokenizer().getMode() == tasks.RECIPES["lm"]().tokenizer


def test_a_refresh_of_sentences_may_hold_out_nothing(file):
    rows = file("rows.txt", *(f"One {n}. Two {n}." for n in range(20)))
    tasks.lm(rows, "old", unit="sentence", validation=0.3)
    assert len(tasks.lm(rows, "new", pipeline="old", validation=0)) == 40
    assert len(sp.load(["old", "new"])) > 40


def test_a_conversation_gets_the_same_ids_beside_any_other(file):
    pytest.importorskip("tokenizers")
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    tasks.chat(file("chats.jsonl", json.dumps({"messages": turns})), "out", **MODEL, length=64)

    def first(*chats, **options):
        samples = sp.load_pipeline("out").transform({"messages": list(chats)}, **options)
        return samples["input_ids"][0][samples["attention_mask"][0]].tolist()

    closed, left_open = first(turns), first(turns, generate=True)
    assert first(turns, turns[:1]) == closed != left_open == closed[: len(left_open)]
