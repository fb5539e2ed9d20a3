"""Arrow IPC files and streams, and Parquet. A row's offset is its index."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkprep.columnar.ragged import is_list
from sparkprep.errors import InputError, shorten
from sparkprep.formats.files.column_names import distinct, listed
from sparkprep.formats.files.parsing import Parsed, ParsedRows
from sparkprep.formats.files.text_file import BLOCK_BYTES, TextFile, identify

Numbered = Iterator[tuple[int, pa.RecordBatch]]  # Batches, each with the index of its first row.

_END_OF_STREAM = b"\xff" * 4 + bytes(4)


class TableFile(TextFile):
    def is_seekable(self) -> bool:
        return True

    def place(self, offset: int) -> str:
        return f"{self}, row {offset + 1}"


class _Columns(NamedTuple):
    """Those of one file."""

    types: tuple[tuple[str, pa.DataType | None], ...]  # Spark's, where it has one.
    classes: frozenset[str]  # Those that `datasets` calls a ClassLabel, in which -1 is no label.
    has_json: bool


@dataclass(frozen=True)
class Tables:
    """The columns of all the files, matched by name. Each has a type that holds every file's values."""

    schema: pa.Schema
    stored: dict[str, str]  # Each column's name in the files.
    parquet: bool
    unreadable: dict[str, str]  # The error for each column that cannot be read.
    classes: frozenset[str]
    in_all: frozenset[str]  # The stored names that no file lacks.
    is_plain: bool  # Whether Spark's reader gives the same rows.

    @classmethod
    def of(cls, files: Sequence[TextFile], parquet: bool = False) -> Tables:
        kinds: dict[_Columns, TextFile] = {}
        with ThreadPoolExecutor(16) as pool:
            for file, columns in zip(files, pool.map(lambda f: _columns(f, parquet), files), strict=True):
                kinds.setdefault(columns, file)
        types = {str(file): dict(columns.types) for columns, file in kinds.items()}
        keys = list(dict.fromkeys(key for own in types.values() for key in own))
        stored = dict(zip(distinct(keys), keys, strict=True))
        fields, unreadable = [], {}
        for name, key in stored.items():
            try:
                fields.append((name, _shared_type(key, types)))
            except InputError as error:
                fields.append((name, pa.string()))
                unreadable[name] = str(error)
        classes = frozenset(key for columns in kinds for key in columns.classes)
        in_all = frozenset(keys).intersection(*types.values())
        is_plain = len(kinds) == 1 and not (unreadable or classes or next(iter(kinds)).has_json)
        for name in (name for name, type_ in fields if holds_variant(type_)):
            unreadable[name] = (
                f"The column {shorten(name)} holds VARIANT, which only Spark 4 reads. Pass --format spark:parquet, "
                "or leave the column out."
            )
        return cls(pa.schema(fields), stored, parquet, unreadable, classes, in_all, is_plain)

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
        with opened(file, self.parquet) as source:
            wanted = [self.stored[name] for name in names]
            batches = (
                row_groups(source, start, stop, wanted) if self.parquet else _batches(source, start, stop)
            )
            for first, batch in batches:
                for key in set(wanted) - set(batch.schema.names):
                    if key in self.in_all:  # Of files that Spark fetches, only the first was seen.
                        raise InputError(f"{file} has no column {shorten(key)}, unlike the first file.")
                    batch = pa.record_batch(
                        [*batch.columns, pa.nulls(len(batch))], [*batch.schema.names, key]
                    )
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
        if self.stored[name] in self.classes and pa.types.is_signed_integer(array.type):
            array = pc.if_else(pc.equal(array, -1), None, array)
        if holds_json(array.type):
            item = array.type.value_type
            array = pa.array([row and [as_json(each, item) for each in row] for row in array.to_pylist()])
        try:
            return pa.concat_arrays([array]).cast(type_)  # The copy lets go of the rest of the batch.
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
            if name in self.unreadable:  # Nothing uses it, but Spark cannot prune what Python parses.
                return pa.nulls(len(array), type_)
            raise InputError(
                f"{file}: the column {shorten(name)} holds {array.type}, and not all of it fits {type_}. "
                "Leave that column out, or save it in that type or as text."
            ) from None


