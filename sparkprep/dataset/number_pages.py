"""Write Parquet whose columns are numbers or lists of numbers.

Parquet stores two small "levels" beside each value, which say where lists start and what is null. Arrow's writer
works them out value by value, and that takes longer than compressing the ids. Without nulls they are one run and
a few set bits, which is all that this writer does differently. The structures are those of `parquet.thrift`.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sparkprep import __version__
from sparkprep.columnar.ragged import Ints, Ragged, offsets_of, to_numpy, whole

_TYPES = {pa.int32(): 1, pa.int64(): 2, pa.float32(): 4, pa.float64(): 5}
_CODECS = {"snappy": (1, "snappy"), "lz4": (7, "lz4_raw")}
_PLAIN, _RLE, _OPTIONAL, _REPEATED, _LIST_TYPE = 0, 3, 1, 2, 3
_I32, _I64, _TEXT, _LIST, _STRUCT = 5, 6, 8, 9, 12  # Thrift's types, in its compact protocol.


def holds_only_numbers(schema: pa.Schema) -> bool:
    return len(schema) > 0 and all(_item(type_) in _TYPES for type_ in schema.types)


class NumberWriter:
    """As much of `pyarrow.parquet.ParquetWriter` as a shard needs. Each column of a row group is one page."""

    def __init__(self, sink: Any, schema: pa.Schema, compression: str) -> None:
        self._sink, self._schema, self._rows = sink, schema, 0
        self._codec_id, codec = _CODECS[compression]
        self._codec, self._groups = pa.Codec(codec), list[bytes]()
        self._at = sink.write(b"PAR1")

    def write_table(self, table: pa.Table, row_group_size: int) -> None:
        chunks = [self._column(field, whole(table[place])) for place, field in enumerate(self._schema)]
        listed, size = _list(_STRUCT, [chunk for chunk, _ in chunks]), sum(size for _, size in chunks)
        self._groups.append(_struct((1, _LIST, listed), (2, _I64, size), (3, _I64, table.num_rows)))
        self._rows += table.num_rows

    def close(self) -> None:
        nodes = [_struct((4, _TEXT, "schema"), (5, _I32, len(self._schema)))]
        for field in self._schema:
            *groups, leaf = _path(field)
            if groups:
                nodes.append(
                    _struct((3, _I32, _OPTIONAL), (4, _TEXT, groups[0]), (5, _I32, 1), (6, _I32, _LIST_TYPE))
                )
                nodes.append(_struct((3, _I32, _REPEATED), (4, _TEXT, groups[1]), (5, _I32, 1)))
            nodes.append(
                _struct((1, _I32, _TYPES[_item(field.type)]), (3, _I32, _OPTIONAL), (4, _TEXT, leaf))
            )
        footer = _struct(
            (1, _I32, 1),
            (2, _LIST, _list(_STRUCT, nodes)),
            (3, _I64, self._rows),
            (4, _LIST, _list(_STRUCT, self._groups)),
            (6, _TEXT, f"sparkprep version {__version__} (build 0)"),
        )
        self._sink.write(footer + len(footer).to_bytes(4, "little") + b"PAR1")

    def _column(self, field: pa.Field, array: pa.Array) -> tuple[bytes, int]:
        """Write its page. Gives its ColumnChunk, and its size before compression."""
        count, levels, values = _with_levels(array)
        plain = b"".join([levels, to_numpy(values).data])
        page = self._codec.compress(plain, asbytes=True)
        layout = _struct((1, _I32, count), (2, _I32, _PLAIN), (3, _I32, _RLE), (4, _I32, _RLE))
        crc = (zlib.crc32(page) + 2**31) % 2**32 - 2**31
        header = _struct(
            (1, _I32, 0), (2, _I32, len(plain)), (3, _I32, len(page)), (4, _I32, crc), (5, _STRUCT, layout)
        )
        metadata = _struct(
            (1, _I32, _TYPES[_item(field.type)]),
            (2, _LIST, _list(_I32, [_PLAIN, _RLE])),
            (3, _LIST, _list(_TEXT, _path(field))),
            (4, _I32, self._codec_id),
            (5, _I64, count),
            (6, _I64, len(header) + len(plain)),
            (7, _I64, len(header) + len(page)),
            (9, _I64, self._at),
        )
        self._at += self._sink.write(header + page)
        return _struct((2, _I64, 0), (3, _STRUCT, metadata)), len(header) + len(plain)


def _item(type_: pa.DataType) -> pa.DataType:
    return type_.value_type if pa.types.is_list(type_) else type_


def _path(field: pa.Field) -> list[str]:
    return [field.name, "list", "element"] if pa.types.is_list(field.type) else [field.name]


def _with_levels(array: pa.Array) -> tuple[int, bytes, pa.Array]:
    """The number of levels, those levels encoded, and the values that are not null."""
    if not pa.types.is_list(array.type):
        defined = _packed(to_numpy(array.is_valid()), 1) if array.null_count else _run(1, len(array))
        return len(array), defined, array.drop_null() if array.null_count else array
    rows = Ragged.of(array)
    empty, values = rows.lengths == 0, rows.values
    starts = offsets_of(rows.lengths + empty)  # An empty or null list takes one level.
    count = int(starts[-1])
    repeated = np.ones(count, bool)
    repeated[starts[:-1]] = False
    if count == len(values) and not values.null_count:
        return count, _packed(repeated, 1) + _run(3, count), values
    # 0 is a null list, 1 an empty one, 2 a null in a list, and 3 a value.
    depths = np.insert(
        2 + to_numpy(values.is_valid()), rows.offsets[:-1][empty], to_numpy(array.is_valid())[empty]
    )
    return count, _packed(repeated, 1) + _packed(depths, 2), values.drop_null()


def _run(level: int, count: int) -> bytes:
    return _sized(_varint(count << 1) + bytes([level]))


def _packed(levels: Ints, width: int) -> bytes:
    groups = -(-len(levels) // 8)
    bits = levels if width == 1 else np.column_stack([levels & 1, levels >> 1]).reshape(-1)
    return _sized(
        _varint(groups << 1 | 1) + np.packbits(bits, bitorder="little").tobytes().ljust(groups * width, b"\0")
    )


def _sized(data: bytes) -> bytes:
    return len(data).to_bytes(4, "little") + data


def _struct(*fields: tuple[int, int, Any]) -> bytes:
    """Each field is its number, its type and its value. Lists and structs come encoded."""
    parts, before = [], 0
    for number, kind, value in fields:
        parts += [bytes([number - before << 4 | kind]), _value(kind, value)]
        before = number
    return b"".join([*parts, b"\0"])


def _list(kind: int, values: Sequence[Any]) -> bytes:
    head = (
        bytes([len(values) << 4 | kind]) if len(values) < 15 else bytes([0xF0 | kind]) + _varint(len(values))
    )
    return head + b"".join(_value(kind, value) for value in values)


def _value(kind: int, value: Any) -> bytes:
    if kind == _TEXT:
        return _varint(len(text := value.encode())) + text
    return _varint(value << 1 ^ value >> 63) if kind in (_I32, _I64) else bytes(value)


def _varint(number: int) -> bytes:
    found = bytearray()
    while number > 0x7F:
        found.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*found, number])
