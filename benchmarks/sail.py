"""CPU time of a whole command on Banking77, on Spark and on Sail. It needs Java and the extra `sail`."""

from __future__ import annotations

import ctypes
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec

import sparkprep
from benchmarks.commands import BANKING
from benchmarks.harness import ROOT, Row

REPEATS = 3
_OPTIONS = ["--label-col", "category", "--lowercase", "--length", "48", "--test", str(BANKING / "test.csv")]
_ENGINES = {"Spark": [], "Sail": ["--master", "sail"]}
_PR_SET_CHILD_SUBREAPER = 36


def run() -> list[Row]:
    if not (BANKING.is_dir() and find_spec("pysail")):
        return [{"Not run": f"It needs {BANKING.name} and pip install '.[sail]'."}]
    # The JVM and its workers outlive the command. As orphans they now come to this process, and are counted.
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("This process cannot adopt orphans.")
    rounds = [{name: _command(master) for name, master in _ENGINES.items()} for _ in range(REPEATS)]
    assert len({marks for each in rounds for _, _, marks in each.values()}) == 1, "The samples differ."
    cpu = {name: statistics.median(each[name][0] for each in rounds) for name in _ENGINES}
    return [
        {
            "Engine": name,
            "CPU seconds": cpu[name],
            "Against Spark": f"{cpu[name] / cpu['Spark']:.0%}",
            "Seconds": statistics.median(each[name][1] for each in rounds),
        }
        for name in _ENGINES
    ]


def _command(master: list[str]) -> tuple[float, float, tuple[str, ...]]:
    """CPU seconds of all its processes, seconds on the clock, and the splits' fingerprints."""
    environment = {name: value for name, value in os.environ.items() if name != "SPARK_SUBMIT_OPTS"}
    with tempfile.TemporaryDirectory() as folder:
        task = ["classify", str(BANKING / "train.csv"), f"{folder}/out", *_OPTIONS, *master]
        before, start = _children_cpu(), time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "sparkprep", *task],
            check=True,
            capture_output=True,
            env=environment | {"PYTHONPATH": str(ROOT)},
        )
        seconds = time.perf_counter() - start
        with suppress(ChildProcessError):
            while True:
                os.wait()
        splits = sparkprep.load(f"{folder}/out").manifest.splits
        return _children_cpu() - before, seconds, tuple(split.fingerprint for split in splits.values())


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
