"""Against a real tracking store, in SQLite."""

import os
import runpy
import subprocess
import sys
from importlib.util import find_spec

import pytest

import sparkprep as sp
from tests.conftest import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("mlflow"), reason="MLflow is not installed")]
TICKETS = str(ROOT / "examples/data/tickets.csv")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("DO_NOT_TRACK", "true")
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/runs.db")
        patch.chdir(folder)
        import mlflow

        patch.setenv("MLFLOW_EXPERIMENT_ID", mlflow.create_experiment("tests", str(folder / "artifacts")))
        yield mlflow


@pytest.fixture
def mlflow(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return store


def last_run(mlflow):
    return mlflow.get_run(mlflow.last_active_run().info.run_id)


def test_a_task_logs_to_the_active_run(mlflow):
    with mlflow.start_run():
        data = sp.tasks.classify(TICKETS, "out", validation=0.2, length=8)
        with pytest.raises(sp.GateError):
            sp.tasks.classify(TICKETS, "out", length=2, overwrite=True, fail_on="truncated>0.9")
    run = last_run(mlflow)
    assert (run.data.params["classify.length"], run.data.params["classify_2.length"]) == ("8", "2")
    assert (run.data.tags["classify.status"], run.data.tags["classify_2.status"]) == ("written", "rejected")
    assert (
        run.data.metrics["classify.train.tokens_dropped.truncated"] == data.ledger.tokens_dropped["truncated"]
    )
    assert run.data.metrics["classify_2.truncated"] == 1
    inputs = {each.dataset.name: each for each in run.inputs.dataset_inputs}
    assert sorted(inputs) == ["out/train", "out/validation"]
    assert inputs["out/train"].dataset.digest == data.fingerprint
    assert len(sp.load(mlflow.data.get_source(inputs["out/train"]).load())) == len(data)
    assert "cut at 2 tokens" in mlflow.artifacts.load_text(f"{run.info.artifact_uri}/classify_2/report.html")

    sp.tasks.classify(TICKETS, "outside")
    assert last_run(mlflow).data.params == run.data.params and mlflow.active_run() is None


def test_a_command_logs_to_the_run_of_its_environment_and_survives_without_it(mlflow):
    def classify(run_id):
        job = [sys.executable, "-m", "sparkprep", "classify", TICKETS, "out", "--overwrite"]
        environment = os.environ | {"MLFLOW_RUN_ID": run_id, "PYTHONPATH": str(ROOT)}
        return subprocess.run(job, env=environment, capture_output=True, text=True, check=True).stdout

    with mlflow.start_run() as run:
        classify(run.info.run_id)
    assert last_run(mlflow).data.metrics["classify.rows"] == 80
    assert "was not logged to MLflow" in classify("0" * 32)


@pytest.mark.parametrize("fit", [sp.fit, lambda pipeline, rows: pipeline.fit(rows)], ids=["ours", "stock"])
def test_autolog_logs_the_whole_pipeline(mlflow, spark, fit, monkeypatch):
    from pyspark.ml import Pipeline
    from pyspark.ml.classification import LogisticRegression

    # Inferring the requirements would start a second JVM.
    monkeypatch.setattr(mlflow.models, "infer_pip_requirements", lambda *_, **__: [])
    stages = [
        sp.WordTokenizer(inputCol="text", outputCol="words"),
        sp.WordIndexer(inputCol="words", outputCol="ids", maxWords=50),
        sp.BagOfWords(inputCol="ids", outputCol="features"),
        sp.LabelIndexer(inputCol="label", outputCol="class"),
        LogisticRegression(labelCol="class", maxIter=3),
    ]
    tickets = sp.read(spark, TICKETS).select("text", "label")
    mlflow.pyspark.ml.autolog(log_model_allowlist=["pyspark.ml.*", "sparkprep.*"])
    try:
        model = fit(Pipeline(stages=stages), tickets)
    finally:
        mlflow.pyspark.ml.autolog(disable=True)
        spark.catalog.clearCache()
    run = last_run(mlflow)
    assert (run.data.params["WordIndexer.maxWords"], run.data.params["LogisticRegression.maxIter"]) == (
        "50",
        "3",
    )
    loaded = mlflow.spark.load_model(
        f"runs:/{run.info.run_id}/model"
    )  # Autolog calls mlflow.spark.log_model.
    texts = tickets.select("text")
    before, after = (each.transform(texts).select("text", "prediction").collect() for each in (model, loaded))
    assert sorted(before) == sorted(after)


SERVE = """
import sys
sys.modules["pyspark"] = None
import mlflow
print(mlflow.pyfunc.load_model(sys.argv[1]).predict(["I forgot my password", "Where is my parcel?"]))
"""


def test_the_example_serves_raw_text_without_spark(mlflow, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", TICKETS, "out"])
    runpy.run_path(str(ROOT / "examples/mlflow_model.py"), run_name="__main__")
    serve = [sys.executable, "-c", SERVE, capsys.readouterr().out.split()[-1]]
    os.rename("out", "gone")
    done = subprocess.run(serve, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    assert done.stdout == "['login', 'delivery']\n", done.stderr
