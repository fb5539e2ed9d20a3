"""The executor that needs no Java: this machine's cores, with Arrow files in a temporary folder between passes."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints, from_numpy, to_numpy
from sparkprep.errors import ExecutorError, ParameterError, shorten
from sparkprep.executors.base import SMALL_BYTES, Batches, Executor, Key, Leg, Rows, TaskFunction, unchanged
from sparkprep.executors.workers import Call, Pool

BUFFER_BYTES = 32 << 20  # What a task gathers before it cuts the rows by key.
SORT_BYTES = 80 << 20  # What a task sorts in memory. More is sorted in runs, which are then merged.
MERGED_RUNS = 64  # Runs to merge at once. Each has about one batch in memory.
BATCH_BYTES = 1 << 20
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
        with disk_errors(tempfile.gettempdir()):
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
        extents: list[list[Extent]] = [[] for _ in range(count)]
        for path, index in self._run(rows, partial(cut_by_key, folder, key, count)):
            for partition, start, stop in index.tolist():
                extents[partition].append(Extent(path, start, stop))
        readers = (partial(_read, rows.schema, own, folder, order) for own in extents)
        return Leg(_Partitions(readers, folder))

    def hold(self, rows: Rows) -> Leg:
        folder = self._new_folder()
        extents = self._run(rows, lambda batches: SpillFile(folder).add(batches))
        return Leg(_Partitions((partial(read, rows.schema, [each]) for each in extents), folder))

    def collect(self, rows: Rows) -> list[pa.RecordBatch]:
        # Pickling a slice of a batch would send all the rows that it was cut from.
        sent = self._run(rows, lambda batches: [batch.serialize() for batch in batches])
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
        with disk_errors(self._folder):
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


def _read(schema: pa.Schema, extents: Sequence[Extent], folder: str, order: Sequence[str]) -> Batches:
    batches = read(schema, extents)
    return in_order(folder, order, batches) if order else batches


# Its files: batches that are kept for later, cut by key, or sorted in bounded memory


class Extent(NamedTuple):
    """A part of a file that holds whole batches, without their schema."""

    path: str
    start: int
    stop: int


@contextmanager
def disk_errors(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise ExecutorError(
            f"The temporary folder {folder} cannot be written ({cause}). Free some space there, or set TMPDIR "
            "to a folder on a larger disk."
        ) from None


class SpillFile:
    """A new file in `folder`. It is open only while a batch is added, so a task that fails leaves none open."""

    def __init__(self, folder: str) -> None:
        self._folder, self._size = folder, 0
        with disk_errors(folder):
            descriptor, self._path = tempfile.mkstemp(dir=folder)
            os.close(descriptor)

    def add(self, batches: Iterable[pa.RecordBatch]) -> Extent:
        start = self._size
        for batch in filter(len, batches):
            with disk_errors(self._folder), open(self._path, "ab") as file:
                self._size += file.write(batch.serialize())
        return Extent(self._path, start, self._size)


def read(schema: pa.Schema, extents: Iterable[Extent]) -> Batches:
    for path, start, stop in extents:
        with pa.OSFile(path) as file:
            file.seek(start)
            while file.tell() < stop:
                yield pa.ipc.read_record_batch(pa.ipc.read_message(file), schema)


def cut_by_key(folder: str, key: Key, count: int, batches: Batches) -> tuple[str, Ints]:
    """Write the rows to one file. Gives its path, and a row of (partition, start, stop) for each extent."""
    file, index = SpillFile(folder), []
    for table, _ in _gathered(batches, BUFFER_BYTES):
        targets = np.concatenate([key(batch) for batch in table.to_batches()]) % count
        order = np.argsort(targets.astype(np.min_scalar_type(count)), kind="stable")
        table, start = table.take(from_numpy(order)), 0
        for partition, rows in zip(*np.unique(targets, return_counts=True), strict=True):
            extent = file.add(_in_batches(table.slice(start, rows)))
            index.append((partition, extent.start, extent.stop))
            start += rows
    return file.add([]).path, np.array(index, np.int64).reshape(-1, 3)


def _gathered(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[tuple[pa.Table, bool]]:
    """The rows in tables of about `size` bytes, each with whether it is known to be the last."""
    held, held_bytes = [], 0
    for batch in filter(len, batches):
        held.append(batch)
        held_bytes += batch.nbytes
        if held_bytes >= size:
            yield _taken_from(held), False
            held_bytes = 0
    if held:
        yield _taken_from(held), True


def _taken_from(held: list[pa.RecordBatch]) -> pa.Table:
    """Empties the list, so that the memory is free as soon as the caller lets go of the table."""
    table = pa.Table.from_batches(held)
    held.clear()
    return table


def in_order(folder: str, order: Sequence[str], batches: Batches) -> Batches:
    """The rows, sorted by the columns `order`."""
    runs: list[Extent] = []
    try:
        for table, is_last in _gathered(batches, SORT_BYTES):
            schema, table = table.schema, table.take(_sort_indices(table, order))
            if is_last and not runs:
                yield from _in_batches(table)
                return
            runs.append(SpillFile(folder).add(_in_batches(table)))
            del table
        start = 0
        while len(runs) - start > MERGED_RUNS:
            runs.append(SpillFile(folder).add(_merged(schema, runs[start : start + MERGED_RUNS], order)))
            start += MERGED_RUNS
        if runs:
            yield from _merged(schema, runs[start:], order)
    finally:
        for run in runs:
            with suppress(OSError):
                os.remove(run.path)


def _merged(schema: pa.Schema, runs: Sequence[Extent], order: Sequence[str]) -> Batches:
    """Each round sorts the heads of the runs, and gives the rows up to where the first head ends."""
    readers = [read(schema, [run]) for run in runs]
    heads = [schema.empty_table() for _ in runs]
    while True:
        for place, reader in enumerate(readers):
            if heads[place].nbytes < BATCH_BYTES // 2 or not heads[place].num_rows:
                following = [batch] if (batch := next(reader, None)) is not None else []
                heads[place] = pa.Table.from_batches([*heads[place].to_batches(), *following], schema)
        sizes = np.array([head.num_rows for head in heads])
        if not sizes.any():
            return
        rows, ends = pa.concat_tables(heads), np.cumsum(sizes)
        indices = to_numpy(_sort_indices(rows, order)).astype(np.int64)
        # Rows after the last of any head may belong behind rows of that run that are not read yet.
        ready = indices[: np.isin(indices, ends[sizes > 0] - 1).argmax() + 1]
        yield from _in_batches(rows.take(from_numpy(ready)))
        used = np.bincount(np.searchsorted(ends, ready, "right"), minlength=len(heads))
        heads = [head.slice(count) for head, count in zip(heads, used, strict=True)]


def _sort_indices(table: pa.Table, order: Sequence[str]) -> pa.Array:
    """A stable sort. Arrow's own puts nulls last, so a column that has any is first sorted by their absence."""
    keys = []
    for column in table.select(order).flatten().columns:
        if 0 < column.null_count < len(column):
            keys.append(column.is_valid())
        if column.null_count < len(column):
            keys.append(column.combine_chunks())
    named = pa.table({str(place): column for place, column in enumerate(keys)}).combine_chunks()
    return pc.sort_indices(named, [(name, "ascending") for name in named.column_names])


def _in_batches(table: pa.Table) -> list[pa.RecordBatch]:
    return list(table.to_batches(max(1, table.num_rows * BATCH_BYTES // max(1, table.nbytes))))
