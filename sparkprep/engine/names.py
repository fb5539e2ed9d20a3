"""Find a column by name as Spark does: in any case, unless the session says otherwise, and inside structs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import pyarrow as pa

from sparkprep.kernels.base import Kernel
from sparkprep.kernels.column import Column
from sparkprep.kernels.corpus import Apply, CorpusKernel, MakeKeys

FieldPath = tuple[str, ...]


def find(
    name: str, types: Mapping[str, pa.DataType], case_sensitive: bool = False
) -> tuple[FieldPath, pa.DataType] | None:
    """The column, and the fields within it, that `name` stands for. None unless there is just one.

    >>> find("Doc.TEXT", {"doc": pa.struct({"text": pa.string()})})
    (('doc', 'text'), DataType(string))
    """
    if name in types:
        return (name,), types[name]
    wanted, every = name.replace("`", ""), list(_walk(types))
    found = [each for each in every if ".".join(each[0]) == wanted]
    if not found and not case_sensitive:
        found = [each for each in every if ".".join(each[0]).lower() == wanted.lower()]
    found = [each for each in found if len(each[0]) == 1] or found  # A column "a.b" hides the field b of a.
    return found[0] if len(found) == 1 else None


def _walk(types: Mapping[str, pa.DataType], above: FieldPath = ()) -> Iterator[tuple[FieldPath, pa.DataType]]:
    for name, type_ in types.items():
        yield (path := (*above, name)), type_
        if pa.types.is_struct(type_):
            yield from _walk({field.name: field.type for field in type_}, path)


class Names(dict[str, Column]):
    """Columns that also answer to each name that `find` takes for one."""

    def __init__(self, columns: Mapping[str, Column], case_sensitive: bool = False) -> None:
        super().__init__(columns)
        self.case_sensitive = case_sensitive

    def find(self, name: str) -> tuple[FieldPath, pa.DataType] | None:
        return find(name, {each: column.type for each, column in self.items()}, self.case_sensitive)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.find(name) is not None

    def __missing__(self, name: str) -> Column:
        if (found := self.find(name)) is None:
            raise KeyError(name)
        path, type_ = found
        return Column(type_) if path[1:] else self[path[0]]


def renamed(step: Kernel, names: Mapping[str, str]) -> Kernel:
    """The step, reading these columns under their new names. An output that replaces one follows it."""
    changes: dict[str, Any] = {}
    if isinstance(step, Apply | MakeKeys):
        return replace(step, whole=cast(CorpusKernel, renamed(step.whole, names)))
    for field in (*step.reads, "optional_cols", *["output_col"] * step.in_place):
        if isinstance(value := getattr(step, field, None), str):
            changes[field] = names.get(value, value)
        elif value:
            changes[field] = [names.get(name, name) for name in value]
    return replace(step, **changes)
