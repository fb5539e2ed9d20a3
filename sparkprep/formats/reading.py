"""Turn a parser's rows into batches of about 1 MB, with columns for each row's file, offset and fault."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import bitmap, from_numpy, offsets_of, strings_from
from sparkprep.errors import InputError
from sparkprep.formats.files.column_names import FILE, OFFSET, SKIPPED
from sparkprep.formats.files.parsing import Fault, ParsedRows, Parser
from sparkprep.formats.files.selection import partition_values
from sparkprep.formats.files.text_file import BLOCK_BYTES, TextFile
from sparkprep.formats.json_types import pruned
from sparkprep.formats.jsonl import JsonLines

OWN_FIELDS = [pa.field(FILE, pa.string()), pa.field(OFFSET, pa.int64()), pa.field(SKIPPED, pa.string())]


@dataclass(frozen=True)
class FileReading:
    """A parser, and which columns are wanted of it. Those that it lacks come from the file's folders."""

    parser: Parser
    names: Sequence[str]
    skip: bool = False
    types: Mapping[str, pa.DataType] = field(default_factory=dict)  # Of those columns, where it is not text.

    @property
    def schema(self) -> pa.Schema:
        parsed = {each.name: each for each in self.parser.schema}
        fields = [parsed.get(name, (name, self.types.get(name, pa.string()))) for name in self.names]
        return pa.schema([*fields, *OWN_FIELDS])

    def select(self, names: Sequence[str]) -> FileReading:
        return replace(self, names=list(names))

    def only(self, fields: Sequence[tuple[str, ...]]) -> FileReading:
        """For columns of which just these nested fields are wanted. Nothing in their other fields can fail."""
        if not isinstance(self.parser, JsonLines):
            return self
        whole = [(name,) for name in self.names if name not in {path[0] for path in fields}]
        schema = pa.schema(pruned(pa.struct(self.parser.schema), [*fields, *whole]))
        return replace(self, parser=replace(self.parser, schema=schema))

    def batches(self, ranges: Iterable[tuple[TextFile, int, int | None]]) -> Iterator[pa.RecordBatch]:
        schema = self.schema
        return joined(batch for each in ranges for batch in self._read(*each, schema))

    def _read(
        self, file: TextFile, start: int, stop: int | None, schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        file.check_unchanged()
        if (start or stop is not None) and not file.compression and not file.is_seekable():
            # Only now is its encoding known. The first range takes the whole file.
            if start:
                return
            stop = None
        known = set(self.parser.schema.names)
        parsed = [name for name in self.names if name in known]
        from_path = {"label": file.name.split("/")[0].strip()} | partition_values(file.name)
        for rows in self.parser.parse(file.in_memory(), start, stop, parsed):
            for name in self.names:
                if name not in known:
                    rows.columns[name] = repeated(from_path.get(name), len(rows.offsets))
                    if name in self.types:
                        rows.columns[name] = rows.columns[name].cast(self.types[name])
            if rows.faults and not self.skip:
                row, fault = min(rows.faults.items())
                file.check_unchanged()
                blamed, offset = fault.at or (file, int(rows.offsets[row]))
                raise InputError(fault.message(blamed.place(offset)))
            yield _batch(file, rows, schema)
        file.check_unchanged()


def repeated(text: str | None, count: int) -> pa.Array:
    if text is None:
        return pa.nulls(count, pa.string())
    data = text.encode(errors="replace")
    return strings_from(np.frombuffer(data * count, np.uint8), np.arange(count + 1) * len(data))


def reasons(faults: dict[int, Fault], count: int) -> pa.Array:
    if not faults:
        return pa.nulls(count, pa.string())
    rows = sorted(faults)
    lengths = np.zeros(count, np.int64)
    lengths[rows] = [len(faults[row].reason) for row in rows]
    data = "".join(faults[row].reason for row in rows).encode()
    return strings_from(np.frombuffer(data, np.uint8), offsets_of(lengths), lengths > 0)


def without(columns: list[pa.Array], faults: dict[int, Fault]) -> list[pa.Array]:
    """The columns with nulls in the bad rows."""
    if not faults or not columns:
        return columns
    good = np.ones(len(columns[0]), bool)
    good[list(faults)] = False
    order = pa.Array.from_buffers(pa.int64(), len(good), [bitmap(good), pa.py_buffer(np.arange(len(good)))])
    return [column.take(order) for column in columns]


def _batch(file: TextFile, rows: ParsedRows, schema: pa.Schema) -> pa.RecordBatch:
    count = len(rows.offsets)
    columns = without([rows.columns[name] for name in schema.names[: -len(OWN_FIELDS)]], rows.faults)
    own = [repeated(file.name, count), from_numpy(rows.offsets.astype(np.int64)), reasons(rows.faults, count)]
    return pa.RecordBatch.from_arrays([*columns, *own], schema=schema)


def joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Small files share a batch, since every later step has a cost per batch."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        weight = batch.get_total_buffer_size()
        if held and (size + weight > BLOCK_BYTES or len(held) >= 1000):
            yield from pa.Table.from_batches(held).combine_chunks().to_batches()
            held, size = [], 0
        if weight > BLOCK_BYTES // 2 and not held and batch.num_rows:
            yield batch
        elif batch.num_rows:
            held.append(batch)
            size += weight
    if held:
        yield from pa.Table.from_batches(held).combine_chunks().to_batches()
