import random
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import SQLTransformer
from pyspark.sql import functions as F

import sparkprep
from sparkprep import SequencePacker, WordIndexer, WordTokenizer
from sparkprep.kernels.packing import layouts
from sparkprep.spark.stages import sequence_packer
from tests.conftest import is_cached
from tests.kernels.packing.support import blocks_by_loop, pack, pieces, sequences

LENGTH = 16
_RANDOM = random.Random(0)
TEXTS = [" ".join(_RANDOM.choices("abcdefg", k=_RANDOM.randint(1, 24))) for _ in range(200)]
TEXTS += ["a b"] * 50 + [None, ""]


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(sequence_packer, "GROUP_TOKENS", (300, 300))
    monkeypatch.setattr(layouts, "DECK_TOKENS", 32)


@pytest.fixture(scope="module")
def frame(spark):
    return spark.createDataFrame(list(enumerate(TEXTS)), "id long, text string")


@pytest.fixture(scope="module")
def indexing(frame):
    stages = [
        WordTokenizer(inputCol="text", outputCol="words"),
        WordIndexer(inputCol="words", outputCol="ids"),
    ]
    return sparkprep.fit(Pipeline(stages=stages), frame).stages


def packed(indexing, **options):
    return PipelineModel([*indexing, SequencePacker(inputCol="ids", length=LENGTH, eosId=1, **options)])


def ids_of(indexing, texts=TEXTS):
    return [(text and [indexing[1].vocabulary[word] for word in text.split()]) or None for text in texts]


def stored(path, split="train"):
    return pq.read_table(Path(path, split)).to_pydict()


def as_rows(columns):
    return sorted(zip(*columns.values(), strict=True))


@pytest.mark.parametrize("strategy", ["best-fit", "concat"])
def test_every_runner_gives_the_kernels_blocks_on_any_partitioning(
    spark, frame, indexing, strategy, tmp_path
):
    model = packed(indexing, strategy=strategy)
    expected = as_rows(pack(model.stages[-1].step(), ids=ids_of(indexing)))
    split = sparkprep.write(model, frame.repartition(3), tmp_path).splits["train"]
    assert as_rows(stored(tmp_path)) == expected
    again = PipelineModel(sparkprep.load_spark_pipeline(tmp_path).stages).transform(frame.coalesce(1))
    assert sorted(map(tuple, again.collect())) == expected

    ledger, step = split.ledger, split.ledger.steps[-1]
    words = sum(len(text.split()) for text in TEXTS if text)
    assert sparkprep.audit(model, frame) == ledger
    assert (ledger.rows_kept, ledger.rows_dropped) == (250, {"null_text": 1, "empty": 1})
    assert (ledger.tokens_read, ledger.tokens_kept, ledger.tokens_added) == (words, words, 250)
    assert (step.rows_in, step.rows_added, step.rows_out) == (251, 0, split.rows)
    assert step.rows_dropped == {"empty": 1, "merged": 250 - split.rows}
    assert step.tokens_out == words + 250 == split.rows * LENGTH - step.notes["padding"]


@pytest.mark.slow
def test_splits_are_packed_apart_with_their_kept_columns(spark, frame, indexing, tmp_path):
    model = packed(indexing, keepCols=["id", "at"])
    frame = frame.withColumn("at", F.lit(datetime(2024, 5, 1)))
    data = {"train": frame.where("id < 150"), "test": frame.where("id >= 150"), "none": frame.where("id < 0")}
    ours = sparkprep.write(model, data, tmp_path / "arrow")
    assert ours.splits["none"].rows == 0
    for name, numbers in (("train", range(150)), ("test", range(150, 250))):
        blocks, ids = stored(tmp_path / "arrow", name), ids_of(indexing)
        expected = [(number, piece) for number in numbers for piece in pieces([[*ids[number], 1]], LENGTH)]
        kept = [number for block in blocks["id"] for number in block]
        assert sorted(zip(kept, sequences(blocks), strict=True)) == sorted(expected)
        assert ours.splits[name].rows == blocks_by_loop([len(piece) for _, piece in expected], LENGTH)
    batch = next(sparkprep.load(tmp_path / "arrow").batches(2))
    assert (
        batch["input_ids"].shape == (2, LENGTH) and len(batch["id"][0]) == (batch["seq_lengths"][0] > 0).sum()
    )

    served = sparkprep.load_pipeline(tmp_path / "arrow").transform({"text": ["a b", "c " * 20]})
    assert served["attention_mask"].sum(axis=1).tolist() == [3, 21]
    assert served["input_ids"][0, :3].tolist() == [*ids_of(indexing, ["a b"])[0], 1]


@pytest.mark.slow
def test_rows_are_read_once_and_nothing_stays_persisted(spark, frame, indexing, tmp_path):
    log = tmp_path / "log"

    def noted(batches):
        for batch in batches:
            with open(log, "a") as file:
                file.write("." * batch.num_rows)
            yield batch

    sparkprep.write(packed(indexing), frame.mapInArrow(noted, frame.schema), tmp_path / "out")
    assert len(log.read_text()) == len(TEXTS) and not is_cached(spark)

    labelled = SequencePacker(inputCol="ids", labelCol="ids", length=4)
    with pytest.raises(sparkprep.InputError, match="a row with labels is never split"):
        sparkprep.write([*indexing, labelled], frame, tmp_path / "refused")
    assert not is_cached(spark)


def test_transform_notices_rows_that_change_after_they_were_counted(spark, tmp_path):
    source = tmp_path / "ids"
    source.write_text("1")
    rows = spark.range(0, 1, 1, 1).mapInArrow(
        lambda _: [pa.RecordBatch.from_pydict({"ids": [[int(source.read_text())]]})], "ids array<long>"
    )
    blocks = SequencePacker(inputCol="ids", length=4, strategy="concat").transform(rows)
    source.write_text("2")
    with pytest.raises(Exception, match="changed between two passes"):
        blocks.collect()


@pytest.mark.slow
def test_other_stages_may_come_before_it_but_not_after(spark, frame, indexing, tmp_path):
    short = SQLTransformer(statement="SELECT * FROM __THIS__ WHERE size(ids) BETWEEN 1 AND 4")
    packer = packed(indexing).stages[-1]
    ledger = sparkprep.audit([*indexing, short, packer], frame)
    sizes = [len(ids) for ids in ids_of(indexing) if ids and len(ids) <= 4]
    assert (ledger.rows_kept, ledger.tokens_kept) == (len(sizes), sum(sizes))
    assert ledger.steps[-1].rows_out == blocks_by_loop([size + 1 for size in sizes], LENGTH)
    with pytest.raises(sparkprep.ParameterError, match="must be the last stage, but SQLTransformer"):
        sparkprep.write([*indexing, packer, short], frame, tmp_path)
    stream = spark.readStream.format("rate").load().select(F.array("value").alias("ids"))
    with pytest.raises(sparkprep.ParameterError, match="a stream has no end"):
        packer.transform(stream)
