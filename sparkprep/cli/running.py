"""What a command's job runs under: a progress bar, Ctrl-C, and a session that starts on demand."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from pyspark.sql.utils import is_remote
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from sparkprep.cli.interrupts import interruptible
from sparkprep.executors.session import session
from sparkprep.tasks.choice import Launcher

_SMALL_BYTES = 32 << 20


@contextmanager
def running(master: str | None, inputs: Sequence[str], brief: bool = False) -> Iterator[Launcher]:
    """`brief` says that the job is short whatever the input's size."""
    with interruptible() as listen, showing_progress() as bar:

        def start(master: str | None) -> Any:
            logging.getLogger("sparkprep").info("Starting Spark")
            tables = inputs[0].startswith("table:")
            spark = listen(session(master, tables=tables, brief=brief or _is_small(inputs)))
            bar.watch(spark)
            return spark

        yield Launcher(master, start, bar.show)


def _is_small(inputs: Sequence[str]) -> bool:
    with suppress(OSError):  # A URL, a glob or a table may be of any size.
        files = (
            file for path in map(Path, inputs) for file in (path.rglob("*") if path.is_dir() else [path])
        )
        return all(size < _SMALL_BYTES for size in accumulate(file.stat().st_size for file in files))
    return False


class ProgressBar(logging.Handler):
    """Shows the latest message of the job's log: as a bar in a terminal, and otherwise as a line for each phase."""

    def __init__(self) -> None:
        super().__init__()
        self._console, self._done = Console(stderr=True), threading.Event()
        columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[tasks]}")
        self._progress = Progress(*columns, TimeElapsedColumn(), console=self._console, transient=True)
        self._task = self._progress.add_task("", total=None, tasks="")

    def emit(self, record: logging.LogRecord) -> None:
        self._progress.update(self._task, description=record.getMessage())
        if not self._progress.live.is_started:
            self._console.print(f"{record.getMessage()}...", markup=False, highlight=False)

    def show(self, ended: int, total: int) -> None:
        if self._console.is_terminal:
            self._progress.start()  # No earlier, because standard error is redirected while a JVM starts.
        self._progress.update(
            self._task, completed=ended, total=total + 0.01, tasks=f"{ended:,} of {total:,} tasks"
        )

    def watch(self, spark: Any) -> None:
        if self._console.is_terminal:
            self._progress.start()
            if not is_remote():  # Spark Connect has no tracker.
                threading.Thread(
                    target=self._follow, args=[spark.sparkContext.statusTracker()], daemon=True
                ).start()

    def _follow(self, tracker: Any) -> None:
        with suppress(Exception):  # The JVM may go away first, and the job's own error says why.
            while not self._done.wait(0.25):
                stages = [s for s in map(tracker.getStageInfo, tracker.getActiveStageIds()) if s]
                if stages and not self._done.is_set():
                    self.show(sum(s.numCompletedTasks for s in stages), sum(s.numTasks for s in stages))

    def close(self) -> None:
        self._done.set()
        if self._progress.live.is_started:
            self._progress.stop()
        super().close()


@contextmanager
def showing_progress() -> Iterator[ProgressBar]:
    log, bar = logging.getLogger("sparkprep"), ProgressBar()
    log.addHandler(bar)
    log.setLevel(logging.INFO)
    try:
        yield bar
    finally:
        log.removeHandler(bar)
        bar.close()
