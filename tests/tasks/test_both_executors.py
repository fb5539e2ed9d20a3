"""Every task gives the same samples and ledgers on this machine and on Spark."""

import json
import random
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkprep as sp
from sparkprep import tasks
from tests.tasks.stopping import facts, killed, texts

DATA = Path(__file__).parents[2] / "examples" / "data"
TOKENIZER = str(Path(__file__).parents[1] / "fixtures/release-0.1/inputs/tokenizer")
CURATED = {"dedupe": True, "near_dedupe": True, "save_dropped": True}
MASKING = {"tokenizer": "masking.json", "length": 16}
CASES = [
    ("classify", "rows.parquet", {**CURATED, "validation": 0.2, "stratify": True, "keep_col": "id"}),
    (
        "classify",
        "rows.jsonl",
        {"decontaminate": "items.txt", "split_by": "id", "test": 0.2, "length": "auto"},
    ),
    ("lm", "rows.txt", {**CURATED, "pack": "concat", "shuffle": True, "length": 16}),
    ("lm", "rows.parquet", {"pack": "best-fit", "validation": 0.2, "length": 64, "min_count": 2}),
    ("mlm", "rows.txt", MASKING),
    ("skipgram", "rows.txt", {"min_count": 1}),
    ("seq2seq", DATA / "pairs.en", {"target": DATA / "pairs.de", "dedupe": True}),
    ("tag", DATA / "entities.conll", {"validation": 0.3}),
    ("chat", "chats.jsonl", {"tokenizer": TOKENIZER, "dedupe": True, "length": 64}),
    ("preference", "pairs.jsonl", {"tokenizer": TOKENIZER, "length": 64}),
    ("retrieval", "queries.jsonl", {"tokenizer": TOKENIZER}),
    ("curate", "rows.parquet", {**CURATED, "clean": True, "mask_pii": True}),
    (
        "curate",
        "pages.jsonl",
        {**CURATED, "prefer": "id", "repeated_lines": 3, "cap": "label=15", "by": "label"},
    ),
]


@pytest.fixture(autouse=True)
def inputs(in_a_folder, file):
    draw = random.Random(0)
    rows = [{"id": n, "text": text, "label": draw.choice("abc")} for n, text in enumerate(texts(80))]
    pq.write_table(pa.Table.from_pylist(rows), "rows.parquet", row_group_size=30)
    file("rows.jsonl", *map(json.dumps, rows))
    file(
        "pages.jsonl", *(json.dumps(row | {"text": f"{row['text']}\nMade by {row['label']}"}) for row in rows)
    )
    file("rows.txt", *texts(80))
    file("items.txt", *texts(80)[:5])
    turns = [
        [{"role": "user", "content": t[:9]}, {"role": "assistant", "content": t[9:30]}]
        for t in texts(80)[:-1]
    ]
    file("chats.jsonl", *(json.dumps({"messages": each}) for each in turns))
    file(
        "pairs.jsonl",
        *(json.dumps({"prompt": t[:9], "chosen": t[9:20], "rejected": t[20:30]}) for t in texts(80)),
    )
    file("queries.jsonl", *(json.dumps({"query": t[:9], "positive": t[9:]}) for t in texts(80)))
    words = ["[PAD]", "[UNK]", "[MASK]", *(f"w{n}" for n in range(50))]
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(words[:3])
    tokenizer.save("masking.json")


@contextmanager
def on(engine):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sparkprep.tasks.choice.is_running", lambda: engine == "spark")
        yield


def ran_on(folder):
    return "spark" if "spark" in sp.load(folder).manifest.versions else "local"


def test_every_task_is_compared():
    assert {name for name, _, _ in CASES} == set(tasks.RECIPES)


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [CASES[0], *(pytest.param(*each, marks=pytest.mark.slow) for each in CASES[1:])],
)
def test_fingerprints_and_ledgers_agree(spark, name, data, options):
    for engine, partitions in (("local", 3), ("spark", 2)):
        with on(engine):
            assert len(getattr(tasks, name)(data, engine, partitions=partitions, **options))
        assert ran_on(engine) == engine
    assert facts("local") == facts("spark")
    if options.get("shuffle"):
        assert sp.load("local").to_arrow() == sp.load("spark").to_arrow()


@pytest.mark.slow
def test_parquet_that_spark_reads_gives_the_same_samples(spark):
    for folder, where in (("tasks", None), ("query", "true")):
        tasks.curate("rows.parquet", folder, where=where, **CURATED)
    assert sp.load("tasks").fingerprint == sp.load("query").fingerprint


@pytest.mark.slow
def test_a_tokenizer_is_the_same(spark):
    for engine in ("local", "spark"):
        with on(engine):
            sp.train_tokenizer("rows.txt", engine, vocab_size=300, sample_mb=0.01)
    assert Path("local/tokenizer.json").read_text() == Path("spark/tokenizer.json").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("first", "then"), [("local", "spark"), ("spark", "local")])
def test_one_executor_resumes_and_appends_to_the_work_of_the_other(spark, file, first, then):
    file("in/1.txt", *texts()[:150])
    with on("local"):
        tasks.lm("in", "alone", append=True, **CURATED)
    with on(first):
        tasks.lm("in", "out", append=True, **CURATED)
        with killed():
            tasks.lm("in", "resumed", **CURATED)
    with on(then):
        tasks.lm("in", "resumed", resume=True, **CURATED)
    assert facts("resumed") == facts("alone")
    file("in/2.txt", *texts()[150:])
    with on("local"):
        tasks.lm("in", "alone", append=True)
    with on(then):
        tasks.lm("in", "out", append=True)
    assert facts("out") == facts("alone") and ran_on("out") == then
    assert sp.load("out").ledger.rows_dropped == {"duplicate": 20, "near_duplicate": 20, "empty_text": 1}


def test_a_report_that_fails_leaves_the_dataset(monkeypatch, caplog):
    monkeypatch.setattr("sparkprep.report.page", lambda *_: 1 / 0)
    assert len(tasks.lm("rows.txt", "out")) == len(sp.load("out")) > 0
    assert "ZeroDivisionError" in caplog.text and "sparkprep report out" in caplog.text
