"""Parquet shards: written in row groups small enough to shuffle, and checked as they are read."""

from __future__ import annotations

import io
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.parquet as pq

from sparkprep.columnar.ragged import is_list
from sparkprep.dataset.manifest import Shard, check_not_overwritten
from sparkprep.dataset.staging import STAGING
from sparkprep.errors import DatasetError
from sparkprep.storage import Location

SHARD_BYTES = 256 << 20  # On disk.
ROW_GROUP_BYTES = 256 << 10  # In memory. The loader shuffles 128 of them together, so small ones mix better.


def checksum(parts: Iterable[bytes | pa.Buffer]) -> str:
    """
    >>> checksum([b"ab", b"c"])
    'crc32:352441c2'
    """
    value = 0
    for part in parts:
        value = zlib.crc32(part, value)
    return format_crc(value)


def format_crc(value: int) -> str:
    return f"crc32:{value:08x}"


def read_footer(file: pa.NativeFile) -> bytes:
    """A Parquet file's metadata and the 8 bytes after it; the whole file if those make no sense."""
    size = file.size()
    length = min(size, int.from_bytes(file.read_at(4, max(0, size - 8)), "little") + 8)
    return bytes(file.read_at(length, size - length))


class ShardWriter:
    """Writes `<prefix>-000.parquet` and so on below `root`. No rows write no file."""

    def __init__(
        self,
        root: Location,
        prefix: str,
        shard_bytes: int = SHARD_BYTES,
        row_group_bytes: int = ROW_GROUP_BYTES,
    ) -> None:
        self._root, self._prefix = root, prefix
        self._shard_bytes, self._group_bytes = shard_bytes, row_group_bytes
        self._shards: list[Shard] = []
        self._file: _ShardFile | None = None
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0

    def __enter__(self) -> ShardWriter:
        return self

    def __exit__(self, *error: object) -> None:
        """After a failure, let go of the open file: a worker lives on, and a full disk needs the space."""
        if self._file:
            self._file.abandon()

    def write(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            self._waiting.append(batch)
            self._waiting_bytes += batch.nbytes
        if self._waiting_bytes >= self._group_bytes:
            table = pa.Table.from_batches(self._waiting)
            step = max(1, table.num_rows * self._group_bytes // self._waiting_bytes)
            full = table.num_rows - table.num_rows % step
            self.write_groups(table.slice(0, full), step)
            self._waiting = table.slice(full).to_batches()
            self._waiting_bytes = self._waiting_bytes * (table.num_rows - full) // table.num_rows

    def close(self) -> list[Shard]:
        if rows := sum(batch.num_rows for batch in self._waiting):
            self.write_groups(pa.Table.from_batches(self._waiting), rows)
        if self._file:
            self._shards.append(self._file.close())
            self._file = None
        return self._shards

    def write_groups(self, table: pa.Table, group_rows: int) -> None:
        """In place of `write`, whose groups depend on how the rows arrive."""
        for start in range(0, table.num_rows, group_rows):
            if self._file is None:
                path = f"{self._prefix}-{len(self._shards):03d}.parquet"
                self._file = _ShardFile(self._root, path, table.schema)
            if self._file.write(table.slice(start, group_rows)) >= self._shard_bytes:
                self._shards.append(self._file.close())
                self._file = None


def empty_shard(root: Location, path: str, schema: pa.Schema) -> Shard:
    return _ShardFile(root, path, schema).close()


class _ShardFile:
    def __init__(self, root: Location, path: str, schema: pa.Schema) -> None:
        self._path, self._rows = path, 0
        self._file = (root / path).create()
        self._sink = _ChecksumSink(self._file)
        # Padded rows load twice as fast from LZ4. Pairs are smaller in snappy, and written sooner.
        compression = "lz4" if any(map(is_list, schema.types)) else "snappy"
        # Dictionaries and statistics double the time to write ids, and save little.
        self._writer = pq.ParquetWriter(
            self._sink,
            schema,
            compression=compression,
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
            write_batch_size=1 << 16,
        )

    def write(self, group: pa.Table) -> int:
        """Add a row group, and give the file's size so far."""
        self._writer.write_table(group, row_group_size=group.num_rows)
        self._rows += group.num_rows
        return int(self._file.tell())

    def abandon(self) -> None:
        for each in (self._writer, self._file):
            with suppress(OSError, ValueError):
                each.close()
        self._writer.is_open = False  # Or it tries again when it is collected.

    def close(self) -> Shard:
        self._sink.tail = tail = io.BytesIO()
        with self._file:
            self._writer.close()
            size = self._file.tell()
        footer = read_footer(pa.BufferReader(tail.getvalue()))
        return Shard(self._path, self._rows, size, format_crc(self._sink.crc), checksum([footer]))


class _ChecksumSink:
    """Checksums a file as it is written, so that it is not read again."""

    closed = False

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file
        self.crc = 0
        self.tail: io.BytesIO | None = None

    def write(self, data: bytes) -> int:
        self.crc = zlib.crc32(data, self.crc)
        if self.tail is not None:
            self.tail.write(data)
        return int(self._file.write(data))


class ShardReader:
    """Reads parts of one shard, from any thread. It holds the footer but no open file.

    The size and the footer are checked against the manifest, and each page against its own CRC.
    """

    def __init__(self, root: Location, shard: Shard, schema: pa.Schema) -> None:
        self._root, self._location, self._shard = root, root / shard.path, shard
        self._schema = nullable(schema)
        with self._open() as file:
            footer = read_footer(file)
            if checksum([footer]) != shard.footer_checksum:
                raise self._error("was altered: its footer does not match the manifest")
            self._metadata = pq.read_metadata(pa.BufferReader(b"PAR1" + footer))
        if self._metadata.num_rows != shard.rows:
            raise self._error(f"has {self._metadata.num_rows:,} rows, but the manifest says {shard.rows:,}")

    def groups(self) -> list[tuple[int, int]]:
        """Each row group's rows, and about how many bytes they take in memory."""
        found = []
        for group in map(self._metadata.row_group, range(self._metadata.num_row_groups)):
            chunks = map(group.column, range(group.num_columns))
            # Spark's dictionaries make ids look smaller than they are once decoded.
            size = sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
            found.append((group.num_rows, size))
        return found

    def read(self, groups: Sequence[int]) -> pa.Table:
        with self._open() as file:
            parquet = self._parquet(file, pre_buffer=not self._location.is_local)
            table = self._conform(parquet.read_row_groups(groups, self._schema.names, use_threads=False))
        self._check_rows(table.num_rows, sum(self._metadata.row_group(group).num_rows for group in groups))
        return table

    def stream(self, rows: int) -> Iterator[pa.Table]:
        """The whole shard, at most `rows` at a time, however large its row groups are."""
        seen = 0
        with self._open() as file:
            parquet = self._parquet(file, pre_buffer=False, buffer_size=1 << 20)
            for batch in parquet.iter_batches(rows, columns=self._schema.names, use_threads=False):
                seen += batch.num_rows
                yield self._conform(pa.Table.from_batches([batch]))
        self._check_rows(seen, self._shard.rows)

    def check_every_byte(self) -> None:
        with self._open() as file:
            if checksum(iter(lambda: file.read(8 << 20), b"")) != self._shard.checksum:
                raise self._error("was altered: its checksum does not match the manifest")

    def _parquet(self, file: pa.NativeFile, **options: int) -> pq.ParquetFile:
        return pq.ParquetFile(
            file,
            metadata=self._metadata,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # Spark's timestamps. Nanoseconds would wrap after 2262.
            **options,
        )

    def _conform(self, table: pa.Table) -> pa.Table:
        return table if table.schema.equals(self._schema) else table.cast(self._schema)

    def _check_rows(self, rows: int, expected: int) -> None:
        # No CRC covers a page's header, which holds its number of values.
        if rows != expected:
            raise self._error(f"was altered: {expected:,} of its rows read as {rows:,}")

    @contextmanager
    def _open(self) -> Iterator[pa.NativeFile]:
        try:
            with self._location.open() as file:
                if (size := file.size()) != self._shard.bytes:
                    state = "is cut off" if size < self._shard.bytes else "was altered"
                    raise self._error(f"{state}: it has {size:,} bytes, not {self._shard.bytes:,}")
                yield file
        except DatasetError:
            raise
        except FileNotFoundError:
            if not self._shard.path.startswith(STAGING):
                check_not_overwritten(self._root, self._shard.path)
            raise self._error("is missing") from None
        except (OSError, ValueError, pa.ArrowException) as error:
            cause = "".join(filter(str.isprintable, " ".join(str(error).split())))
            raise self._error(f"was altered or cannot be read ({cause})") from None

    def _error(self, problem: str) -> DatasetError:
        return DatasetError(f"{self._location} {problem}. Copy or write the dataset again.")


def nullable(schema: pa.Schema) -> pa.Schema:
    """The schema with nulls allowed at every depth: Spark's writer and pyarrow's disagree on that."""
    return pa.schema({field.name: _nullable(field.type) for field in schema})


def _nullable(type_: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(type_):
        return pa.struct({field.name: _nullable(field.type) for field in type_})
    if pa.types.is_large_list(type_):
        return pa.large_list(_nullable(type_.value_type))
    if is_list(type_):
        return pa.list_(_nullable(type_.value_type), getattr(type_, "list_size", -1))
    return type_
