import datetime
import decimal
import json

import pytest
from pyspark.ml import Pipeline
from pyspark.ml.feature import SQLTransformer, StopWordsRemover

import sparkprep as sp
from sparkprep.loader import verify

COLUMNS = ["input_ids", "length"]


@pytest.fixture(scope="module")
def frame(spark):
    rows = ["the cat sat on the mat", "the dog", "the dog", None, ""]
    return spark.createDataFrame([(row,) for row in rows], "text string").localCheckpoint()


def stages(**shaping):
    return [
        sp.WordTokenizer(inputCol="text", outputCol="tokens"),
        sp.WordIndexer(inputCol="tokens", outputCol="ids", minCount=2),
        sp.SequenceShaper(inputCol="ids", outputCol="input_ids", length=4, lengthCol="length", **shaping),
    ]


@pytest.fixture(scope="module")
def model(frame):
    return sp.fit(Pipeline(stages=stages()), frame)


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_ledger_accounts_for_every_row_and_token(model, frame, tmp_path):
    sp.write(model, frame, tmp_path, COLUMNS)
    split = json.loads((tmp_path / "manifest.json").read_text())["splits"]["train"]
    stored = split["ledger"]
    assert stored | split["characters"] == sp.audit(model, frame).to_dict()
    assert {name: value for name, value in stored.items() if name != "steps"} == {
        "rows_read": 5,
        "rows_kept": 4,
        "rows_dropped": {"null_text": 1},
        "tokens_read": 10,
        "tokens_kept": 8,
        "tokens_dropped": {"truncated": 2},
        "tokens_unknown": 3,
        "tokens_added": 8,
    }


def test_any_partitioning_gives_one_dataset(model, frame, tmp_path):
    found = set()
    for partitions in (1, 7):
        sp.write(model, frame.repartition(partitions), tmp_path, COLUMNS, overwrite=True)
        data = sp.load(tmp_path)
        found.add(
            (
                data.fingerprint,
                repr(data.ledger.to_dict()),
                repr(sorted(data.to_arrow()["input_ids"].to_pylist())),
            )
        )
        assert verify(tmp_path) == []
        shards = {shard.path for shard in data.manifest.splits["train"].shards}
        assert {name for name in files(tmp_path) if not name.startswith("pipeline/")} == {
            "manifest.json",
            *shards,
        }
    assert len(found) == 1


def test_splits_may_be_empty_and_duplicates_change_the_fingerprint(model, frame, tmp_path):
    named = {"train": frame, "twice": frame.union(frame), "none": frame.where("text = 'x'")}
    splits = sp.write(model, named, tmp_path, COLUMNS).splits
    assert [split.rows for split in splits.values()] == [4, 8, 0]
    assert len({split.fingerprint for split in splits.values()}) == 3
    assert list(sp.load(tmp_path, "none").batches(2)) == []


def test_any_column_is_carried_exactly(model, spark, tmp_path):
    row = (
        "the",
        2**62 + 1,
        decimal.Decimal("1.50"),
        datetime.date(2024, 1, 2),
        {"k": 1},
        (1, ["a"]),
        datetime.datetime(2024, 1, 2, 3),
    )
    schema = (
        "text string, `a.b` long, price decimal(5,2), day date, m map<string,int>, "
        "s struct<x:int,y:array<string>>, t timestamp"
    )
    rows = spark.createDataFrame([row, ("dog", *[None] * 6)], schema)
    sp.write(model, rows, tmp_path, [*rows.columns, "input_ids"])
    assert (
        spark.read.parquet(str(tmp_path / "train")).drop("input_ids").sort("text").collect()
        == rows.sort("text").collect()
    )
    assert verify(tmp_path) == []


def test_a_failed_run_leaves_what_was_there(model, frame, tmp_path):
    failing = [*model.stages[:2], stages(tooLong="error")[2]]
    with pytest.raises(sp.InputError, match="6 tokens do not fit"):
        sp.write(failing, frame, tmp_path / "out", COLUMNS)
    assert not (tmp_path / "out").exists()
    sp.write(model, frame, tmp_path / "out", COLUMNS)
    before = files(tmp_path)
    with pytest.raises(sp.DatasetError, match="--overwrite"):
        sp.write(model, frame, tmp_path / "out", COLUMNS)
    with pytest.raises(sp.InputError):
        sp.write(failing, frame, tmp_path / "out", COLUMNS, overwrite=True)
    assert files(tmp_path) == before


@pytest.mark.parametrize("name", ["notes.txt", "train/part-0.parquet", "manifest.json", "report.html"])
def test_a_folder_that_is_no_dataset_is_never_touched(model, frame, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(sp.DatasetError, match="Name a new"):
        sp.write(model, frame, tmp_path, COLUMNS, overwrite=True)
    assert files(tmp_path) == {name: b"{}"}


def test_an_overwrite_removes_the_old_dataset_but_not_a_users_file(model, frame, tmp_path):
    sp.write(model, {"train": frame, "test": frame}, tmp_path, COLUMNS)
    (tmp_path / "notes.txt").write_text("mine")
    sp.write(model.stages[0], frame, tmp_path, ["tokens"], overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "manifest.json",
        "notes.txt",
        "pipeline",
        "train",
    ]
    assert len(list((tmp_path / "pipeline").iterdir())) == 1


def test_other_stages_run_in_spark_and_what_they_lose_is_counted(frame, tmp_path):
    ours = stages()
    pipeline = [
        SQLTransformer(statement="select * from __THIS__ where text is not null"),
        ours[0].setOutputCol("all"),
        StopWordsRemover(inputCol="all", outputCol="tokens"),
        *ours[1:],
    ]
    ledger = sp.write(sp.fit(pipeline, frame), frame, tmp_path, COLUMNS).splits["train"].ledger
    assert [step.audited for step in ledger.steps] == [False, True, False, True, True]
    assert (ledger.rows_read, ledger.rows_kept, ledger.rows_dropped) == (5, 4, {"unaudited_stage": 1})
    assert (ledger.tokens_read, ledger.tokens_kept, ledger.tokens_dropped) == (10, 5, {"unaudited_stage": 5})
    with pytest.raises(sp.DatasetError, match="not sparkprep's"):
        sp.load_pipeline(tmp_path)


def test_mistakes_are_named_before_anything_is_written(model, frame, tmp_path):
    for arguments, message in (
        ((model, frame, tmp_path, ["inputs"]), "no column 'inputs'. The columns are: text, tokens"),
        ((Pipeline(stages=stages()), frame, tmp_path), "WordIndexer is not fitted"),
        ((model, {"../up": frame}, tmp_path), "cannot name a split"),
        ((model, [1], tmp_path), "Give a Spark DataFrame"),
    ):
        with pytest.raises(sp.ParameterError, match=message):
            sp.write(*arguments)
    assert files(tmp_path) == {}
