"""The rows of a table's Parquet files, under the table's present columns and without the deleted ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, is_list
from sparkprep.errors import InputError
from sparkprep.formats.files.column_names import distinct
from sparkprep.formats.files.parsing import Parsed, ParsedRows
from sparkprep.formats.tables import TableFile, for_spark, opened, row_groups

_ID, _STORED_NAME = b"PARQUET:field_id", b"delta.columnMapping.physicalName"


@dataclass(frozen=True)
class LakeFile(TableFile):
    values: Mapping[Any, Any] = field(default_factory=dict)  # Of partition columns, by their `identity`.
    deleted: Ints | None = field(default=None, compare=False)  # The indices of rows.

    def check_unchanged(self) -> None:
        if not self.location.exists():
            raise InputError(f"{self} is gone, so its version of the table is too. Was the table vacuumed?")


def identity(column: pa.Field) -> bytes:
    """What stays the same when a column is renamed."""
    marks = column.metadata or {}
    return bytes(marks.get(_STORED_NAME) or marks.get(_ID) or column.name.encode())


class LakeRows:
    """A parser. `columns` are the table's, with the marks that its library gives them."""

    def __init__(self, columns: pa.Schema) -> None:
        self._columns = dict(zip(distinct(columns.names), columns, strict=True))
        self.schema = pa.schema({name: _type(column.type) for name, column in self._columns.items()})

    def parse(self, file: Any, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
        deleted = np.sort(file.deleted) if file.deleted is not None else np.zeros(0, np.int64)
        with opened(file, parquet=True) as source:
            own = list(pq.ParquetFile(source).schema_arrow)
            stored = {name: _stored(self._columns[name], own) for name in names}
            for first, batch in row_groups(source, start, stop, [*filter(None, stored.values())]):
                rows = first + np.arange(len(batch))
                if len(gone := deleted[slice(*np.searchsorted(deleted, [first, first + len(batch)]))]):
                    rows = np.delete(rows, gone - first)
                    batch = batch.take(from_numpy(rows - first))
                arrays = {}
                for name, key in stored.items():
                    column = self._columns[name]
                    if key:
                        arrays[name] = _conformed(batch[key], column.type)
                    else:
                        value = pa.array([file.values.get(identity(column))], column.type)
                        arrays[name] = _conformed(value, column.type).take(np.zeros(len(rows), np.int32))
                yield ParsedRows(arrays, rows)


def _type(type_: pa.DataType) -> Any:
    return for_spark(type_, {pa.uuid(): pa.string()})


def _stored(column: pa.Field, fields: Sequence[pa.Field]) -> str | None:
    """The name of a column in a file, if it has one. A file that was written outside the table has no ids."""
    marks, by_id = column.metadata or {}, {(each.metadata or {}).get(_ID): each.name for each in fields}
    if _ID in marks and any(by_id):
        return by_id.get(marks[_ID])
    name = marks.get(_STORED_NAME, column.name.encode()).decode()
    alike = [each.name for each in fields if each.name.casefold() == name.casefold()]
    return alike[0] if alike else by_id.get(marks.get(b"delta.columnMapping.id", b""))


def _conformed(array: pa.Array, type_: pa.DataType) -> pa.Array:
    """Fields inside structs, too, may have been added, dropped or renamed since the file was written."""
    wanted = _type(type_)
    if pa.types.is_struct(type_):
        fields = []
        for each in type_:
            key = _stored(each, list(array.type))
            fields.append(
                _conformed(array.field(key), each.type) if key else pa.nulls(len(array), _type(each.type))
            )
        return pa.StructArray.from_arrays(fields, fields=list(wanted), mask=array.is_null())
    if is_list(type_):
        lists = Ragged.of(array)
        array = lists.with_values(_conformed(lists.values, type_.value_type)).to_arrow()
    elif pa.types.is_map(type_):
        entries = array.view(pa.list_(array.type.field(0)))
        pair = [type_.key_field.with_name("key"), type_.item_field.with_name("value")]
        entries = _conformed(entries, pa.list_(pa.struct(pair)))
        array = pa.MapArray.from_arrays(entries.offsets, *entries.values.flatten(), mask=array.is_null())
    elif type_ == pa.uuid():
        data = array.cast(pa.binary(16)).fill_null(bytes(16))
        digits = data.buffers()[1].hex().lower()[32 * data.offset :][: 32 * len(data)]
        text = np.insert(np.frombuffer(digits, np.uint8).reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1)
        array = pa.array(text.view("S36").ravel(), mask=np.asarray(array.is_null()))
    return array.cast(wanted)
