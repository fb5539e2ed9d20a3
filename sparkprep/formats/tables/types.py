"""Arrow has many more types than Spark."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from pyarrow import types

from sparkprep.columnar.ragged import is_list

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
    if isinstance(type_, pa.BaseExtensionType):
        return for_spark(type_.storage_type, own)
    if own and type_ in own:
        return own[type_]
    if types.is_dictionary(type_):
        return for_spark(type_.value_type, own)
    if types.is_timestamp(type_):
        return pa.timestamp("us", type_.tz and "UTC")
    if types.is_map(type_):
        key, item = for_spark(type_.key_type, own), for_spark(type_.item_type, own)
        return None if key is None or item is None else pa.map_(key, item)
    if holds_json(type_):
        return pa.list_(pa.string())
    if is_list(type_):
        item = for_spark(type_.value_type, own)
        return None if item is None else pa.list_(item)
    if types.is_struct(type_):
        fields = [(field.name, for_spark(field.type, own)) for field in type_]
        return None if any(each is None for _, each in fields) else pa.struct(fields)
    name = str(type_).partition("[")[0]
    return type_ if name in _SHARED or types.is_decimal128(type_) else _NEAREST.get(name)


def widest(each: Sequence[pa.DataType]) -> pa.DataType | None:
    """The type that holds the values of all these, if there is one.

    >>> [str(widest([pa.int32(), other])) for other in (pa.null(), pa.float64(), pa.string(), pa.bool_())]
    ['int32', 'double', 'string', 'None']
    """
    if pa.string() in each:
        each = [pa.string() if types.is_integer(one) or types.is_floating(one) else one for one in each]
    try:
        merged = pa.unify_schemas([pa.schema({"x": one}) for one in each], promote_options="permissive")
    except pa.ArrowException:
        return None
    return for_spark(merged.types[0])


def holds_json(type_: pa.DataType) -> bool:
    """Whether these are lists of objects with JSON inside. Spark has no such type, so each object becomes text."""
    return is_list(type_) and types.is_struct(type_.value_type) and "extension<arrow.json>" in str(type_)


def as_json(value: Any, type_: pa.DataType) -> str:
    """A struct has every key that any row has, so those that are null are left out."""
    if value is not None and types.is_struct(type_):
        fields = (field for field in type_ if value[field.name] is not None)
        return "{" + ",".join(f"{json.dumps(f.name)}:{as_json(value[f.name], f.type)}" for f in fields) + "}"
    if value is not None and is_list(type_):
        return "[" + ",".join(as_json(item, type_.value_type) for item in value) + "]"
    if value is not None and str(type_) == "extension<arrow.json>":
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=str)
