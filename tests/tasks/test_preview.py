import os
import subprocess
import sys
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from sparkprep import tasks

DATA = Path(__file__).parents[2] / "examples" / "data"


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("classify", "tickets.csv", {"dedupe": True}),
        ("lm", "story.txt", {"min_count": 2}),
        ("lm", "story.txt", {"pack": "concat", "unit": "line"}),
        ("skipgram", "story.txt", {"min_count": 1}),
        ("seq2seq", "pairs.en", {"target": str(DATA / "pairs.de")}),
        ("tag", "entities.conll", {}),
    ],
)
def test_a_preview_of_a_small_input_counts_what_the_job_writes(name, data, options):
    task = getattr(tasks, name)
    seen, written = (
        task(DATA / data, "out", preview=p, **options).manifest.splits["train"] for p in (True, False)
    )
    assert (seen.rows, seen.fingerprint, seen.ledger) == (written.rows, written.fingerprint, written.ledger)


def test_a_preview_that_needs_spark_shows_the_same(spark):
    pq.write_table(pyarrow.csv.read_csv(DATA / "tickets.csv"), "a.parquet")
    local, on_spark = (tasks.classify("a.parquet", preview=True, where=each) for each in (None, "true"))
    assert "spark" in on_spark.manifest.versions and "spark" not in local.manifest.versions
    assert local.samples == on_spark.samples


def test_a_preview_needs_no_java():
    command = [sys.executable, "-m", "sparkprep", "classify", DATA / "tickets.csv", "--preview"]
    bare = os.environ | {"PATH": "", "JAVA_HOME": "/none", "PYTHONPATH": str(DATA.parents[1])}
    done = subprocess.run(command, env=bare, capture_output=True, text=True, check=True)
    assert "billing (id 0)" in done.stdout and "Starting Spark" not in done.stderr
