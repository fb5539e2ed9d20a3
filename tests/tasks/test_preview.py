import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import sparkprep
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


@pytest.mark.parametrize(
    ("files", "where"),
    [
        (4, None),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in [(1, None), (100, None), (4, "true")]),
    ],
)
def test_a_preview_takes_rows_from_across_the_input(file, files, where, request, monkeypatch):
    if where:
        request.getfixturevalue("spark")
    monkeypatch.setattr("sparkprep.reading.ranges._identified", None)  # That would read every byte.
    # The last rows change the type of a column.
    parts = [0] * 3000 + [1] * 3000 + [2] * 3000 + [2.5] * 3000
    lines = [json.dumps({"text": f"{n} {'word ' * 60}", "part": part}) for n, part in enumerate(parts)]
    size = len(lines) // files
    for number in range(files):
        file(f"in/{number:03}.jsonl", *lines[number * size : (number + 1) * size])
    values = tasks.curate("in", preview=True, by="part", where=where).manifest.findings["by"]["values"]
    read = [values[part]["rows_read"] for part in ("0", "1", "2", "2.5")]
    assert sum(read) == 2000 and min(read) > 300


def test_a_preview_of_an_append_shows_what_each_rule_would_drop(file):
    tasks.curate(file("in/a.txt", "old"), "out", dedupe=True, repeated_lines=2, unit="document")
    for name, text in enumerate(["one", "one", "two"]):
        file(f"in/{name}.txt", text, "All rights reserved")
    shown = repr(
        tasks.curate(["in/0.txt", "in/1.txt", "in/2.txt", "in/a.txt"], "out", append=True, preview=True)
    )
    assert "Would drop 1 row as duplicate" in shown and "1.txt, line 1: one" in shown
    assert "in 2 rows: All rights reserved" in shown and "2 samples" in shown
    assert len(sparkprep.load("out")) == 1
