"""Show a job's phase and its tasks on standard error: a bar in a terminal, a line for each phase in a log."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pyspark.sql.utils import is_remote
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn


@contextmanager
def showing_progress() -> Iterator[Callable[[Any], None]]:
    """Yields a function to call with the session once it has started."""
    console, done = Console(stderr=True), threading.Event()
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[tasks]}"),
        TimeElapsedColumn(),
    )
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    bar = progress.add_task("", total=None, tasks="")

    class Phases(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            progress.update(bar, description=record.getMessage())
            if not progress.live.is_started:
                console.print(f"{record.getMessage()}...", markup=False, highlight=False)

    def follow(tracker: Any) -> None:
        with suppress(Exception):  # The JVM may go away first, and the job's own error says why.
            while not done.wait(0.25):
                if stages := [s for s in map(tracker.getStageInfo, tracker.getActiveStageIds()) if s]:
                    ended, total = sum(s.numCompletedTasks for s in stages), sum(s.numTasks for s in stages)
                    progress.update(
                        bar, completed=ended, total=total + 0.01, tasks=f"{ended:,} of {total:,} tasks"
                    )

    def watch(spark: Any) -> None:
        progress.start()  # No earlier, because standard error is redirected while the JVM starts.
        if console.is_terminal and not is_remote():  # Spark Connect has no tracker.
            threading.Thread(target=follow, args=[spark.sparkContext.statusTracker()], daemon=True).start()

    log, handler = logging.getLogger("sparkprep"), Phases()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield watch
    finally:
        done.set()
        log.removeHandler(handler)
        if console.is_terminal:
            progress.stop()
