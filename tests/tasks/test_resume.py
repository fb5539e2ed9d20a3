"""A run is stopped as if killed, so that it cleans nothing up, and then resumed."""

import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkprep import tasks
from sparkprep.dataset.commit import Output
from sparkprep.dataset.progress.journal import Journal
from sparkprep.dataset.staging import Staging
from sparkprep.errors import DatasetError
from tests.tasks.stopping import Killed, checksums, contents, facts, killed, shards, texts


def test_finished_work_is_reused_and_another_job_is_refused(file, caplog, monkeypatch):
    file("in/a.txt", *texts())
    options = {"length": 16, "partitions": 3}
    tasks.lm("in", "whole", resume=True, **options)
    with killed():
        tasks.lm("in", "out", **options)

    before = contents("out")
    with pytest.raises(DatasetError, match="--length was 16 and is now 8"):
        tasks.lm("in", "out", resume=True, **options | {"length": 8})
    with (
        monkeypatch.context() as patch,
        pytest.raises(DatasetError, match=r"sparkprep was version .* now 99"),
    ):
        patch.setattr("sparkprep.tasks.continuing.record.__version__", "99")
        tasks.lm("in", "out", resume=True, **options)
    file("in/a.txt", *texts()[::-1])
    file("in/b.txt", "more")
    with pytest.raises(DatasetError, match=r"a\.txt has changed; .*b\.txt is new in the input"):
        tasks.lm("in", "out", resume=True, **options)
    assert contents("out") == before
    os.remove("in/b.txt")
    file("in/a.txt", *texts())

    (_, missing), (_, damaged), (sound, _) = sorted(shards("out").items(), key=lambda each: each[1])
    missing.unlink()
    damaged.write_bytes(damaged.read_bytes()[::-1])
    with killed(Staging, "commit", cleans=True):  # Its shards are in their places by then.
        tasks.lm("in", "out", resume=True, **options)
    assert os.listdir("out") == ["_staging"]
    staged = shards("out")
    with killed(Staging, "commit"):
        tasks.lm("in", "out", resume=True, **options)
    with caplog.at_level(logging.INFO, "sparkprep"), killed(Output, "add_report"):
        caplog.clear()
        tasks.lm("in", "out", resume=True, **options)
    assert caplog.messages == ["Resuming"]
    tasks.lm("in", "out", resume=True, **options)
    assert facts("out") == facts("whole") and checksums("out") == checksums("whole")
    final = shards("out/train")
    assert sound in final and final.keys() <= staged.keys() and Path("out/report.html").exists()

    with pytest.raises(
        DatasetError, match="already holds a dataset, which another job made: --length was 16"
    ):
        tasks.lm("in", "out", resume=True, **options | {"length": 8})


def test_a_file_that_an_option_names_is_part_of_the_job(file):
    file("a.csv", "text,label", "a b,x", "b,y")
    with killed():
        tasks.classify("a.csv", "out", vectors=file("v.txt", "a 1 2", "b 3 4"))
    with pytest.raises(DatasetError, match="the stage WordIndexerModel has changed"):
        tasks.classify("a.csv", "out", vectors=file("v.txt", "b 1 2", "a 3 4"), resume=True)


def test_a_dataframe_runs_from_the_start_and_says_so(spark, caplog):
    data = tasks.curate(spark.createDataFrame([("a b",)], "text string").coalesce(1), "out", resume=True)
    assert len(data) == 1 and data.manifest.record == []
    assert "--resume cannot reuse work here, since the input of train is a DataFrame" in caplog.text


def test_another_cluster_keeps_the_tasks_and_spark_s_own_partitions_are_checked(spark):
    """With --where, Spark cuts Parquet files by its own settings, so the second attempt's tasks get other rows."""
    curate = partial(tasks.curate, where="true")
    Path("in").mkdir()
    for number in range(4):
        pq.write_table(pa.table({"text": texts()[number::4]}), f"in/{number}.parquet")
    curate("in", "whole")
    with killed(Journal, "note"):
        curate("in", "out")
    shutil.copytree("out", "same")
    staged = shards("same")
    curate("in", "same", resume=True)
    assert shards("same").keys() == staged.keys()
    spark.conf.set("spark.sql.files.minPartitionNum", "4")
    try:
        curate("in", "out", resume=True)
    finally:
        spark.conf.unset("spark.sql.files.minPartitionNum")
    assert len(checksums("out")) == 4 != len(checksums("whole"))
    assert facts("out") == facts("same") == facts("whole")


