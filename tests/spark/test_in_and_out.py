"""From Spark to serving, and from a dataset back to Spark."""

import json
import shutil
import subprocess
import sys

import pytest
from pyarrow import fs
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import SQLTransformer

import sparkprep as sp
from tests.conftest import ROOT

REQUEST = {"text": ["b a z"]}


def words(*more):
    return [
        sp.WordTokenizer(inputCol="text", outputCol="tokens"),
        sp.WordIndexerModel.from_vocabulary(["a", "b"], inputCol="tokens", outputCol="ids"),
        *more,
    ]


@pytest.fixture(scope="module")
def saved(spark, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    PipelineModel([sp.BlankRowFilter(inputCols=["text"]), PipelineModel(words())]).save(str(path))
    return path


@pytest.fixture
def older(saved, tmp_path):
    """As the first release saved it."""
    for file in shutil.copytree(saved, tmp_path / "older").rglob("metadata/part-*"):
        metadata = json.loads(file.read_text())
        file.write_text(json.dumps({key: metadata[key] for key in metadata.keys() - {"step", "folders"}}))
    return tmp_path / "older"


@pytest.mark.slow
def test_a_saved_model_serves_without_pyspark_unless_it_is_older(saved, older):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["pyspark", "py4j"]))
import sparkprep
for path in sys.argv[1:]:
    print(sparkprep.load_pipeline(path).transform({REQUEST})["ids"].tolist())
"""
    done = subprocess.run([sys.executable, "-c", program, saved, older], capture_output=True, text=True)
    assert done.stdout == "[[3, 2, 1]]\n", done.stderr
    assert "was saved by an older sparkprep, and needs pyspark installed" in done.stderr
    assert sp.load_pipeline(older).steps == sp.load_pipeline(saved).steps
    assert sp.load_pipeline(older).steps == sp.load_pipeline(PipelineModel(words())).steps


def test_a_damaged_model_names_the_place(older):
    shutil.rmtree(next(older.rglob("vocabulary")))
    with pytest.raises(sp.DatasetError, match=r"1_WordIndexerModel\w+ is missing or damaged"):
        sp.load_pipeline(older)


def test_a_foreign_or_unfitted_stage_is_refused_by_name(spark, tmp_path):
    foreign = PipelineModel([SQLTransformer(statement="select * from __THIS__")])
    foreign.save(str(tmp_path / "foreign"))
    for model in (PipelineModel(words(foreign)), tmp_path / "foreign"):
        with pytest.raises(sp.ParameterError, match="SQLTransformer is not a stage of sparkprep's"):
            sp.load_pipeline(model)
    with pytest.raises(sp.ParameterError, match="Pipeline is not fitted"):
        sp.load_pipeline(Pipeline(stages=words()))


def test_a_dataset_is_read_by_its_manifest(spark, tmp_path):
    rows = spark.createDataFrame([("a b",), ("b",)], "text string").coalesce(1)
    out = tmp_path / "out [1]"
    sp.write(words(), {"train": rows, "test": rows.where("text = 'b'")}, out, ["ids"])
    shutil.copy(next(out.glob("train/*.parquet")), out / "train" / "stray.parquet")

    every = sp.read(spark, out)
    assert sorted(map(tuple, every.collect())) == [([2, 3], "train"), ([3], "test"), ([3], "train")]
    assert every.schema["split"].metadata["sparkprep"]["role"] == "split"
    assert sp.read(spark, out, split="test").columns == ["ids"]
    assert sp.read(spark, out / "train").count() == 2
    elsewhere = sp.load(
        out.name, "test", filesystem=fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    )
    assert elsewhere.to_spark(spark).first().ids == [3]
    hot = sp.SequenceOneHotEncoder(inputCol="ids", outputCol="hot", dtype="int32")
    assert hot.transform(sp.load(out, "test").to_spark(spark)).first().hot == [[0, 0, 0, 1]]

    with pytest.raises(sp.DatasetError, match="has no split 'dev'"):
        sp.read(spark, out, split="dev")
    next(out.glob("test/*.parquet")).unlink()
    with pytest.raises(sp.DatasetError, match="is missing or was altered"):
        sp.read(spark, out)


@pytest.mark.parametrize("task", ["classify", "lm"])
def test_spark_reads_what_the_loader_does(spark, task):
    data = sp.load(ROOT / "tests/fixtures/format-1" / task)
    assert [row.asDict() for row in data.to_spark(spark).collect()] == data.to_arrow().to_pylist()
