"""Kernels that must see other rows: the two of a corpus stage's three parts that run on batches.

keys    a kernel, fused with the steps before it: a row to a few bytes
decide  the stage, on the keys of all the rows: which rows go and why, or where each goes
apply   a kernel, fused with the steps after it: carries the decisions out
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Ints
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import Batch, Columns, Result
from sparkprep.kernels.column import Column

BySplit = Iterator[tuple[str, pa.RecordBatch]]


@dataclass(frozen=True, kw_only=True)
class CorpusKernel(Kernel):
    """The kernel of a stage that must see other rows. Implement `describe_keys` and `keys`.

    By default, it drops each row to which the stage's `decide` gives a reason. Override `apply` to do
    something else.
    """

    training_only = True
    applies: ClassVar[bool] = True  # False for a check, which reports findings and changes no row.
    shown_keys: ClassVar[tuple[str, ...]] = ()  # Keys that a dataset's record omits, such as text.
    always_recorded: ClassVar[bool] = True  # If not, only a dataset made with --append has the keys.
    compares: ClassVar[bool] = True  # Whether appended rows are decided on together with the old ones.

    @property
    def changes_rows(self) -> bool:
        return self.applies

    def describe_keys(self, columns: Schema) -> dict[str, Column]:
        """Check the options and the input columns, and return the key columns by name. No rows are read."""
        raise NotImplementedError

    def keys(self, batch: Batch) -> Columns:
        """Compute the key columns for one batch, such as a hash of each row. Keep them small: they are shuffled."""
        raise NotImplementedError

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.describe_keys(columns)
        return {}

    def apply(self, batch: Batch, decisions: Batch) -> Result:
        """Carry out the stage's decisions on one batch.

        `decisions` has a row for each row of `batch`, with the columns of `Decision.rows`. They are null
        where the decision did not mention the row.
        """
        return Result.dropping(decisions["reason"])


@dataclass(frozen=True, kw_only=True)
class MergingKernel(Kernel):
    """A corpus kernel whose purpose is to move rows. Its keys hold the rows, and it is a pipeline's last step."""

    merges_rows = True

    @property
    def changes_rows(self) -> bool:
        return True

    @property
    def bulk(self) -> list[str]:
        """The keys that hold most of the bytes, and that only `apply` reads."""
        return []

    def each_row(self, serving: bool = False) -> Kernel:
        """The part that needs one row at a time. The ledger counts its rows and tokens under this step."""
        raise NotImplementedError

    def describe_keys(self, made: Schema) -> dict[str, Column]:
        """The keys, given the columns that `describe` named."""
        raise NotImplementedError

    def keys(self, rows: BySplit) -> BySplit:
        """The keys of all that `each_row` gave in one task."""
        raise NotImplementedError

    def apply(self, keys: Iterator[pa.RecordBatch], layout: Any, schema: pa.Schema) -> BySplit:
        """The samples, from one task's keys as the stage arranged them, and from its `Arrangement.layout`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Wrapper(Kernel):
    """A step that stands for another kernel, or for a part of it."""

    whole: Kernel

    def __post_init__(self) -> None:
        vars(self).update(
            name=self.whole.name, takes_nulls=self.whole.takes_nulls, in_place=self.whole.in_place
        )

    def carries(self, name: str) -> bool:
        return self.whole.carries(name)

    @property
    def inputs(self) -> list[str]:
        return self.whole.inputs

    @property
    def texts(self) -> Sequence[str]:
        return self.whole.texts

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        return self

    def row_bytes(self, batch: Batch) -> Ints | int:
        return self.whole.row_bytes(batch)


@dataclass(frozen=True, kw_only=True)
class MakeKeys(Wrapper):
    whole: CorpusKernel

    def carries(self, name: str) -> bool:
        return False

    def describe(self, columns: Schema) -> dict[str, Column]:
        return self.whole.describe_keys(columns)

    def run(self, batch: Batch) -> Result:
        return Result(self.whole.keys(batch), [])


@dataclass(frozen=True, kw_only=True)
class Apply(Wrapper):
    """Each input row has a list in `decisions_col`: a struct for each decided row that came of it."""

    whole: CorpusKernel
    decisions_col: str

    @property
    def changes_rows(self) -> bool:
        return True

    @property
    def splits(self) -> tuple[str, ...]:
        return self.whole.splits

    @property
    def sees_held_out(self) -> bool:
        return True  # It is only given to the inputs that were decided on.

    def describe(self, columns: Schema) -> dict[str, Column]:
        return self.whole.describe(columns)


class RowNumbers:
    """Tells apart the rows that one input row has become, by counting them as they pass a step.

    >>> numbers = RowNumbers(2)
    >>> numbers(np.array([0, 0, 1]), 0).tolist(), numbers(np.array([1]), 0).tolist()
    ([0, 3, 0], [3])
    """

    def __init__(self, rows: int) -> None:
        self._seen = np.zeros((3, rows), np.int64)

    def __call__(self, origins: Ints, split: int) -> Ints:
        """`origins` rise. Each split counts by itself, since the order between splits depends on the batches."""
        seen = self._seen[split]
        numbers = seen[origins] + np.arange(len(origins)) - np.searchsorted(origins, origins)
        seen[origins] = numbers + 1  # The last of equal indexes wins.
        return numbers * len(self._seen) + split
