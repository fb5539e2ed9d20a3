"""Arrow types for JSON values, and values made to fit those types without loss."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.errors import shorten

FieldPath = tuple[str, ...]  # The keys that lead to a value inside objects.

MAX_KEYS = 1_000
_EXACT = 2**53  # From here on, a double cannot hold every integer.
_KINDS = {pa.string(): "str", pa.bool_(): "bool", pa.int64(): "int", pa.float64(): "float"}
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?")


class Misfit(Exception):
    """A value that its column cannot hold. The arguments are the ledger's reason and the cause."""


class JsonShape:
    """How often each kind of value stands at one place in the rows. The shapes of any parts add up to the whole's.

    >>> [str(JsonShape().add(values).type()) for values in ([1, None], [1, 1.5], [1, "a"], [[{"a": True}], []])]
    ['int64', 'double', 'string', 'list<item: struct<a: bool>>']
    """

    def __init__(self) -> None:
        self.kinds: Counter[str] = Counter()
        # By key. None is a list's items.
        self.inside: defaultdict[str | None, JsonShape] = defaultdict(JsonShape)

    @property
    def keys(self) -> list[str]:
        # A key with half a surrogate pair cannot name a column.
        return [key for key in self.inside if key is not None and key.encode(errors="ignore").decode() == key]

    def add(self, values: list[Any]) -> JsonShape:
        groups: defaultdict[str | None, list[Any]] = defaultdict(list)
        self.kinds.update(type(value).__name__ for value in values if value is not None)
        for value in values:
            if type(value) is dict:
                for key, member in value.items():
                    groups[key].append(member)
            elif type(value) is list:
                groups[None] += value
            elif type(value) is int and abs(value) >= _EXACT:
                self.kinds["long" if abs(value) < 2**63 else "str"] += 1
        for name, group in groups.items():
            self._at(name).add(group)
        return self

    def add_array(self, values: pa.Array) -> JsonShape:
        """As `add`. Raises OverflowError for numbers that Arrow may have rounded."""
        kind = _KINDS.get(values.type, "list" if pa.types.is_list(values.type) else "dict")
        if values.null_count == len(values):
            return self
        self.kinds[kind] += len(values) - values.null_count
        if kind == "list":
            self._at(None).add_array(values.flatten())
        elif kind == "dict":
            for field, member in zip(values.type, values.flatten(), strict=True):
                self._at(field.name).add_array(member)
        elif kind in ("int", "float") and (largest := pc.max(pc.abs(values)).as_py()) >= _EXACT:
            if kind == "float":
                raise OverflowError(largest)
            self.kinds["long"] += 1
        return self

    def merge(self, other: JsonShape) -> JsonShape:
        self.kinds += other.kinds
        for key, shape in other.inside.items():
            self._at(key).merge(shape)
        return self

    def type(self, keyless: pa.DataType = pa.string()) -> pa.DataType:  # noqa: B008
        """The type that holds the values. Where objects, lists and scalars mix, the commonest kind wins."""
        objects, lists = self.kinds["dict"], self.kinds["list"]
        scalars = sum(self.kinds[kind] for kind in _KINDS.values())
        if objects and objects >= max(lists, scalars) and (self.keys or not lists + scalars):
            if len(self.inside) > MAX_KEYS:  # A mapping, not a record. It is a bad row only if it is wanted.
                return pa.string()
            members = [(key, self.inside[key].type(keyless)) for key in self.keys]
            return pa.struct(members) if members else keyless
        if lists > scalars:
            return pa.list_(self.inside[None].type(keyless))
        kinds = self.kinds.keys() - {"dict", "list"}
        if kinds == {"bool"}:
            return pa.bool_()
        if kinds and kinds <= {"int", "long"}:
            return pa.int64()
        return pa.float64() if kinds and kinds <= {"int", "float"} else pa.string()

    def _at(self, key: str | None) -> JsonShape:
        is_full = len(self.inside) > MAX_KEYS and key is not None
        return JsonShape() if is_full else self.inside[key]


def pruned(type_: pa.DataType, paths: Sequence[FieldPath]) -> pa.DataType:
    """A struct with only the fields that these paths lead to. With no paths, it is whole."""
    if not paths or not all(paths):
        return type_
    inside = {field: [path[1:] for path in paths if path[0] == field.name] for field in type_}
    return pa.struct([(field.name, pruned(field.type, own)) for field, own in inside.items() if own])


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


def fitter(type_: pa.DataType, verbatim: bool = False) -> Callable[[Any], Any]:
    """A function that gives a value in this type, or raises `Misfit`. `verbatim` strings take any JSON.

    >>> [fitter(pa.int64())(value) for value in (1, 1.0, "1", None)]
    [1, 1, 1, None]
    """
    if verbatim and type_ == pa.string():
        return as_text
    members = {field.name: fitter(field.type) for field in type_} if pa.types.is_struct(type_) else None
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
            return {key: member(value.get(key)) for key, member in members.items()}
        number = json.loads(value) if kind is str and _NUMBER.fullmatch(value.strip(" ")) else value
        if type(number) in (int, float):
            if is_whole and abs(number) < 2**63 and number == int(number):
                return int(number)
            if is_real and (type(number) is float or abs(number) < 2**1023):
                return float(number)
        shown = shorten(json.dumps(value))[1:-1]
        raise Misfit("wrong_type", f"holds {shown} where the other rows hold {type_}")

    return fit
