"""What a command's job runs under: a progress bar, Ctrl-C, and a session that starts on demand."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from sparkprep.cli.interrupts import interruptible
from sparkprep.cli.progress import showing_progress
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
