"""Whole commands, from a cold start; and the word-level job on one core and on two."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import sparkprep
from benchmarks import corpora, words
from benchmarks.harness import ROOT, Cost, Row, in_new_process, median_cost, spark_session
from benchmarks.race import Race

BANKING = corpora.BOOKS.parent / "banking77"
_START = """
import sys
from pyspark.sql import SparkSession, functions as F
spark = SparkSession.builder.config("spark.ui.enabled", "false").getOrCreate()
"""
_STOCK = _START + "from benchmarks import stock; stock.words(spark.read.text(sys.argv[1]), sys.argv[2], True)"
_OURS = """
import sys, sparkprep
from sparkprep.executors.session import session
from benchmarks import words
words.fit_and_write(sparkprep.read(session(), sys.argv[1]), sys.argv[2])
"""
_POLARS = """
import pathlib, sys
from benchmarks.single_machine import polars
text, out = map(pathlib.Path, sys.argv[1:])
out.mkdir()
polars(text, out)
"""


def run(text: Path = corpora.BOOKS, megabytes: float = corpora.MEGABYTES) -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = corpora.lines(text, folder / "small", megabytes / 20)
        full = corpora.lines(text, folder / "full", megabytes)
        programs = {"sparkprep, on Spark": _OURS, "Stock Spark": _STOCK, "Polars": _POLARS}
        found = _rows(
            "Books, whole command",
            {way: _command(["-c", code, full], 1 if code is _STOCK else 3) for way, code in programs.items()},
        )
        if BANKING.is_dir():
            command = ["-m", "sparkprep", "classify", BANKING / "train.csv"]
            costs = {
                "Import pandas and pyarrow": _command(["-c", "import pandas, pyarrow.parquet"], 9),
                "`sparkprep classify`": _command(command, 9),
                "The same on Spark": _command([*command, "--master", "local[*]"], 3),
            }
            found += _rows("Banking77, whole command", costs)
        cores = {
            name: in_new_process(_on_cores, n, small, full) for name, n in (("Two cores", 2), ("One", 1))
        }
        return found + _rows("Books, warm", cores)


def _command(arguments: list[object], repeats: int) -> Cost:
    def work() -> None:
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
            command = [sys.executable, *map(str, arguments), f"{folder}/out"]
            subprocess.run(command, check=True, capture_output=True, env=environment)

    return median_cost(work, repeats)


def _on_cores(cores: int, small: Path, full: Path) -> Cost:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])  # The JVM and the workers inherit it.
    with spark_session(cores) as spark, tempfile.TemporaryDirectory() as folder:
        race = Race(spark, Path(folder), small, full, repeats=5)
        return race.time(lambda path, out: words.fit_and_write(sparkprep.read(spark, path), out))


def _rows(work: str, costs: dict[str, Cost]) -> list[Row]:
    first = next(iter(costs.values())).seconds
    return [
        {
            "Work": "" if place else work,
            "Way": name,
            "Seconds": cost.seconds,
            "Against the first": cost.seconds / first,
            "All processes, MB": cost.total_mb,
        }
        for place, (name, cost) in enumerate(costs.items())
    ]