def _columns(file: TextFile, parquet: bool) -> _Columns:
    with opened(file, parquet) as source:
        schema, own = _parquet_types(source) if parquet else (_reader(source).schema, {})
    own[pa.null()] = pa.null()  # Another file may give it a type.
    classes: frozenset[str] = frozenset()
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"].items()
        classes = frozenset(n for n, f in features if isinstance(f, dict) and f.get("_type") == "ClassLabel")
    types = tuple((field.name, for_spark(field.type, own)) for field in schema)
    return _Columns(types, classes, any(map(holds_json, schema.types)))


def _shared_type(name: str, types: dict[str, dict[str, pa.DataType | None]]) -> pa.DataType:
    """A file may lack the column, unless it has another in its place."""
    having = {file: own[name] for file, own in types.items() if name in own}
    first, beside = next(iter(having)), {other for file in having for other in types[file]}
    for file, own in types.items():
        if instead := [other for other in own if other not in beside and not other.startswith("__index_")]:
            raise InputError(
                f"{file} has no column {shorten(name)}, which {first} has, but has {listed(instead, 3)}. "
                "Give the column one name in all the files, or read only columns that they share."
            )
    shared: pa.DataType | None = None if None in having.values() else widest(list(having.values()))
    if shared is None:
        each = {type_ or "a type that Spark lacks": file for file, type_ in having.items()}
        held = " and ".join(f"{type_} in {file}" for type_, file in each.items())
        raise InputError(f"The column {shorten(name)} holds {held}. Save it as text, or leave it out.")
    return shared


@contextmanager
def opened(file: TextFile, parquet: bool) -> Iterator[pa.NativeFile]:
    kind, mark = ("Parquet", b"PAR1") if parquet else ("Arrow", (b"ARROW1", b"\xff" * 4))
    if file.compression and not file.stored_head().startswith(mark):
        raise InputError(f"{file} is a table compressed as a whole. Decompress it.")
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
    head = source.read(6)
    if head == b"ARROW1":
        return pa.ipc.open_file(source)
    # Before Arrow 0.15, neither a message nor the marker began with four bytes of ones.
    marker = _END_OF_STREAM if head.startswith(_END_OF_STREAM[:4]) else _END_OF_STREAM[4:]
    source.seek(max(0, source.size() - len(marker)))
    if source.read() != marker:
        raise OSError("it has no end-of-stream marker, which a writer adds when it is closed")
    source.seek(0)
    return pa.ipc.open_stream(source)


def _batches(source: pa.NativeFile, start: int, stop: int | None) -> Numbered:
    """Numbering rows takes passing over the earlier batches, which is cheap only in a mapped file."""
    share = range(start, source.size() + 1 if stop is None else stop)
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


