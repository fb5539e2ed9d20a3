"""The executor that needs no Java: this machine's cores, with Arrow files in a temporary folder between passes."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from sparkprep.errors import ParameterError, shorten
from sparkprep.executors import spill
from sparkprep.executors.base import SMALL_BYTES, Batches, Executor, Key, Leg, Rows, TaskFunction, unchanged
from sparkprep.executors.workers import Call, Pool

Reader = Callable[[], Batches]  # Gives one partition.
ShowTasks = Callable[[int, int], None]  # Gets the finished tasks of a pass, and all its tasks.


class _Partitions:
    """The origin of a leg. The `folder` that its readers need is removed once no rows refer to it."""

    def __init__(self, readers: Iterable[Reader], folder: str | None = None) -> None:
        self.readers = list(readers)
        if folder:
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)


class LocalExecutor(Executor):
    """Use it in a `with` block. A small pass runs in this process, and any other in a worker for each core."""

    def __init__(self, cores: int | None = None, show: ShowTasks | None = None) -> None:
        self._workers = usable_cores()
        self.cores = cores or self._workers
        self._show = show or (lambda done, total: None)

    def __enter__(self) -> LocalExecutor:
        with spill.disk_errors(tempfile.gettempdir()):
            self._folder = tempfile.mkdtemp(prefix="sparkprep-")
        self._pool = Pool(self._workers, self._folder)
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        self._pool.stop()
        shutil.rmtree(self._folder, ignore_errors=True)
        super().__exit__()

    def _one_row_each(self, rows: pa.RecordBatch) -> Leg:
        return Leg(_Partitions(partial(iter, [rows.take([number])]) for number in range(len(rows))))

    def exchange(self, rows: Rows, key: Key, count: int, order: Sequence[str]) -> Leg:
        folder = self._new_folder()
        extents: list[list[spill.Extent]] = [[] for _ in range(count)]
        for path, index in self._run(rows, partial(spill.cut_by_key, folder, key, count)):
            for partition, start, stop in index.tolist():
                extents[partition].append(spill.Extent(path, start, stop))
        readers = (partial(_read, rows.schema, own, folder, order) for own in extents)
        return Leg(_Partitions(readers, folder))

    def hold(self, rows: Rows) -> Leg:
        folder = self._new_folder()
        extents = self._run(rows, partial(_spilled, folder))
        return Leg(_Partitions((partial(spill.read, rows.schema, [each]) for each in extents), folder))

    def collect(self, rows: Rows) -> list[pa.RecordBatch]:
        sent = self._run(rows, _serialized)
        return [pa.ipc.read_record_batch(data, rows.schema) for own in sent for data in own]

    def head(self, rows: Rows, count: int) -> list[pa.RecordBatch]:
        first: list[pa.RecordBatch] = []
        tasks = ((leg.work or unchanged, reader) for leg in rows.legs for reader in leg.origin.readers)
        for number, (work, reader) in enumerate(tasks):
            for batch in filter(len, work(number, reader())):
                first.append(batch)
                count -= len(batch)
                if count <= 0:
                    return first
        return first

    def _run(self, rows: Rows, finish: Callable[[Batches], Any]) -> list[Any]:
        """What `finish` makes of each partition."""
        calls: list[Call] = []
        for leg in rows.legs:
            task = partial(_task, leg.work or unchanged, finish)
            calls += [(task, numbered) for numbered in enumerate(leg.origin.readers, len(calls))]
        self._show(0, len(calls))
        if rows.size >= SMALL_BYTES:
            return self._pool.run(calls, lambda done: self._show(done, len(calls)))
        return [function(*arguments) for function, arguments in calls]

    def _new_folder(self) -> str:
        with spill.disk_errors(self._folder):
            return tempfile.mkdtemp(dir=self._folder)


def usable_cores() -> int:
    """SPARKPREP_WORKERS, or else the cores that this process may use, within its container's quota."""
    if wanted := os.environ.get("SPARKPREP_WORKERS"):
        if not wanted.isdecimal() or not int(wanted):
            raise ParameterError(
                f"SPARKPREP_WORKERS must be a whole number, at least 1, not {shorten(wanted)}."
            )
        return int(wanted)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # There is no such file, or it says "max".
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def _task(work: TaskFunction, finish: Callable[[Batches], Any], number: int, reader: Reader) -> Any:
    return finish(work(number, reader()))


def _read(schema: pa.Schema, extents: Sequence[spill.Extent], folder: str, order: Sequence[str]) -> Batches:
    batches = spill.read(schema, extents)
    return spill.in_order(folder, order, batches) if order else batches


def _spilled(folder: str, batches: Batches) -> spill.Extent:
    return spill.SpillFile(folder).add(batches)


def _serialized(batches: Batches) -> list[pa.Buffer]:
    """Pickling a slice of a batch would send all the rows that it was cut from."""
    return [batch.serialize() for batch in batches]
