"""Whole commands from a cold start, against the fastest script that we know for the same work."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

import sparkprep
from benchmarks import corpora, peers
from benchmarks.harness import Row, median_cost

BANKING = corpora.BOOKS.parent / "banking77" / "train.csv"
PACK = f"--tokenizer {peers.GPT2} --pack concat --length {peers.BLOCK}"
CHAT = f"--tokenizer {peers.CHAT_MODEL} --length 8192 --pack"
WORDS = f"--tokenizer whitespace --lowercase --max-words {peers.WORDS} --length {peers.LENGTH} --too-long keep-head"
_OURS = ("-m", "sparkprep")


def run(text: Path = corpora.BOOKS, megabytes: float = 400) -> list[Row]:
    works: list[tuple[str, Callable[..., Path], float, str, str, str]] = [
        ("Documents to packed GPT-2 blocks", corpora.documents, megabytes, "gigatoken", "lm", PACK),
        ("Chats to ids and labels", corpora.chats, megabytes / 10, "chat_template", "chat", CHAT),
        (
            "Lines to 64 word ids",
            partial(corpora.lines, diverse=True),
            0.85 * megabytes,
            "polars",
            "lm",
            WORDS,
        ),
    ]
    found = []
    for work, make, size, peer, task, options in works:
        with tempfile.TemporaryDirectory() as name:
            full, tenth = make(text, Path(name, "full"), size), make(text, Path(name, "tenth"), size / 10)
            theirs, ours, other = (Path(name, folder) for folder in ("theirs", "ours", "other"))
            command = [*_OURS, task, *options.split()]
            ways = [
                (f"A script with `{peer}`", size, timed([peers.__file__, peer, full], theirs)),
                ("sparkprep", size, timed([*command, full], ours)),
                ("On one core", size, timed([*command, full], other, cores=1, repeats=1)),
                ("A tenth of the input", size / 10, timed([*command, tenth], other)),
            ]
            if options == PACK:
                on_spark = timed([*command, "--master", "local[*]", full], other, repeats=1)
                ways.append(("On Spark", size, on_spark))
            if peer == "polars":  # Its samples are compared by the benchmark `words`.
                with_targets = timed([peers.__file__, "polars_with_targets", full], other)
                ways.append(("The script, writing targets too", size, with_targets))
            else:
                _check_same_ids(theirs, ours)
            found += _rows(work, ways)
    if BANKING.exists():
        with tempfile.TemporaryDirectory() as name:
            often = partial(timed, out=Path(name, "out"), repeats=9)
            ways = [
                ("Import pandas and pyarrow", None, often(["-c", "import pandas, pyarrow.parquet"])),
                ("`sparkprep classify`", None, often([*_OURS, "classify", BANKING])),
                ("`sparkprep --help`", None, often([*_OURS, "--help"])),
            ]
            found += _rows("Banking77", ways)
    return found


def timed(
    arguments: Sequence[Any], out: Path, cores: int | None = None, repeats: int = 3
) -> tuple[float, ...]:
    """The median seconds of a command whose last argument is its output, with its CPU seconds and memory."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]

    def work() -> None:
        subprocess.run(
            [sys.executable, *map(str, arguments), out.with_name(f"run-{len(runs)}")],
            check=True,
            capture_output=True,
            preexec_fn=partial(os.sched_setaffinity, 0, allowed),
        )
        runs.append(out.with_name(f"run-{len(runs)}"))

    runs: list[Path] = []
    before = sum(os.times()[2:4])
    cost = median_cost(work, repeats)
    cpu = (sum(os.times()[2:4]) - before) / repeats
    for folder in (out, *runs[:-1]):
        shutil.rmtree(folder, ignore_errors=True)
    if runs[-1].exists():
        runs[-1].rename(out)
    return cost.seconds, cpu, cost.total_mb


def _check_same_ids(theirs: Path, ours: Path) -> None:
    def counts(parts: Any) -> Any:
        return sum(np.bincount(part, minlength=1 << 16) for part in parts)

    def stored(files: Any) -> Any:
        return (pc.list_flatten(pq.read_table(file, columns=["input_ids"])[0]).to_numpy() for file in files)

    expected = counts(
        [*(np.fromfile(f, np.uint16) for f in theirs.glob("*.bin")), *stored(theirs.glob("*.parquet"))]
    )
    if not np.array_equal(counts(stored((ours / "train").glob("*.parquet"))), expected):
        raise RuntimeError(f"{sparkprep.load(ours)} does not hold the ids that the script gave.")


def _rows(work: str, ways: Sequence[tuple[str, float | None, tuple[float, ...]]]) -> list[Row]:
    _, first_size, (first, *_) = ways[0]
    return [
        {
            "Work": "" if place else work,
            "Way": way,
            "MB": size and round(size),
            "Seconds": seconds,
            "Against the first": seconds / first if size == first_size else None,
            "CPU seconds": None
            if way == "On Spark"
            else cpu,  # The JVM outlives the command, so it is not counted.
            "All processes, MB": memory or None,
        }
        for place, (way, size, (seconds, cpu, memory)) in enumerate(ways)
    ]