JOBS = {
    "curated": {"near_dedupe": True, "save_dropped": True, "length": "auto"},
    "packed": {"pack": "best-fit", "length": 64, "shuffle": True, "test": "held.txt"},
}


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_a_job_killed_in_each_phase_in_turn_ends_as_an_unbroken_one(job, file, monkeypatch):
    """Each attempt finishes one more phase. A random half of its tasks leave a torn note."""
    file("in.txt", *texts())
    file("held.txt", *texts(30))
    options, rng = JOBS[job] | {"validation": 0.1, "partitions": 2}, random.Random(job)
    tasks.lm("in.txt", "whole", **options)
    note, left, names = Journal.note, [0], []

    def noting(self, name, value, *draft):
        if draft:  # A task's own note.
            return note(self, name, value, *draft)
        if not left[0]:
            raise Killed
        left[0] -= 1
        names.append(name)
        note(self, name, value)

    monkeypatch.setattr(Journal, "note", noting)
    for _ in range(20):
        seen, left[0] = contents("out"), 1
        with suppress(Killed):
            tasks.lm("in.txt", "out", resume=True, **options)
            break
        latest = sorted(path for path in Path("out/_staging").glob("*/done-*/*") if path not in seen)
        for path in rng.sample(latest, len(latest) // 2):
            path.write_bytes(path.read_bytes()[: rng.randrange(40)])
    assert len(names) == len(set(names)) >= 4, "No phase is done twice."
    assert facts("out") == facts("whole")
    assert checksums("out") == checksums("whole")


PROGRAM = """
from sparkprep.cli import main
from sparkprep.formats import reading

reading.SMALLEST_TASK = 256
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(("pack", "work"), [(None, "*.parquet"), ("concat", "*.arrow")])
def test_a_real_driver_is_killed_and_a_larger_cluster_resumes(pack, work, file, monkeypatch):
    """One core cuts the input into four tasks, and this session's two would cut it into eight."""
    file("in.txt", *texts())
    tasks.lm("in.txt", "whole", pack=pack)
    plain = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK")}
    command = [sys.executable, "-c", PROGRAM, "lm", "in.txt", "out", "--master", "local[1]"]
    finished = random.Random(work).randint(1, 2)
    with subprocess.Popen(
        command + ["--pack", pack] * bool(pack), env=plain, start_new_session=True
    ) as driver:
        while driver.poll() is None and len([*Path("out").glob("_staging/*/done-*/*")]) <= finished:
            time.sleep(0.005)
        os.killpg(driver.pid, signal.SIGKILL)
    assert not Path("out/manifest.json").exists()
    (stopped,) = Path("out/_staging").iterdir()
    monkeypatch.setattr("sparkprep.formats.reading.SMALLEST_TASK", 256)
    with killed():
        tasks.lm("in.txt", "out", pack=pack, resume=True)
    made = [path for path in Path("out/_staging").glob(f"*/*/{work}") if stopped not in path.parents]
    assert len(made) <= 4 - finished
    tasks.lm("in.txt", "out", pack=pack, resume=True)
    assert facts("out")[0]["train"][:3] == facts("whole")[0]["train"][:3]


def test_other_vectors_or_another_order_of_splits_make_another_job(file):
    data = {
        name: file(f"{name}.csv", "text,label", f"a {name},x") for name in ("train", "validation", "test")
    }
    options = {"vectors": file("vectors.txt", "a 1 2", "b 3 4"), "resume": True}
    tasks.classify(data, "out", **options)
    with pytest.raises(DatasetError, match="in the order train, validation, test"):
        tasks.classify({name: data[name] for name in ("train", "test", "validation")}, "out", **options)
    file("vectors.txt", "a 1 2", "b 3 5")
    with pytest.raises(DatasetError, match="--vectors has changed"):
        tasks.classify(data, "out", **options)
