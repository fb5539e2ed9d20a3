"""Steps in order, and the same steps checked against the columns of some rows."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from sparkprep.errors import ParameterError
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.column import Column
from sparkprep.kernels.corpus import Apply, Wrapper
from sparkprep.kernels.hiding import hidden

FieldPath = tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    """Steps that are known to fit their input. Building one raises every error that needs no rows."""

    steps: tuple[Kernel, ...]
    made: tuple[dict[str, Column], ...]  # The columns that each step adds.
    given: dict[str, Column]
    columns: dict[str, Column]  # What comes out.
    fields: dict[str, FieldPath] = field(default_factory=dict)  # Those of `given` that lie inside a struct.
    case_sensitive: bool = False

    @classmethod
    def of(
        cls,
        steps: Iterable[Kernel],
        given: Mapping[str, Column],
        unlabelled: bool = False,
        case_sensitive: bool = False,
    ) -> Plan:
        """A step that reads a struct's field finds it as a given column, under its dotted name."""
        given, columns = dict(given), dict(given)
        bound: list[Kernel] = []
        made: list[dict[str, Column]] = []
        fields: dict[str, FieldPath] = {}
        for step in steps:
            step, inner = _resolved(step, Names(columns, case_sensitive), {n for each in made for n in each})
            fields |= {name: path for name, (path, _) in inner.items()}
            given |= {name: Column(type_) for name, (_, type_) in inner.items()}
            seen = columns | {name: given[name] for name in inner}
            if (fitting := step.bind(seen, unlabelled)) is None:
                continue
            if bound and bound[-1].merges_rows:
                bound[-1].refuse(
                    f"it must be the last stage, but {step.name} follows it. Change their order."
                )
            new = fitting.describe(seen)
            columns = {name: column for name, column in columns.items() if fitting.carries(name)}
            replaces = fitting.inputs[:1] if step.in_place else ()
            check_free(step.name, new, columns, replaces, case_sensitive or unlabelled)
            columns |= new
            bound.append(fitting)
            made.append(new)
        return cls(tuple(bound), tuple(made), given, columns, fields, case_sensitive)

    def with_steps(self, steps: Iterable[Kernel]) -> Plan:
        """Other steps, for the same input."""
        given = {name: column for name, column in self.given.items() if name not in self.fields}
        return Plan.of(steps, given, case_sensitive=self.case_sensitive)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema({name: column.type for name, column in self.columns.items()})

    def hidden(self, column: pa.Array) -> pa.Array:
        """A column of the input, to show or to save beside the samples."""
        return hidden(self.steps, column)

    def select(self, names: Sequence[str]) -> Plan:
        """Give only these columns. The others are let go as soon as no step needs them."""
        for name in names:
            if name not in self.columns:
                raise ParameterError(
                    f"There is no column {name!r}. The columns are: {', '.join(self.columns)}."
                )
        return replace(self, columns={name: self.columns[name] for name in names})

    def pruned(self) -> Plan:
        """Without the steps that neither make a wanted column nor change the rows."""
        return self.only(self.used(range(len(self.steps))))

    def only(self, kept: Sequence[int]) -> Plan:
        return replace(self, steps=tuple(self.steps[n] for n in kept), made=tuple(self.made[n] for n in kept))

    def used(self, numbers: Sequence[int]) -> list[int]:
        """Those of these steps that `pruned` would keep."""
        wanted = set(self.columns)
        kept: list[int] = []
        for number in reversed(numbers):
            step = self.steps[number]
            if step.changes_rows or step.splits or wanted & set(self.made[number]):
                wanted = wanted - set(self.made[number]) | set(step.inputs)
                kept.insert(0, number)
        return kept

    def needed(self, number: int = 0) -> set[str]:
        """The columns that must be there before step `number`."""
        wanted = set(self.columns)
        for step, made in zip(self.steps[number:][::-1], self.made[number:][::-1], strict=True):
            wanted = wanted - set(made) | set(step.inputs)
        return wanted

    @property
    def inputs(self) -> list[str]:
        needed = self.needed() | {step.decisions_col for step in self.steps if isinstance(step, Apply)}
        return [name for name in self.given if name in needed]

    @property
    def essential(self) -> list[str]:
        """The input columns where a null means that the row makes no sample."""
        return [
            step.inputs[0] for step in self.steps if not step.takes_nulls and step.inputs[0] in self.inputs
        ]


def _resolved(
    step: Kernel, columns: Names, made: Container[str]
) -> tuple[Kernel, dict[str, tuple[FieldPath, pa.DataType]]]:
    """The step with its inputs spelled as the columns are, and those of them that are fields of structs."""
    found = {name: each for name in step.inputs if (each := columns.find(name))}
    names = {name: ".".join(path) for name, (path, _) in found.items()}
    inner = {names[name]: each for name, each in found.items() if each[0][1:]}
    for name, (path, _) in inner.items():
        if path[0] in made:
            step.refuse(
                f"{name!r} is a field of {path[0]!r}, which an earlier stage makes. Only transform can read such "
                "a field. Have that stage give it as a column of its own."
            )
    return (renamed(step, names) if any(name != own for name, own in names.items()) else step), inner


def check_free(
    stage: str,
    new: Iterable[str],
    columns: Iterable[str],
    replaces: Sequence[str] = (),
    case_sensitive: bool = False,
) -> None:
    fold = str if case_sensitive else str.lower
    taken = {fold(name) for name in columns if name not in replaces}
    for name in new:
        if fold(name) in taken:
            raise ParameterError(
                f"{stage}: there is already a column {name!r}. Drop it, or rename the output."
            )
        taken.add(fold(name))


# Columns are found by name as Spark does: in any case, unless the session says otherwise, and inside structs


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
    if isinstance(step, Wrapper):
        return replace(step, whole=renamed(step.whole, names))
    outputs = ["output_col"] if step.in_place else []
    for setting in (*step.reads, "optional_cols", *outputs):
        if isinstance(value := getattr(step, setting, None), str):
            changes[setting] = names.get(value, value)
        elif value:
            changes[setting] = [names.get(name, name) for name in value]
    return replace(step, **changes)
