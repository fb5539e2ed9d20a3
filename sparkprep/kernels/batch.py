"""The rows that a kernel is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Bools, Ints, Ragged, as_arrow, from_numpy, to_numpy
from sparkprep.errors import RowError

SPLITS = ("train", "validation", "test")
Columns = dict[str, "pa.Array | Ragged"]


@dataclass
class Batch:
    """The rows that a kernel receives: `size` rows, stored by column. `batch[name]` gives an Arrow array."""

    columns: Columns
    size: int

    def __getitem__(self, name: str) -> pa.Array:
        return as_arrow(self.columns[name])

    def ragged(self, name: str, spans: bool = False) -> Ragged:
        """Return a list column as `Ragged`. A null inside a list is an error.

        With `spans`, the values may be `Words`, which point into the text, instead of an Arrow array.
        """
        rows = self.columns[name]
        if not isinstance(rows, Ragged):
            rows = Ragged.of(rows)
        if not spans and not isinstance(rows.values, pa.Array):
            rows = self.columns[name] = rows.with_values(as_arrow(rows.values))
        if rows.values.null_count:
            row = rows.row_of(int(to_numpy(rows.values.is_null()).argmax()))
            raise RowError(f"column {name!r} has a null inside its list. Remove it with array_compact.", row)
        return rows

    def slice(self, start: int, stop: int) -> Batch:
        columns = {
            name: rows.slice(start, stop) if isinstance(rows, Ragged) else rows.slice(start, stop - start)
            for name, rows in self.columns.items()
        }
        return Batch(columns, stop - start)

    def take(self, rows: Ints) -> Batch:
        return Batch({name: self[name].take(from_numpy(rows)) for name in self.columns}, len(rows))


@dataclass
class Flow:
    """What became of a column's tokens, for the ledger. With no detail, `target` holds the same tokens.

    With no `source` the tokens are first read here: `start` and `stop` then say where they stand in `target`,
    among special tokens, and `lost` counts those that never got there. With no `target` they are not followed
    further.
    """

    source: str | None
    target: str | None
    removed: dict[str, Ints] = field(default_factory=dict)  # By reason: rising indexes into the flat source.
    start: Ints | int = 0  # For each output row: the part of its source row that it newly holds,
    stop: Ints | None = None
    lead: Ints | int = 0  # and where that part begins in it.
    size: Ints | None = None  # The positions in each output row, when `target` is not a list.
    reason: str = "removed"  # Why tokens outside every part are gone.
    lost: dict[str, int] = field(default_factory=dict)
    unknown: Ints | None = None  # For each output row, when it cannot be told from the ids.
    aligned: bool = False  # The column runs beside another, as tags do, so it brings no tokens of its own.


@dataclass
class Result:
    """What a kernel's `run` returns: its new columns, and the counts that the ledger needs.

    Most kernels need only `Result({name: array})`. A filter can use `Result.dropping`.
    """

    columns: Columns
    flows: list[Flow] | None = None  # None: the first input's tokens went to the first output.
    repeats: Ints | None = None  # How many output rows each input row gave. None: one each.
    dropped: dict[str, Bools] = field(default_factory=dict)  # By reason: the input rows that gave none.
    notes: dict[str, int] = field(default_factory=dict)  # Other counts, such as of truncated rows.
    tallies: dict[str, tuple[pa.Array, int]] = field(default_factory=dict)  # Values to count, and a weight.
    splits: Ints | None = None  # Where each row goes, as an index into SPLITS. None: it stays in its split.
    more: Iterator[Result] | None = None  # Further output of the same input rows, made when it is wanted.
    details: dict[int, str] = field(default_factory=dict)  # By dropped row: more on why, for the report.
    cut: Bools | None = None  # The input rows that were shortened to fit.

    @classmethod
    def dropping(cls, reasons: pa.Array) -> Result:
        """Make a filter's result from the reason for dropping each row. A row whose reason is null is kept.

        >>> Result.dropping(pa.array([None, "too_short"])).repeats.tolist()
        [1, 0]
        """
        if reasons.null_count == len(reasons):
            return cls({}, [])
        stays = to_numpy(reasons.is_null()).astype(np.int64)
        return cls({}, [], stays, rows_by_reason(reasons))


def rows_by_reason(reasons: pa.Array) -> dict[str, Bools]:
    coded = reasons.dictionary_encode()
    codes = to_numpy(coded.indices.fill_null(-1))
    return {reason: codes == code for code, reason in enumerate(coded.dictionary.to_pylist())}
