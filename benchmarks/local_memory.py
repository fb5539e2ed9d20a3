"""The memory of a job that deduplicates, packs and shuffles without Spark, at two sizes of input."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import corpora
from benchmarks.harness import Row

OPTIONS = "--near-dedupe --pack concat --shuffle --max-words 50000 --length 1024"


def run(text: Path = corpora.BOOKS, megabytes: float = 2000) -> list[Row]:
    rows: list[Row] = []
    for size in (megabytes / 10, megabytes):
        with tempfile.TemporaryDirectory() as folder:
            documents = corpora.documents(text, Path(folder, "in"), size, copies=0.05)
            start = time.perf_counter()
            peak = peak_mb(
                [sys.executable, "-m", "sparkprep", "lm", documents, f"{folder}/out", *OPTIONS.split()]
            )
            rows.append(
                {"Input MB": round(size), "Seconds": time.perf_counter() - start, "All processes, MB": peak}
            )
    return rows


def peak_mb(command: list[str | Path]) -> float:
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as job:
        while job.poll() is None:
            with suppress(psutil.Error):  # A process ended meanwhile.
                peak = max(peak, sum(each.memory_info().rss for each in [job, *job.children(recursive=True)]))
            time.sleep(0.05)
    if job.returncode:
        raise SystemExit(f"The job failed with status {job.returncode}.")
    return peak / 1e6
