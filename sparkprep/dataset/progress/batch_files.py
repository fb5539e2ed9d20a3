"""Arrow batches in files that carry a checksum: counts, and the keys and decisions of corpus stages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import to_numpy
from sparkprep.dataset.manifest import DataFile
from sparkprep.dataset.shards import checksum
from sparkprep.errors import DatasetError
from sparkprep.storage import Location

FILE_BYTES = 32 << 20  # A file is held in memory as it is written or read.
PLACE = pa.schema({"file": pa.string(), "batch": pa.int64(), "row": pa.int64()})


def write_file(root: Location, path: str, data: bytes | pa.Buffer) -> DataFile:
    (root / path).put(data)
    return DataFile(path, len(data), checksum([data]))


def read_file(root: Location, file: DataFile) -> pa.Buffer:
    try:
        data = (root / file.path).read()
    except FileNotFoundError:
        raise DatasetError(f"{root / file.path} is missing. Copy or write the dataset again.") from None
    if checksum([data]) != file.checksum:
        raise DatasetError(
            f"{root / file.path} was altered: its checksum does not match. Copy or write the dataset again."
        )
    return data


def is_sound(root: Location, file: DataFile) -> bool:
    try:
        with (root / file.path).open() as stream:
            parts = iter(lambda: stream.read_buffer(8 << 20), pa.py_buffer(b""))
            return stream.size() == file.bytes and checksum(parts) == file.checksum
    except OSError:
        return False


def write_batches(
    root: Location, prefix: str, batches: Iterable[pa.RecordBatch], compression: str | None = None
) -> list[DataFile]:
    """No rows write no file."""
    files: list[DataFile] = []
    rest, options = filter(len, batches), pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    for first in rest:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, first.schema, options=options) as writer:
            writer.write_batch(first)
            while sink.tell() < FILE_BYTES and (batch := next(rest, None)) is not None:
                writer.write_batch(batch)
        files.append(write_file(root, f"{prefix}{len(files):05d}.arrow", sink.getvalue()))
    return files


def read_batches(root: Location, file: DataFile) -> Iterator[pa.RecordBatch]:
    reader = pa.ipc.open_file(read_file(root, file))
    return map(reader.get_batch, range(reader.num_record_batches))


def read_columns(root: Location, file: DataFile, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Only these columns are fetched, so the checksum is not checked."""
    with (root / file.path).open() as stream:
        places = [*map(pa.ipc.open_file(stream).schema.get_field_index, names)]
        reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(included_fields=places))
        yield from (reader.get_batch(number).select(names) for number in range(reader.num_record_batches))


def read_with_places(root: Location, file: DataFile, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """These columns and each row's PLACE, from which `fetched` gets the others."""
    for number, batch in enumerate(read_columns(root, file, names)):
        place = [pa.repeat(file.path, len(batch)), pa.repeat(number, len(batch)), np.arange(len(batch))]
        yield pa.record_batch([*batch.columns, *place], [*names, *PLACE.names])


def fetched(
    root: Location, names: Sequence[str], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """The rows with these columns too, mapped from local files. Each run of neighbouring rows is one batch."""

    @cache
    def stored(path: str, number: int) -> pa.RecordBatch:
        with pa.memory_map((root / path).path) as file:
            return pa.ipc.open_file(file).get_batch(number).select(names)

    touched = 0
    for batch in filter(len, batches):
        files, numbers, rows = batch["file"], to_numpy(batch["batch"]), to_numpy(batch["row"])
        follows = to_numpy(pc.equal(files[1:], files[:-1])) & (np.diff(numbers) == 0) & (np.diff(rows) == 1)
        for start, stop in pairwise([0, *(np.flatnonzero(~follows) + 1), len(batch)]):
            bulk = stored(files[start].as_py(), numbers[start]).slice(rows[start], stop - start)
            touched += bulk.nbytes
            if touched > FILE_BYTES:  # Pages count as memory while they are mapped.
                touched = 0
                stored.cache_clear()
            columns = [*batch.slice(start, stop - start).columns, *bulk.columns]
            yield pa.record_batch(columns, [*batch.schema.names, *names])
