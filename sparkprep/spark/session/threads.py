"""Sail's tasks. Each is a thread of the driver's process, with no TaskContext to number it or to kill it."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count
from typing import TypeVar

import pyarrow as pa

from sparkprep.errors import SparkPrepError

T = TypeVar("T")
_PATIENCE = 10  # Seconds for the tasks to end.


class _Thread(threading.local):
    partition: int | None = None
    is_task = False


_thread, _spare_numbers = _Thread(), count(1 << 29)
_cancelling = threading.Event()


def as_task(
    function: Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]],
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """Run `function` on batches whose last column is the number of their partition, less that column."""
    _thread.is_task = True
    try:
        first = next(([batch] for batch in batches if batch.num_rows), [])
        _thread.partition = first[0].columns[-1][0].as_py() if first else None
        given = until_cancelled(chain(first, batches))
        yield from function(batch.select(range(batch.num_columns - 1)) for batch in given)
    finally:
        _thread.partition, _thread.is_task = None, False


def in_task() -> bool:
    return _thread.is_task


def partition() -> int:
    """This task's. Where it is not known, a number that no other task has, since reports are told apart by it."""
    return next(_spare_numbers) if _thread.partition is None else _thread.partition


def until_cancelled(items: Iterable[T]) -> Iterator[T]:
    for item in items:
        if _thread.is_task and _cancelling.is_set():
            raise SparkPrepError("The task was cancelled.")
        yield item


def cancel_tasks() -> None:
    """Wait until their threads have left Python: one that is still there as it exits aborts the process.

    Sail runs Python before a task's function and after it, so the threads are watched, and not the functions.
    """
    _cancelling.set()
    quiet, deadline = 0, time.monotonic() + _PATIENCE
    while quiet < 3 and time.monotonic() < deadline:
        time.sleep(0.02)
        pythons = {
            each.ident for each in threading.enumerate() if not isinstance(each, threading._DummyThread)
        }
        quiet = 0 if sys._current_frames().keys() - pythons else quiet + 1
    _cancelling.clear()
