"""Columns as users name them: a struct's field by its dotted name, and numbers as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column
from pyspark.sql.types import DataType, NumericType, StringType, StructField, StructType

from sparkprep.executors.base import Batches
from sparkprep.executors.spark import column
from sparkprep.reading.source import RowSource

FieldPath = tuple[str, ...]


def nested_types(schema: StructType) -> dict[str, DataType]:
    """The fields inside structs, at any depth, by dotted name. A column that has such a name hides the field."""
    return {name: type_ for name, (_, type_) in _nested(schema).items()}


def roots(schema: StructType, names: Iterable[str]) -> list[str]:
    """The columns that are, or hold, these."""
    nested = _nested(schema)
    return [nested[name][0][0] if name in nested else name for name in names]


def picked(source: RowSource, names: Sequence[str]) -> RowSource:
    """`source.select`, in which a dotted name gives a column of that name."""
    found = {name: field for name, field in _nested(source.schema).items() if name in names}
    source.check_readable(roots(source.schema, names))
    source = source.select(roots(source.schema, names))
    if not found:
        return source
    paths = {name: path for name, (path, _) in found.items()}
    source = source.only([path for path in paths.values() if path[0] not in names])
    schema = StructType([*(StructField(name, type_) for name, (_, type_) in found.items()), *source.schema])
    if source.read is None:
        fields = [reduce(Column.getField, path[1:], column(path[0])).alias(n) for n, path in paths.items()]
        return replace(source, origin=source.frame().select(*fields, "*"), schema=schema).select(names)

    def add(batches: Batches) -> Batches:
        for batch in batches:
            arrays = [reduce(_field, path[1:], batch.column(path[0])) for path in paths.values()]
            yield pa.RecordBatch.from_arrays([*arrays, *batch.columns], [*paths, *batch.schema.names])

    return source.then(add, schema).select(names)


def with_numbers_as_text(source: RowSource, names: Sequence[str | None]) -> RowSource:
    """Arrow spells them, so that every format gives one text: 1.0 is "1", and NaN is no text."""
    numbers = [f.name for f in source.schema if f.name in names and isinstance(f.dataType, NumericType)]
    if not numbers:
        return source

    def spell(batches: Batches) -> Batches:
        for batch in batches:
            named = zip(batch.schema.names, batch.columns, strict=True)
            arrays = [_spelled(array) if name in numbers else array for name, array in named]
            yield pa.RecordBatch.from_arrays(arrays, batch.schema.names)

    fields = [StructField(f.name, StringType()) if f.name in numbers else f for f in source.schema]
    return source.then(spell, StructType(fields))


def _spelled(numbers: pa.Array) -> pa.Array:
    text = numbers.cast(pa.string())
    if not pa.types.is_floating(numbers.type):
        return text
    # Arrow would write a long whole number with an exponent.
    is_whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 2.0**53))
    whole = numbers.cast(pa.int64(), safe=False).cast(pa.string())
    return pc.if_else(pc.is_nan(numbers), None, pc.if_else(is_whole, whole, text))


def _field(structs: pa.Array, name: str) -> pa.Array:
    return pc.struct_field(structs, [structs.type.get_field_index(name)])


def _nested(schema: StructType) -> dict[str, tuple[FieldPath, DataType]]:
    taken = set(schema.names)
    return {".".join(path): (path, type_) for path, type_ in _walk(schema) if ".".join(path) not in taken}


def _walk(struct: StructType, above: FieldPath = ()) -> Iterator[tuple[FieldPath, DataType]]:
    for field in struct:
        yield (path := (*above, field.name)), field.dataType
        if isinstance(field.dataType, StructType):
            yield from _walk(field.dataType, path)
