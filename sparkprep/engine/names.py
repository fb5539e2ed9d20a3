"""Find a column by name as Spark does: in any case, unless the session says otherwise, and inside structs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import pyarrow as pa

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
