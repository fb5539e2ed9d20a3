"""Arrow IPC files and streams, and Parquet. A row's offset is its index."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkprep.errors import InputError, shorten
from sparkprep.formats.files.column_names import distinct, listed
from sparkprep.formats.files.parsing import ParsedRows
from sparkprep.formats.files.signatures import identify
from sparkprep.formats.files.text_file import BLOCK_BYTES, TextFile
from sparkprep.formats.tables.types import for_spark

Numbered = Iterator[tuple[int, pa.RecordBatch]]  # Batches, each with the index of its first row.

_END_OF_STREAM = b"\xff" * 4 + bytes(4)


class TableFile(TextFile):
    def is_seekable(self) -> bool:
        return True

    def place(self, offset: int) -> str:
        return f"{self}, row {offset + 1}"


@dataclass(frozen=True)
class Tables:
    """The first file fixes the columns. Those of later files are matched by name."""

    schema: pa.Schema
    stored: dict[str, str]  # Each column's name in the files.
    parquet: bool
    title: str | None = None  # A warning, if columns are left out.

    @classmethod
    def of(cls, files: Sequence[TextFile], parquet: bool = False) -> Tables:
        with _opened(files[0], parquet) as source:
            schema, own = _parquet_types(source) if parquet else (_reader(source).schema, None)
        types = {field.name: type_ for field in schema if (type_ := for_spark(field.type, own)) is not None}
        left = [name for name in schema.names if name not in types]
        title = f"{files[0]}: Spark has no type for {listed(left)}, so it is not read." if left else None
        stored = dict(zip(distinct(types), types, strict=True))
        return cls(pa.schema([(name, types[key]) for name, key in stored.items()]), stored, parquet, title)

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        share = range(start, file.size + 1 if stop is None else stop)
        with _opened(file, self.parquet) as source:
            wanted = [self.stored[name] for name in names]
            batches = _row_groups(source, share, wanted) if self.parquet else _batches(source, share)
            for first, batch in batches:
                if missing := [name for name in wanted if name not in batch.schema.names]:
                    raise InputError(f"{file} has no column {shorten(missing[0])}, unlike the first file.")
                arrays = {name: batch.column(self.stored[name]) for name in names}
                for array in arrays.values():
                    array.validate(full=True)
                size = sum(array.nbytes for array in arrays.values())
                step = max(1, batch.num_rows * BLOCK_BYTES // max(1, size))
                for at in range(0, batch.num_rows, step):
                    columns = {n: self._cast(file, n, array.slice(at, step)) for n, array in arrays.items()}
                    yield ParsedRows(columns, first + np.arange(at, min(at + step, batch.num_rows)))

    def _cast(self, file: TextFile, name: str, array: pa.Array) -> pa.Array:
        type_ = self.schema.field(name).type
        try:
            return pa.concat_arrays([array]).cast(type_)  # The copy lets go of the rest of the batch.
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
            raise InputError(
                f"{file}: the column {shorten(name)} holds {array.type}, and not all of it fits {type_}. "
                "Leave that column out, or save it in that type or as text."
            ) from None


def cut_stream_warnings(files: Sequence[TextFile]) -> tuple[str, ...]:
    """The format lets a writer leave out the end-of-stream marker, so its absence is no error."""
    names = [file.name for file in files if _lacks_end(file)]
    if not names:
        return ()
    return (
        f"The Arrow stream in {listed(names, 3)} has no end-of-stream marker, so it may be cut off, and rows "
        "may be missing. Fetch it again, or close the writer that makes it.",
    )


def _lacks_end(file: TextFile) -> bool:
    with _opened(file, parquet=False) as source:
        head = source.read(6)
        source.seek(max(0, source.size() - len(_END_OF_STREAM)))
        # Before Arrow 0.15, neither a message nor the marker began with four bytes of ones.
        marker = _END_OF_STREAM if head.startswith(_END_OF_STREAM[:4]) else _END_OF_STREAM[4:]
        return head != b"ARROW1" and not source.read().endswith(marker)


@contextmanager
def _opened(file: TextFile, parquet: bool) -> Iterator[pa.NativeFile]:
    if file.compression:
        raise InputError(f"{file} is a table compressed as a whole. Decompress it.")
    kind, mark = ("Parquet", b"PAR1") if parquet else ("Arrow", (b"ARROW1", b"\xff" * 4))
    try:
        mapped = file.content is None and file.location.is_local
        with pa.memory_map(file.location.path) if mapped else file.open_stored() as source:
            yield source
    except (OSError, pa.ArrowException) as error:
        file.check_unchanged()
        head = file.stored_head()
        if not head or head.startswith(mark):
            cause = f"cannot be read ({str(error).strip()}). It may be cut off or damaged: fetch it again"
        elif other := identify(head):
            cause = "is {}. {}".format(*other)
        else:
            cause = f"is not in the {kind} format. Name its actual format with --format"
        raise InputError(f"{file} {cause}.") from None


def _reader(source: pa.NativeFile) -> pa.ipc.RecordBatchFileReader | pa.ipc.RecordBatchStreamReader:
    is_file = source.read(6) == b"ARROW1"
    source.seek(0)
    return pa.ipc.open_file(source) if is_file else pa.ipc.open_stream(source)


def _batches(source: pa.NativeFile, share: range) -> Numbered:
    """Numbering rows takes passing over the earlier batches, which is cheap only in a mapped file."""
    if not isinstance(source, pa.MemoryMappedFile | pa.BufferReader):
        share = range(0 if share.start else source.size() + 1)
    reader, first = _reader(source), 0
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        count = reader.num_record_batches
        placed = ((source.size() * index // count, reader.get_batch(index)) for index in range(count))
    else:
        placed = ((source.tell(), batch) for batch in reader)
    for position, batch in placed if share else ():
        if position >= share.stop:
            return
        if position in share:
            yield first, batch
        first += batch.num_rows


def _parquet_types(source: pa.NativeFile) -> tuple[pa.Schema, dict[pa.DataType, pa.DataType]]:
    """The file's schema, and the types that Spark's reader of Parquet gives otherwise than `for_spark` would."""
    file = pq.ParquetFile(source)
    own = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32()}
    if any(file.schema.column(place).physical_type == "INT96" for place in range(len(file.schema))):
        own[pa.timestamp("ns")] = pa.timestamp("us", "UTC")  # Spark writes its instants so.
    return file.schema_arrow, own


def _row_groups(source: pa.NativeFile, share: range, names: list[str]) -> Numbered:
    # Without a buffer it would read each column of a row group whole.
    table = pq.ParquetFile(
        source, buffer_size=BLOCK_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )
    first = 0
    for index in range(table.num_row_groups):
        if source.size() * index // table.num_row_groups not in share:
            first += table.metadata.row_group(index).num_rows
            continue
        group = table.metadata.row_group(index)
        rows = min(4096, 1 + 4 * BLOCK_BYTES * group.num_rows // max(1, group.total_byte_size))
        for batch in table.iter_batches(rows, [index], names, use_threads=False):
            yield first, batch
            first += batch.num_rows
