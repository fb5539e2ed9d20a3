"""What the benchmarks share: a Spark session, a clock with a memory gauge, and tables. Linux only."""

from __future__ import annotations

import inspect
import multiprocessing
import os
import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parent.parent
CORES = len(os.sched_getaffinity(0))
Row = dict[str, Any]
_POOL = "SPARKPREP_BENCHMARK_POOL"


@dataclass
class Cost:
    """Peaks are resident MB of the largest process of a kind: "driver", "jvm" or "worker"."""

    seconds: float = 0
    peaks: dict[str, float] = field(default_factory=dict)
    total_mb: float = 0  # The peaks of all processes, added up.
    result: Any = None
    cpu: dict[str, float] = field(default_factory=dict)  # Seconds, by kind.


@contextmanager
def spark_session(cores: int = CORES) -> Iterator[Any]:
    """A local session with the settings that a job gets. All contenders share it."""
    from sparkprep.executors.session import session

    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    spark = session(f"local[{cores}]")
    try:
        yield spark
    finally:
        spark.stop()


def own_workers(spark: Any, name: str) -> None:
    """From now on use a pool of Python workers of this name, so that no other's memory is counted."""
    spark.sparkContext.environment[_POOL] = os.environ[_POOL] = name


def peak_mb(pid: int | str = "self") -> float:
    """Peak resident memory. `getrusage` would count a parent's peak too."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def measure(work: Callable[[], Any]) -> Cost:
    """Run `work` once, and watch this process and all below it."""
    peaks: dict[tuple[int, str], float] = {}
    done = threading.Event()

    def look() -> None:
        for process, kind in _processes():
            with suppress(OSError, IndexError):
                peaks[process.pid, kind] = peak_mb(process.pid)

    def watch() -> None:
        while not done.wait(0.5):
            look()

    for process, _ in _processes():
        with suppress(OSError):
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # Resets the high-water mark.
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    before, start = _cpu_seconds(), time.perf_counter()
    try:
        result = work()
        seconds, cpu = time.perf_counter() - start, _cpu_seconds() - before
    finally:
        done.set()
        watcher.join()
    look()
    largest = {kind: max(mb for (_, k), mb in peaks.items() if k == kind) for _, kind in peaks}
    return Cost(seconds, largest, sum(peaks.values()), result, dict(cpu))


def median_cost(work: Callable[[], Any], repeats: int) -> Cost:
    """The median time of several runs, with their highest peaks and the last result."""
    costs = [measure(work) for _ in range(repeats)]
    peaks = {kind: max(c.peaks.get(kind, 0) for c in costs) for cost in costs for kind in cost.peaks}
    seconds = statistics.median(cost.seconds for cost in costs)
    cpu = sorted((cost.cpu for cost in costs), key=lambda each: sum(each.values()))[repeats // 2]
    return Cost(seconds, peaks, max(cost.total_mb for cost in costs), costs[-1].result, cpu)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def rows_of(name: str, options: dict[str, Any]) -> list[Row]:
    run = import_module(f"benchmarks.{name}").run
    return run(**{key: value for key, value in options.items() if key in inspect.signature(run).parameters})


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows as Markdown, with three significant figures."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([_cell(row.get(name)) for name in names] for row in rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _cpu_seconds() -> Counter[str]:
    seconds: Counter[str] = Counter()
    for process, kind in _processes():
        with suppress(psutil.Error):
            seconds[kind] += sum(
                process.cpu_times()[: 4 if kind == "worker" else 2]
            )  # With workers that ended.
    return seconds


def _processes() -> Iterator[tuple[psutil.Process, str]]:
    yield psutil.Process(), "driver"
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.name() == "java":
                yield process, "jvm"
            elif process.environ().get(_POOL) == os.environ.get(_POOL):
                yield process, "worker"
