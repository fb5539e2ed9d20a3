import os
import subprocess
import sys
from copy import copy
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from sparkprep.spark.session.absent import NeedsSpark, NoSpark
from sparkprep.tasks.job import Task
from sparkprep.tasks.recipes import RECIPES

DATA = Path(__file__).parents[2] / "examples" / "data"


def task(name, data, **options):
    return Task(RECIPES[name], str(DATA / data), None, options | {"preview": True})


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("classify", "tickets.csv", {"length": "auto", "validation": 0.2, "max_words": 50}),
        ("lm", "story.txt", {"min_count": 2}),
        ("skipgram", "story.txt", {"min_count": 1}),
        ("seq2seq", "pairs.en", {"target": str(DATA / "pairs.de")}),
        ("tag", "entities.conll", {}),
    ],
)
def test_a_preview_is_the_same_without_spark(name, data, options):
    job = task(name, data, **options)
    assert str(copy(job)._run(NoSpark)) == str(job.run())


def test_so_is_one_of_parquet():
    pq.write_table(pyarrow.csv.read_csv(DATA / "tickets.csv"), path := Path("a.parquet").absolute())
    job = task("classify", path)
    assert str(copy(job)._run(NoSpark)) == str(job.run())


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"dedupe": True}, {"pack": "concat"}, {"where": "length(text) > 9"}, {"io": "spark"}], ids=str
)
def test_a_preview_starts_again_on_spark_when_it_must(options, monkeypatch):
    job = task("lm", "story.txt", **options)
    expected = str(job.run())
    with pytest.raises(NeedsSpark):
        copy(job)._run(NoSpark)
    monkeypatch.setattr("sparkprep.tasks.job.is_running", lambda: False)
    assert str(job.run()) == expected


def test_a_preview_needs_no_java():
    command = [sys.executable, "-m", "sparkprep", "classify", DATA / "tickets.csv", "--preview"]
    bare = os.environ | {"PATH": "", "JAVA_HOME": "/none", "PYTHONPATH": str(DATA.parents[1])}
    done = subprocess.run(command, env=bare, capture_output=True, text=True, check=True)
    assert "billing (id 0)" in done.stdout and "Starting Spark" not in done.stderr
