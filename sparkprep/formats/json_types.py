"""Arrow types for JSON values, and values made to fit those types without loss."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from sparkprep.errors import shorten

FieldPath = tuple[str, ...]  # The keys that lead to a value inside objects.

MAX_KEYS = 1_000
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?")


class Misfit(Exception):
    """A value that its column cannot hold. The arguments are the ledger's reason and the cause."""


def type_of(values: list[Any]) -> pa.DataType:
    """The type that holds these values. Where objects, lists and scalars mix, the commonest kind wins.

    >>> [str(type_of(values)) for values in ([1, None], [1, 1.5], [1, "a"], [[{"a": True}], []])]
    ['int64', 'double', 'string', 'list<item: struct<a: bool>>']
    """
    objects = [value for value in values if type(value) is dict]
    lists = [value for value in values if type(value) is list]
    scalars = [value for value in values if value is not None and type(value) not in (dict, list)]
    if any(objects) and len(objects) >= max(len(lists), len(scalars)):
        groups = by_key(objects)
        if len(groups) > MAX_KEYS:  # A mapping, not a record. It is a bad row only if its column is wanted.
            return pa.string()
        return pa.struct([(key, type_of(group)) for key, group in groups.items()])
    if len(lists) > len(scalars):
        return pa.list_(type_of([item for items in lists for item in items]))
    kinds = set(map(type, scalars))
    if kinds == {bool}:
        return pa.bool_()
    if kinds and kinds <= {int, float}:
        largest = max((abs(value) for value in scalars if type(value) is int), default=0)
        if largest < (2**53 if float in kinds else 2**63):
            return pa.float64() if float in kinds else pa.int64()
    return pa.string()


def widened(type_: pa.DataType, value: Any) -> pa.DataType | None:
    """A type that holds this value too, if there is one.

    >>> spelled(pa.field("a b", widened(type_of([[{"n": 1}]]), [{"n": 1.5, "by": "me"}])))
    '`a b` array<struct<n double, by string>>'
    """
    if value is None:
        return type_
    if pa.types.is_struct(type_) and type(value) is dict:
        members = {field.name: widened(field.type, value.get(field.name)) for field in type_}
        members |= {key: type_of([each]) for key, each in value.items() if key not in members}
        return None if any(each is None for each in members.values()) else pa.struct(members)
    if pa.types.is_list(type_) and type(value) is list:
        item = type_.value_type
        for each in value:
            if (item := widened(item, each)) is None:
                return None
        return pa.list_(item)
    if pa.types.is_nested(type_) or type(value) in (dict, list):
        return None
    kinds = {type_, type_of([value])}
    return type_ if len(kinds) == 1 else pa.float64() if kinds == {pa.int64(), pa.float64()} else pa.string()


def spelled(field: pa.Field) -> str:
    """A name and its type, as the option 'schema' takes them."""
    name = (
        field.name
        if re.fullmatch(r"[A-Za-z_]\w*", field.name, re.ASCII)
        else f"`{field.name.replace('`', '``')}`"
    )
    return f"{name} {_spelled_type(field.type)}"


def _spelled_type(type_: pa.DataType) -> str:
    if pa.types.is_struct(type_):
        return f"struct<{', '.join(map(spelled, type_))}>"
    if pa.types.is_list(type_):
        return f"array<{_spelled_type(type_.value_type)}>"
    return {"int64": "bigint", "bool": "boolean"}.get(str(type_), str(type_))


def by_key(objects: list[dict[str, Any]]) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = {}
    for each in objects:
        for key, value in each.items():
            groups.setdefault(key, []).append(value)
    # A key with half a surrogate pair cannot name a column.
    return {key: group for key, group in groups.items() if key.encode(errors="ignore").decode() == key}


def as_text(value: Any) -> str | None:
    """Any value as a string. The numbers 1 and 1.0 are one number, so they get one spelling."""
    if value is None:
        return None
    if type(value) is float and value.is_integer():
        value = int(value)
    text = value if type(value) is str else json.dumps(value, ensure_ascii=False)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Misfit("invalid_utf8", "holds half of a surrogate pair, which is not text") from None
    return text


def fitter(
    type_: pa.DataType, verbatim: bool = False, only: Sequence[FieldPath] = ()
) -> Callable[[Any], Any]:
    """A function that gives a value in this type, or raises `Misfit`. `verbatim` strings take any JSON.

    If `only` some fields of an object are wanted, the others are null, whatever they hold.

    >>> [fitter(pa.int64())(value) for value in (1, 1.0, "1", None)]
    [1, 1, 1, None]
    """
    if verbatim and type_ == pa.string():
        return as_text
    members = _member_fitters(type_, only) if pa.types.is_struct(type_) else None
    item = fitter(type_.value_type, verbatim) if pa.types.is_list(type_) else None
    is_text, is_whole, is_real = type_ == pa.string(), type_ == pa.int64(), type_ == pa.float64()

    def fit(value: Any) -> Any:
        kind = type(value)
        if value is None or (kind is bool and type_ == pa.bool_()):
            return value
        if is_text and (kind not in (dict, list) or not value):
            return as_text(value) if kind not in (dict, list) else None
        if item and kind is list:
            return [item(each) for each in value]
        if members is not None and kind is dict:
            for key in () if only else value.keys() - members.keys():
                if value[key] is not None:
                    raise Misfit(
                        "unknown_key", f"holds the key {shorten(key)}, which the first rows do not have"
                    )
            return {key: member(value.get(key)) for key, member in members.items()}
        number = json.loads(value) if kind is str and _NUMBER.fullmatch(value.strip(" ")) else value
        if type(number) in (int, float):
            if is_whole and abs(number) < 2**63 and number == int(number):
                return int(number)
            if is_real and (type(number) is float or abs(number) < 2**1023):
                return float(number)
        shown = shorten(json.dumps(value))[1:-1]
        raise Misfit("wrong_type", f"holds {shown} where the first rows hold {type_}")

    return fit


def _member_fitters(struct: pa.StructType, only: Sequence[FieldPath]) -> dict[str, Callable[[Any], Any]]:
    members = {}
    for field in struct:
        inside = [path[1:] for path in only if path[0] == field.name]
        if inside or not only:
            members[field.name] = fitter(field.type, only=inside if all(inside) else ())
    return members
