"""Keep a job's finished work in its journal, and use what earlier attempts kept.

Work is kept at two levels. The driver keeps the result of a whole phase. Within a phase, a task keeps its own
result with a fingerprint of its input, so a task that is given other rows this time does its work again.
Both are found by a key that describes the work, and are used only if the files that they name are sound.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from sparkprep.assets.base import Asset
from sparkprep.columnar.hashing import fingerprint
from sparkprep.dataset.manifest import DataFile
from sparkprep.dataset.progress.batch_files import is_sound, read_batches, write_batches
from sparkprep.dataset.progress.journal import Journal
from sparkprep.dataset.staging import Staging
from sparkprep.executors.base import TASKS, Batches, Executor, Rows, TaskFunction, union
from sparkprep.storage import Location, storage_errors

RECORDS = pa.schema({"partition": pa.int32(), "record": pa.string()})  # What a task reports, as JSON.
_TASK_BYTES = 128 << 20
_HASHED_BYTES = 256 << 10  # Hashing is fastest on slices that fit a core's cache.

FilesOf = Callable[[Any], Iterable[Mapping[str, Any]]]  # Each has a path, bytes and a checksum.
FileReader = Callable[[Location, DataFile], Batches]


def record_of(partition: int, value: Any) -> pa.RecordBatch:
    return pa.record_batch([[partition], [json.dumps(value)]], schema=RECORDS)


def digest(value: Any) -> str:
    """Of kernels, assets and plain values. It skips fields that have their defaults, so a kernel may gain one.

    >>> digest([("a", 1)]) == digest((["a", 1],)) != digest(["a", 1])
    True
    """

    def plain(each: Any) -> Any:
        if isinstance(each, Asset):
            return each.name
        if not dataclasses.is_dataclass(each):
            return getattr(each, "mark", type(each).__name__)  # Code and files have a mark.
        values = ((field, getattr(each, field.name)) for field in dataclasses.fields(each))
        given = {f.name: v for f, v in values if (tuple(v) if isinstance(v, list) else v) != f.default}
        return [type(each).__name__, given]

    text = json.dumps(value, default=plain, sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


@dataclass(frozen=True)
class Progress:
    """Saves finished work for --resume, if there is a `journal`."""

    executor: Executor
    journal: Journal | None = None

    @property
    def root(self) -> Location:
        assert self.journal
        return self.journal.staging.root

    def kept(self, key: Any, make: Callable[[], Any], files_of: FilesOf | None = None) -> Any:
        """The JSON value that `make` gives, reused if possible. `files_of` lists the files that a value refers to."""
        if self.journal is None:
            return make()
        for (value,) in self.journal.found(name := digest(key)):
            if files_of is None or self._are_sound(data_files(files_of(value))):
                return value
        self._note(name, [value := make()])
        return value

    def table(self, key: Any, make: Callable[[], pa.Table]) -> pa.Table:
        """A table that the driver holds."""
        if self.journal is None:
            return make()
        for files in map(data_files, self.journal.found(name := digest(key))):
            if files and all(is_sound(self.root, file) for file in files):
                return pa.Table.from_batches(b for file in files for b in read_batches(self.root, file))
        table = make()
        with storage_errors(self.root):
            files = write_batches(self.root, f"{self.journal.staging.folder}/{name}-", table.to_batches())
        self._note(name, [*map(asdict, files)])
        return table

    def remembered(self, key: Any, reports: Rows, files_of: FilesOf) -> Rows:
        """Make each task of `reports` reuse its earlier result, if it has one. A task gives one row of RECORDS."""
        if self.journal is None:
            return reports
        name = f"{digest(key)}-"
        return reports.around(partial(_Remembered, self.journal.only(name), name, files_of))

    def stored(self, key: Any, parts: Sequence[Rows], compression: str | None = "lz4") -> list[DataFile]:
        """Write these rows to the staging folder, for `restored` to read."""
        assert self.journal
        write = partial(_store, self.journal.staging, compression)

        def store() -> list[dict[str, Any]]:
            reports = union(
                self.remembered([key, number], rows.map_tasks(write, RECORDS), list)
                for number, rows in enumerate(parts)
            )
            records = reports.collect().sort_by("partition")["record"].to_pylist()
            return [file for record in records for file in json.loads(record)]

        return data_files(self.kept(key, store, list))

    def restored(self, files: Sequence[DataFile], schema: pa.Schema, read: FileReader = read_batches) -> Rows:
        size = sum(file.bytes for file in files)
        count = max(1, min(len(files), max(self.executor.cores, size // _TASK_BYTES)))
        shares = [files[task::count] for task in range(count)]
        return self.executor.each(shares, partial(_restore, self.root, read), schema, size)

    def _note(self, name: str, value: Any) -> None:
        assert self.journal
        with storage_errors(self.root):
            self.journal.note(name, value)

    def _are_sound(self, files: Sequence[DataFile]) -> bool:
        return not files or not self.restored(files, pa.schema({"path": pa.string()}), _if_unsound).collect()


def data_files(described: Iterable[Mapping[str, Any]]) -> list[DataFile]:
    return [DataFile(each["path"], each["bytes"], each["checksum"]) for each in described]


def _if_unsound(root: Location, file: DataFile) -> Batches:
    if not is_sound(root, file):
        yield pa.record_batch([pa.array([file.path])], ["path"])


def _store(staging: Staging, compression: str | None, partition: int, batches: Batches) -> Batches:
    with staging.attempt(f"rows-{partition}") as prefix:
        files = write_batches(staging.root, prefix, batches, compression)
    yield record_of(partition, [*map(asdict, files)])


def _restore(root: Location, read: FileReader, files: Sequence[DataFile]) -> Batches:
    for file in files:
        yield from read(root, file)


@dataclass(frozen=True)
class _Remembered:
    journal: Journal
    name: str
    files_of: FilesOf
    work: TaskFunction

    def __call__(self, partition: int, batches: Batches) -> Batches:
        root = self.journal.staging.root
        name, seen = f"{self.name}{partition}", [0, 0]
        batches = _fingerprinted(batches, seen)
        with tempfile.SpooledTemporaryFile(16 << 20) as spool:
            if earlier := list(self.journal.found(name)):
                batches = _spooled(batches, spool)
            for given, value in earlier:
                if given == seen and all(is_sound(root, file) for file in data_files(self.files_of(value))):
                    yield record_of(partition, value)
                    return
            (report,) = self.work(partition, batches)
        with self.journal.staging.attempt(f"done-{partition}") as prefix:
            self.journal.note(name, [seen, json.loads(report["record"][0].as_py())], prefix)
        yield report


def _fingerprinted(batches: Batches, seen: list[int]) -> Batches:
    """The same batches. `seen` gets their number of rows and their fingerprint, which ignores their order."""
    for batch in batches:
        # A task's number stands for its work, whose pickled form differs from run to run.
        rows = batch.select(
            [place for place, field in enumerate(batch.schema) if field != TASKS.field("work")]
        )
        step = max(1, len(rows) * _HASHED_BYTES // max(1, rows.nbytes))
        marks = (fingerprint(rows.slice(start, step).columns) for start in range(0, len(rows), step))
        seen[:] = seen[0] + len(batch), (seen[1] + sum(marks)) % 2**64
        yield batch


def _spooled(batches: Batches, file: Any) -> Batches:
    """Read all the batches now, and give them again from `file`."""
    written = [(batch.schema, file.write(batch.serialize())) for batch in batches]
    file.seek(0)
    return (pa.ipc.read_record_batch(pa.py_buffer(file.read(size)), schema) for schema, size in written)
