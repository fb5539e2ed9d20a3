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
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import IntegerType, StringType, StructType

from sparkprep.assets.base import Asset
from sparkprep.columnar.hashing import fingerprint
from sparkprep.dataset.manifest import DataFile
from sparkprep.dataset.progress.batch_files import is_sound, read_batches, write_batches
from sparkprep.dataset.progress.journal import Journal
from sparkprep.dataset.staging import Staging, storage_errors
from sparkprep.spark.columns import arrow_schema
from sparkprep.spark.row_source import Batches, BatchFunction, RowSource, mapped, union
from sparkprep.spark.session.cluster import cores, task_frame
from sparkprep.spark.session.failures import plain_errors
from sparkprep.spark.session.worker import start_task
from sparkprep.storage import Location

RECORDS = StructType().add("partition", IntegerType()).add("record", StringType())
_TASK_BYTES = 128 << 20
_HASHED_BYTES = 256 << 10  # Hashing is fastest on slices that fit a core's cache.

FilesOf = Callable[[Any], Iterable[Mapping[str, Any]]]  # Each has a path, bytes and a checksum.
FileReader = Callable[[Location, DataFile], Batches]


def record_of(partition: int, value: Any) -> pa.RecordBatch:
    columns = [pa.array([partition], pa.int32()), pa.array([json.dumps(value)])]
    return pa.RecordBatch.from_arrays(columns, RECORDS.names)


def digest(value: Any) -> str:
    """Of kernels, assets and plain values. It skips fields that have their defaults, so a kernel may gain one.

    >>> digest([("a", 1)]) == digest((["a", 1],)) != digest(["a", 1])
    True
    """

    def plain(each: Any) -> Any:
        if isinstance(each, Asset):
            return each.name
        if not dataclasses.is_dataclass(each):
            return type(each).__name__  # State, such as a counter.
        values = ((field, getattr(each, field.name)) for field in dataclasses.fields(each))
        given = {f.name: v for f, v in values if (tuple(v) if isinstance(v, list) else v) != f.default}
        return [type(each).__name__, given]

    text = json.dumps(value, default=plain, sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


@dataclass(frozen=True)
class Progress:
    """Saves finished work for --resume, if there is a `journal`. `shared` says whether executors reach the output."""

    journal: Journal | None = None
    spark: Any = None
    shared: bool = False

    @property
    def root(self) -> Location:
        assert self.journal
        return self.journal.staging.root

    def kept(self, key: Any, make: Callable[[], Any], files_of: FilesOf | None = None) -> Any:
        """The JSON value that `make` gives, reused if possible. `files_of` lists the files that a value refers to."""
        if self.journal is None or (files_of and not self.shared):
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

    def tasks(self, key: Any, source: RowSource, files_of: FilesOf) -> RowSource:
        """Make each task of `source` reuse its earlier result, if it has one. A task gives one row of RECORDS."""
        if self.journal is None or not self.shared:
            return source
        assert source.read
        name = f"{digest(key)}-"
        return replace(source, read=_Remembered(self.journal.only(name), name, source.read, files_of))

    def stored(
        self, key: Any, sources: Sequence[RowSource], compression: str | None = "lz4"
    ) -> list[DataFile]:
        """Write these rows to the staging folder, for `restored` to read."""
        assert self.journal
        staging = self.journal.staging

        def store() -> list[dict[str, Any]]:
            frames = []
            for number, source in enumerate(sources):
                work = source.then(
                    partial(_store, staging, compression, arrow_schema(source.schema)), RECORDS
                )
                frames.append(self.tasks([key, number], work, list).rows())
            with plain_errors():
                rows = union(frames).collect()
            return [file for row in sorted(rows) for file in json.loads(row.record)]

        return data_files(self.kept(key, store, list))

    def restored(
        self, files: Sequence[DataFile], schema: pa.Schema, read: FileReader = read_batches
    ) -> DataFrame:
        work = partial(_restore, self.root, _shares(self.spark, files), schema, read)
        return mapped(task_frame(self.spark, len(work.args[1])), work, from_arrow_schema(schema))

    def _note(self, name: str, value: Any) -> None:
        assert self.journal
        with storage_errors(self.root):
            self.journal.note(name, value)

    def _are_sound(self, files: Sequence[DataFile]) -> bool:
        if not files:
            return True
        with plain_errors():
            return not self.restored(files, pa.schema({"path": pa.string()}), _if_unsound).collect()


def data_files(described: Iterable[Mapping[str, Any]]) -> list[DataFile]:
    return [DataFile(each["path"], each["bytes"], each["checksum"]) for each in described]


def _shares(spark: SparkSession, files: Sequence[DataFile]) -> list[Sequence[DataFile]]:
    count = max(1, min(len(files), max(cores(spark), sum(file.bytes for file in files) // _TASK_BYTES)))
    return [files[task::count] for task in range(count)]


def _if_unsound(root: Location, file: DataFile) -> Batches:
    if not is_sound(root, file):
        yield pa.record_batch([pa.array([file.path])], ["path"])


def _conformed(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Batches:
    for batch in batches:
        yield from pa.Table.from_batches([batch]).cast(schema).to_batches()


def _store(staging: Staging, compression: str | None, schema: pa.Schema, batches: Batches) -> Batches:
    partition = start_task()
    with staging.attempt(f"rows-{partition}-{uuid.uuid4().hex[:12]}") as prefix:
        files = write_batches(staging.root, prefix, _conformed(batches, schema), compression)
    yield record_of(partition, [*map(asdict, files)])


def _restore(
    root: Location, shares: Sequence[Sequence[DataFile]], schema: pa.Schema, read: FileReader, tasks: Batches
) -> Batches:
    start_task()
    for file in (file for batch in tasks for task in batch.column(0).to_pylist() for file in shares[task]):
        yield from _conformed(read(root, file), schema)


@dataclass(frozen=True)
class _Remembered:
    journal: Journal
    name: str
    work: BatchFunction
    files_of: FilesOf

    def __call__(self, batches: Batches) -> Batches:
        partition, root = start_task(), self.journal.staging.root
        name, seen = f"{self.name}{partition}", [0, 0]
        batches = _fingerprinted(batches, seen)
        with tempfile.SpooledTemporaryFile(16 << 20) as spool:
            if earlier := list(self.journal.found(name)):
                batches = _spooled(batches, spool)
            for given, value in earlier:
                if given == seen and all(is_sound(root, file) for file in data_files(self.files_of(value))):
                    yield record_of(partition, value)
                    return
            (report,) = self.work(batches)
        with self.journal.staging.attempt(f"done-{partition}-{uuid.uuid4().hex[:12]}") as prefix:
            self.journal.note(name, [seen, json.loads(report["record"][0].as_py())], prefix)
        yield report


def _fingerprinted(batches: Batches, seen: list[int]) -> Batches:
    """The same batches. `seen` gets their number of rows and their fingerprint, which ignores their order."""
    for batch in batches:
        step = max(1, len(batch) * _HASHED_BYTES // max(1, batch.nbytes))
        marks = (fingerprint(batch.slice(start, step).columns) for start in range(0, len(batch), step))
        seen[:] = seen[0] + len(batch), (seen[1] + sum(marks)) % 2**64
        yield batch


def _spooled(batches: Batches, file: Any) -> Batches:
    """Read all the batches now, and give them again from `file`."""
    written = [(batch.schema, file.write(batch.serialize())) for batch in batches]
    file.seek(0)
    return (pa.ipc.read_record_batch(pa.py_buffer(file.read(size)), schema) for schema, size in written)
