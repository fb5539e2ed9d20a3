"""Steps in order, and the same steps checked against the columns of some rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from sparkprep.columnar.nested_text import edited
from sparkprep.errors import ParameterError
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.column import Column
from sparkprep.kernels.corpus import Apply


@dataclass(frozen=True)
class Plan:
    """Steps that are known to fit their input. Building one raises every error that needs no rows."""

    steps: tuple[Kernel, ...]
    made: tuple[dict[str, Column], ...]  # The columns that each step adds.
    given: dict[str, Column]
    columns: dict[str, Column]  # What comes out.

    @classmethod
    def of(cls, steps: Iterable[Kernel], given: Mapping[str, Column], unlabelled: bool = False) -> Plan:
        columns = dict(given)
        bound: list[Kernel] = []
        made = []
        for step in steps:
            if (fitting := step.bind(columns, unlabelled)) is None:
                continue
            if bound and bound[-1].merges_rows:
                bound[-1].refuse(
                    f"it must be the last stage, but {step.name} follows it. Change their order."
                )
            new = fitting.describe(columns)
            columns = {name: column for name, column in columns.items() if fitting.carries(name)}
            check_free(step.name, new, columns, fitting.inputs[:1] if step.in_place else ())
            columns |= new
            bound.append(fitting)
            made.append(new)
        return cls(tuple(bound), tuple(made), dict(given), columns)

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


def hidden(steps: Iterable[Kernel], column: pa.Array) -> pa.Array:
    """A column of any type, less what these steps take out of the samples for privacy."""
    for step in {type(step): step for step in steps if type(step).hidden is not Kernel.hidden}.values():
        column = edited(column, step.hidden, in_json=True)
    return column


def check_free(stage: str, new: Iterable[str], columns: Iterable[str], replaces: Sequence[str] = ()) -> None:
    taken = {name.lower() for name in columns if name not in replaces}  # Spark ignores the case of names.
    for name in new:
        if name.lower() in taken:
            raise ParameterError(
                f"{stage}: there is already a column {name!r}. Drop it, or rename the output."
            )
        taken.add(name.lower())