def row_groups(source: pa.NativeFile, start: int, stop: int | None, names: list[str]) -> Numbered:
    """Those of a range of bytes, as if all were of one size. Small ones share a batch."""
    # Without a buffer it would read each column of a row group whole.
    table = pq.ParquetFile(
        source, buffer_size=BLOCK_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )
    count, size, footer = table.num_row_groups, source.size(), table.metadata
    own = range(-(-start * count // size), count if stop is None else -(-stop * count // size))
    first = sum(footer.row_group(index).num_rows for index in range(own.start))

    # Inside a list or a struct, Arrow cannot join the dictionaries of two row groups.
    apart = any("dictionary<" in str(type_)[1:] for type_ in table.schema_arrow.types)

    def batching(index: int) -> tuple[int, int]:
        group = footer.row_group(index)
        fitting = 1 + 4 * BLOCK_BYTES * group.num_rows // max(1, group.total_byte_size)
        return min(4096, 1 << fitting.bit_length() - 1), index if apart else 0

    for (rows, _), alike in groupby(own, batching):
        for batch in table.iter_batches(rows, list(alike), names, use_threads=False):
            yield first, batch
            first += batch.num_rows


# Arrow has many more types than Spark

_NEAREST = {
    **dict.fromkeys(["null", "large_string", "string_view", "time32", "time64"], pa.string()),
    **dict.fromkeys(["large_binary", "binary_view", "fixed_size_binary"], pa.binary()),
    **dict.fromkeys(["uint8", "uint16", "uint32", "uint64"], pa.int64()),
    "halffloat": pa.float32(),
    "date64": pa.date32(),
    "duration": pa.duration("us"),
}
_SHARED = {"bool", "int8", "int16", "int32", "int64", "float", "double", "string", "binary", "date32"}


def for_spark(type_: pa.DataType, own: Mapping[pa.DataType, pa.DataType] | None = None) -> pa.DataType | None:
    """The nearest type that Spark has, if there is one. `own` has a format's exceptions.

    >>> [str(for_spark(each)) for each in (pa.timestamp("ns"), pa.large_list(pa.uint8()))]
    ['timestamp[us]', 'list<item: int64>']
    """
    if own and type_ in own:
        return own[type_]
    if isinstance(type_, pa.BaseExtensionType):
        return for_spark(type_.storage_type, own)
    if pa.types.is_dictionary(type_):
        return for_spark(type_.value_type, own)
    if pa.types.is_timestamp(type_):
        return pa.timestamp("us", type_.tz and "UTC")
    if pa.types.is_map(type_):
        key, item = for_spark(type_.key_type, own), for_spark(type_.item_type, own)
        return None if key is None or item is None else pa.map_(key, item)
    if holds_json(type_):
        return pa.list_(pa.string())
    if is_list(type_):
        item = for_spark(type_.value_type, own)
        return None if item is None else pa.list_(item)
    if pa.types.is_struct(type_):
        fields = [(field.name, for_spark(field.type, own)) for field in type_]
        return None if any(each is None for _, each in fields) else pa.struct(fields)
    name = str(type_).partition("[")[0]
    return type_ if name in _SHARED or pa.types.is_decimal128(type_) else _NEAREST.get(name)


def widest(each: Sequence[pa.DataType]) -> pa.DataType | None:
    """The type that holds the values of all these, if there is one.

    >>> [str(widest([pa.int32(), other])) for other in (pa.null(), pa.float64(), pa.string(), pa.bool_())]
    ['int32', 'double', 'string', 'None']
    """
    if pa.string() in each:
        each = [pa.string() if pa.types.is_integer(one) or pa.types.is_floating(one) else one for one in each]
    try:
        merged = pa.unify_schemas([pa.schema({"x": one}) for one in each], promote_options="permissive")
    except pa.ArrowException:
        return None
    return for_spark(merged.types[0])


def holds_variant(type_: pa.DataType) -> bool:
    """To Arrow, a VARIANT is a struct of bytes."""
    return bool(
        re.search("<metadata: binary, value: binary|<value: binary, metadata: binary", str(for_spark(type_)))
    )


def holds_json(type_: pa.DataType) -> bool:
    """Whether these are lists of objects with JSON inside. Spark has no such type, so each object becomes text."""
    return is_list(type_) and pa.types.is_struct(type_.value_type) and "extension<arrow.json>" in str(type_)


def as_json(value: Any, type_: pa.DataType) -> str:
    """A struct has every key that any row has, so those that are null are left out."""
    if value is not None and pa.types.is_struct(type_):
        fields = (field for field in type_ if value[field.name] is not None)
        return "{" + ",".join(f"{json.dumps(f.name)}:{as_json(value[f.name], f.type)}" for f in fields) + "}"
    if value is not None and is_list(type_):
        return "[" + ",".join(as_json(item, type_.value_type) for item in value) + "]"
    if value is not None and str(type_) == "extension<arrow.json>":
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=str)
