"""What release 0.1 stored still opens, serves, resumes and grows, with the results that 0.1 itself gave.

`fixtures/release-0.1/write.py` shows how the files were made. Only public names are used here.
"""

import json
import shutil
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import sparkprep as sp
from sparkprep import tasks
from sparkprep.loader import verify
from sparkprep.spark import stages

RELEASE = Path(__file__).parent / "fixtures" / "release-0.1"
DATASETS = ["dedupe", "near-dedupe", "both", "appended", "packed", "best-fit", "chat"]


def expected(name):
    return json.loads((RELEASE / "expected" / f"{name}.json").read_text())


def lists(batch):
    return {name: values.tolist() for name, values in batch.items()}


def splits(folder):
    return {name: sp.load(folder, name) for name in sp.load(folder).manifest.splits}


def facts(folder):
    """In the form that `expected` has them."""
    found = {
        name: {"samples": len(data), "fingerprint": data.fingerprint, "ledger": asdict(data.ledger)}
        for name, data in splits(folder).items()
    }
    return json.loads(json.dumps(found))


def append(name, folder):
    """To a copy of the dataset. The input has the files that it holds, in another place, and one new file."""
    if name == "chat":
        pytest.importorskip("tokenizers")
    if not folder.exists():
        shutil.copytree(RELEASE / "datasets" / name, folder)
    getattr(tasks, expected(name)["task"])(RELEASE / "inputs" / name, folder, append=True)


@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_opens_whole(name):
    folder = RELEASE / "datasets" / name
    assert verify(folder) == []
    assert facts(folder) == expected(name)["stored"]
    for data in splits(folder).values():
        assert data.to_arrow().num_rows == len(data) > 0


@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_serves_the_same_samples(name):
    if name == "chat":
        pytest.importorskip("tokenizers")
    pipeline = sp.load_pipeline(RELEASE / "datasets" / name)
    assert lists(pipeline.transform(expected(name)["request"], generate=False)) == expected(name)["served"]


@pytest.mark.parametrize("name", DATASETS)
def test_appending_gives_the_same_ledgers_and_fingerprints(name, tmp_path):
    append(name, tmp_path / "out")
    found, wanted = facts(tmp_path / "out"), expected(name)["appended"]
    if name == "both":  # Of two copies in a new Parquet file, 0.1 kept the one whose id sorts first.
        assert {"fresh-2-5", "fresh-2-7"} < {
            i for d in splits(tmp_path / "out").values() for i in d.to_arrow()["id"].to_pylist()
        }
        wanted = {split: own | {"fingerprint": found[split]["fingerprint"]} for split, own in wanted.items()}
    assert found == wanted
    assert verify(tmp_path / "out") == []
    for split, old in splits(RELEASE / "datasets" / name).items():
        assert sp.load(tmp_path / "out", split).to_arrow().slice(0, len(old)) == old.to_arrow()

    append(name, tmp_path / "out")  # Now no file is new.
    assert facts(tmp_path / "out") == wanted


def test_new_rows_are_compared_with_the_old_rows_that_were_kept(tmp_path):
    """An id says whether its row is fresh, a copy, near a kept row, or only like a dropped row."""
    append("near-dedupe", tmp_path / "out")
    lines = (RELEASE / "inputs/near-dedupe/2.jsonl").read_text().splitlines()
    new = {json.loads(line)["id"] for line in lines}
    kept = new & set(sp.load(tmp_path / "out").to_arrow()["id"].to_pylist())
    assert {id_.split("-")[0] for id_ in kept} == {"fresh", "like_dropped"}
    assert {id_.split("-")[0] for id_ in new - kept} == {"copy", "near"}
    assert pq.read_table(tmp_path / "out/dropped").num_rows == sum(
        sp.load(tmp_path / "out").ledger.rows_dropped.values()
    )


def test_a_mix_resumes_with_the_batches_that_came_next():
    saved = expected("mix")
    data = sp.mix({RELEASE / "datasets/packed": 0.7, RELEASE / "datasets/mixed-in": 0.3}, 20)
    assert [lists(batch) for batch in data.batches(3, state=saved["state"], attention="padding")] == saved[
        "rest"
    ]


def test_a_saved_model_serves():
    rows = expected("model")["transformed"]
    columns = ["input_ids", "class"]
    request = {name: [row[name] for row in rows] for name in ("text", "label")}
    served = sp.load_pipeline(RELEASE / "model", columns=columns).transform(request)
    for name in columns:
        assert served[name].tolist() == [row[name] for row in rows]


def test_a_saved_model_loads_in_spark(spark):
    from pyspark.ml import PipelineModel

    saved = expected("model")
    model = PipelineModel.load(str(RELEASE / "model"))
    samples = model.transform(spark.createDataFrame(saved["rows"], "text string, label string"))
    assert [row.asDict() for row in samples.orderBy("text").collect()] == saved["transformed"]


def test_a_stage_is_found_under_the_module_that_the_release_saved():
    for name in stages._EARLIER_MODULES.split():
        (stage,) = (each for each in sp.__all__ if each.lower() == name.replace("_", ""))
        assert getattr(import_module(f"{stages.__name__}.{name}"), stage) is getattr(sp, stage)
