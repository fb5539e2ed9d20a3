"""All that a job knows of a stage."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkprep.accounting.ledger import StepLedger
from sparkprep.corpus.grouping import integers, with_column
from sparkprep.executors.base import Rows
from sparkprep.executors.spark import on_spark
from sparkprep.finding import Finding
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.tally import Count, Counts

# Sums the integer keys `sums` for each split and each value of the key `by`, which takes a pass. It gives the
# sums, sorted by `by`, and the step's ledger for each split.
Totals = Callable[[str, Sequence[str]], tuple[pa.Table, Mapping[str, StepLedger]]]


class Fusable:
    """A stage that is one kernel, so that it runs in the same pass as its neighbours."""

    def step(self) -> Kernel:
        raise NotImplementedError


class Deciding(Fusable):
    """A corpus stage. Its kernel makes keys and applies decisions; this is the part between."""

    def decide(self, keys: Keys) -> Decision:
        """Decide what happens to the rows, by running Spark SQL on their keys."""
        raise NotImplementedError


class Arranging(Fusable):
    """A corpus stage that merges rows. Its keys hold the rows themselves."""

    def arrange(self, keys: Rows, totals: Totals) -> Arrangement:
        raise NotImplementedError


class LearnsFromCounts:
    """An estimator of ours."""

    def wants(self, columns: Schema) -> Count | None:
        """Check the input columns and say what to count: None when no rows need be read."""
        raise NotImplementedError

    def fitted(self, counts: Counts | None, columns: Schema) -> Fusable:
        raise NotImplementedError


def is_ours(stage: Any) -> bool:
    return isinstance(stage, Fusable | LearnsFromCounts)


def is_one_pass(stage: Any) -> bool:
    """Whether it needs no pass of its own over the stages before it."""
    return isinstance(stage, Arranging) or (isinstance(stage, Fusable) and not isinstance(stage, Deciding))


def needs_spark(stage: Any) -> bool:
    """Whether it is from another library, or has a `decide` of the user's own, which is in Spark SQL."""
    if isinstance(stage, Deciding):
        return not stage.decide.__module__.startswith("sparkprep.")
    return not is_ours(stage)


@dataclass
class Keys:
    """The keys of all the rows that reach a corpus stage. The stage's `decide` receives this.

    Attributes:
        rows: The keys as Arrow batches, which is how the built-in stages take them. Use `frame`.
        splits: The values that `split` can have.
        training_part: The `row.part` of the training input, or None if there is only one input.
        reports: Whether the job uses a decision's `findings`. If not, there is no need to compute them.
    """

    rows: Rows
    splits: Sequence[str]
    training_part: int | None = None
    reports: bool = True

    @cached_property
    def frame(self) -> DataFrame:
        """A DataFrame of the kernel's keys and each row's `split`.

        If the stage's decisions apply to rows, it also has the struct `row`, which identifies a row and sorts in
        input order. `row.part` is the number of the input that the row came from.
        """
        return on_spark(self.rows.executor).frame(self.rows)

    def with_may_go(self, keep_held_out: bool) -> Rows:
        """`rows` with the column `may_go`, which is false for the rows that the user gave as held out."""
        return with_column(
            self.rows, "may_go", pa.bool_(), partial(_may_go, self.training_part, keep_held_out)
        )

    def hold(self, frame: DataFrame) -> DataFrame:
        """Persist a DataFrame until the job ends."""
        return on_spark(self.rows.executor).persist(frame)


def _may_go(training_part: int | None, keep_held_out: bool, keys: pa.RecordBatch) -> pa.Array:
    may_go = pc.invert(pc.is_in(keys["split"], pa.array(SPLITS[1:] if keep_held_out else [], pa.string())))
    return may_go if training_part is None else pc.and_(may_go, integers("row.part", keys) == training_part)


@dataclass(frozen=True)
class Decision:
    """The result of a corpus stage's `decide`. To drop rows, make one with `Decision.drop`.

    Attributes:
        rows: A DataFrame with the `row` of each row that the decision affects, and the columns that the
            kernel's `apply` needs. `kept_row` and `kept_split` may name the row that is kept instead of a
            dropped one.
        findings: JSON values to store in the manifest.
        warnings: Warnings to show in the summary, each as a text or as a `Finding` with a code of its own.
    """

    rows: DataFrame | Rows | None = None
    findings: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str | Finding] = ()

    @classmethod
    def drop(cls, keys: DataFrame, reason: str) -> Decision:
        """Drop the rows in `keys`, a subset of `Keys.frame`. The ledger counts them under `reason`."""
        return cls(keys.select("row", F.lit(reason).alias("reason")))


class Arrangement(NamedTuple):
    rows: Rows  # All the keys, arranged as the kernel's `apply` needs them.
    layout: Any  # Whatever `apply` needs besides.
    samples: Mapping[str, int]  # How many each split will have.
    notes: Mapping[str, Mapping[str, int]]  # Each split's counts for the notes of the ledger.
