"""Decisions on keys find their rows again, whatever the input and whatever comes before the stage."""

import json
import random
from collections import Counter

import pytest
from pyspark.ml import Pipeline
from pyspark.ml.feature import SQLTransformer
from pyspark.sql import functions as F

import sparkprep as sp
from tests.conftest import is_cached

ROWS = [(number, f"text {number * number % 23}") for number in range(90)]
FIRSTS = sorted({text: number for number, text in reversed(ROWS)}.values())
DEDUPE = sp.Deduplicator(inputCols=["text"])


def save(folder, rows=ROWS):
    folder.mkdir()
    for name, part in (("a.jsonl", rows[:4]), ("b.jsonl", rows[4:50]), ("c.jsonl", rows[50:])):
        (folder / name).write_text("".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in part))
    return str(folder)


def stored(path, column, split="train"):
    return sorted(sp.load(path, split).to_arrow()[column].to_pylist())


def shuffled_bytes(spark):
    context = spark.sparkContext._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    return context.statusStore().executorList(True).head().totalShuffleWrite()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"partitions": 5}, {"where": "id >= 0"}, {"io": "spark"}], ids=str)
def test_the_first_in_the_files_stays(spark, tmp_path, options):
    rows = sp.read(spark, save(tmp_path / "in"), **options)
    ledger = sp.write([DEDUPE], rows, tmp_path / "out", ["id"]).splits["train"].ledger
    assert stored(tmp_path / "out", "id") == FIRSTS
    assert ledger.rows_dropped == ledger.steps[0].rows_dropped == {"duplicate": len(ROWS) - len(FIRSTS)}
    assert not is_cached(spark)


def test_transform_keeps_the_same_rows_and_their_columns(spark, tmp_path):
    rows = sp.read(spark, save(tmp_path / "in"), partitions=3)
    for frame in (rows, rows.withColumn("a.b", F.create_map(F.lit(1), "id"))):
        kept = DEDUPE.transform(frame)
        assert kept.columns == frame.columns and sorted(row.id for row in kept.collect()) == FIRSTS


@pytest.mark.slow
@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_keys_are_shuffled_and_no_text(spark, tmp_path, format):
    texts = [random.Random(number % 30).randbytes(20_000).hex() for number in range(60)]
    path = save(tmp_path / "in 100%", list(enumerate(texts)))
    if format == "parquet":
        sp.read(spark, path).select("id", "text").write.parquet(path := str(tmp_path / "a+b 100%"))
    before = shuffled_bytes(spark)
    data = sp.tasks.lm(path, tmp_path / "out", dedupe=True, tokenizer="char", length=4, too_long="keep-head")
    assert len(data) == 30 and 0 < shuffled_bytes(spark) - before < len(texts[0])


def test_exact_copies_in_a_frame_that_differs_from_pass_to_pass(spark, tmp_path):
    rows = spark.createDataFrame([("a",)] * 5 + [("b",)], "text string").repartition(3)
    sp.write([DEDUPE], rows.withColumn("now", F.current_timestamp()), tmp_path)
    assert stored(tmp_path, "text") == ["a", "b"]


def test_rows_that_a_stage_made_of_one_are_decided_singly_in_every_split(spark, tmp_path):
    documents = [(n, " ".join(f"Cat {(n * k) % 17} sat." for k in range(9))) for n in range(60)]
    stages = [
        sp.SentenceSplitter(inputCol="text", outputCol="sentence"),
        sp.DatasetSplitter(inputCols=["sentence"], validation=0.5),
        sp.Deduplicator(inputCols=["sentence"]),
    ]
    manifest = sp.write(
        stages, sp.read(spark, save(tmp_path / "in", documents), partitions=2), tmp_path / "out"
    )
    kept = [text for split in manifest.splits for text in stored(tmp_path / "out", "sentence", split)]
    assert sorted(kept) == sorted(f"Cat {n} sat." for n in range(17))
    assert sum(split.ledger.rows_read for split in manifest.splits.values()) == 60
    dropped = sum(
        (Counter(split.ledger.steps[2].rows_dropped) for split in manifest.splits.values()), Counter()
    )
    assert dropped == {"duplicate": 60 * 9 - 17}


def test_a_stock_pipeline_splits_deduplicates_and_learns_from_train_alone(spark, tmp_path):
    rows = spark.createDataFrame(ROWS, "id int, text string")
    pipeline = Pipeline(
        stages=[
            sp.DatasetSplitter(inputCols=["text"], test=0.4),
            DEDUPE,
            sp.WordTokenizer(inputCol="text", outputCol="words"),
            sp.WordIndexer(inputCol="words", outputCol="ids"),
        ]
    )
    model = pipeline.fit(rows)
    assert sp.fit(pipeline, rows).stages[-1].vocabulary == model.stages[-1].vocabulary
    found = model.transform(rows).select("split", "words", "id").collect()
    counts = Counter(word for row in found if row.split == "train" for word in row.words)
    assert (
        model.stages[-1].vocabulary.to_pandas().query("not special").set_index("token")["count"].to_dict()
        == counts
    )

    manifest = sp.write(model, rows, tmp_path, ["id", "ids"])
    assert list(manifest.splits) == ["train", "test"] and len(found) == len(FIRSTS)
    for split in manifest.splits:
        assert stored(tmp_path, "id", split) == sorted(row.id for row in found if row.split == split)
    assert len(sp.load_spark_pipeline(tmp_path).stages) == 2
    assert len(sp.load_pipeline(tmp_path).transform({"text": ["same", "same"]})["ids"]) == 2


@pytest.mark.parametrize("foreign_first", [True, False])
def test_splits_pass_a_stage_that_only_spark_runs(spark, foreign_first):
    stages = [
        SQLTransformer(statement="SELECT * FROM __THIS__"),
        sp.DatasetSplitter(inputCols=["id"], test=0.5),
    ]
    ledgers = sp.audit(
        stages[:: 1 if foreign_first else -1], spark.createDataFrame(ROWS, "id int, text string")
    )
    assert all(0 < each.rows_read == each.rows_kept and not each.rows_dropped for each in ledgers.values())
    assert ledgers["train"].rows_read + ledgers["test"].rows_read == len(ROWS)
