"""What an estimator wants counted, and a step that counts it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkprep.assets.vocabulary import MAX_ID
from sparkprep.columnar.counter import Counter, count_in_rows
from sparkprep.columnar.moments import exact_sums
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, is_list, to_numpy
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.beside_text import numbers_of
from sparkprep.kernels.column import Column
from sparkprep.kernels.labels import Reading

MAX_WORDS = 50_000_000
MAX_LABELS = 1_000_000
EVERY_ROW = -1  # Under `once_a_row`, the id whose count is the number of rows.


@dataclass(frozen=True)
class Count:
    """The commonest `limit` tokens of these columns, of those that come `min_count` times."""

    stage: str
    columns: Sequence[str]
    integers: bool = False
    min_count: int = 1
    limit: int | None = None
    exclude: Sequence[str | int] = ()
    label_kind: str | None = None  # The columns hold labels of this kind.
    separator: str = ","
    held_out: bool = False  # Tokens met only outside the training split come too, with a count of 0.
    no_label: str | int | None = None
    parse_lists: bool = False
    once_a_row: bool = False  # The columns hold ids, and each counts once in a row that has it.
    moments: bool = False  # The columns hold numbers, and the tokens are the keys of their `exact_sums`.

    @property
    def reading(self) -> Reading:
        return Reading(self.label_kind or "", self.separator, self.no_label, self.parse_lists)


class Counts(NamedTuple):
    """By falling count; ties by UTF-8 byte order, or by value for integers."""

    tokens: pa.Array
    counts: Ints

    @classmethod
    def stand_in(cls, count: Count) -> Counts:
        """Enough to check a pipeline with, before anything is counted."""
        return cls(pa.array([2**40] if count.integers else ["0"]), np.ones(1, np.int64))


@dataclass(frozen=True, kw_only=True)
class Tally(Kernel):
    """Counts what passes this point of a plan. Unlike other kernels it has state, so each task makes its own."""

    reads = ("input_cols",)
    takes_nulls = True

    input_cols: Sequence[str]
    count: Count
    training: bool = True  # Whether it counts the training rows, or the others.
    counter: Counter = field(default_factory=Counter)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.count.stage

    @property
    def changes_rows(self) -> bool:
        return True  # So that it is never pruned.

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        return self if set(self.inputs) <= set(columns) else None  # Held-out rows may have no labels at all.

    def describe(self, columns: Schema) -> dict[str, Column]:
        return {}

    def run(self, batch: Batch) -> Result:
        for place, name in enumerate(self.input_cols):
            if self.count.moments:
                numbers = numbers_of(batch, name)
                self.counter.add_counts(*exact_sums(numbers[~np.isnan(numbers)], place))
                continue
            if self.count.label_kind:
                values = self.count.reading.counted(batch[name])
            elif self.count.once_a_row:
                values = _once_a_row(batch.ragged(name))
            elif isinstance(column := batch.columns[name], pa.Array) and not is_list(column.type):
                values = column.drop_null()
            else:
                values = batch.ragged(name, spans=True).values
            type_ = pa.int64() if self.count.integers else pa.string()
            self.counter.add(values if values.type == type_ else values.cast(type_))
        return Result({}, [])


def _once_a_row(rows: Ragged) -> pa.Array:
    ids = to_numpy(rows.values)
    if len(ids) and not 0 <= ids.min() <= ids.max() < MAX_ID:
        rows = rows.filter((ids >= 0) & (ids < MAX_ID))
    ids = count_in_rows(rows, int(to_numpy(rows.values).max(initial=0)) + 1)[0].astype(np.int64)
    return from_numpy(
        np.append(ids, np.full(len(rows) if rows.valid is None else rows.valid.sum(), EVERY_ROW))
    )
