"""All that the runners know of a stage."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkprep.accounting.ledger import StepLedger
from sparkprep.kernels.base import Kernel


class Fusable:
    """A stage that is one kernel, so that it runs in the same pass as its neighbours."""

    def step(self) -> Kernel:
        raise NotImplementedError


class Deciding(Fusable):
    """A corpus stage. Its kernel makes keys and applies decisions; this is the part between."""

    def decide(self, keys: Keys) -> Decision:
        """Decide what happens to the rows, by running Spark SQL on their keys."""
        raise NotImplementedError


@dataclass
class Keys:
    """The keys of all the rows that reach a corpus stage. The stage's `decide` receives this.

    Attributes:
        frame: A DataFrame of the kernel's keys and each row's `split`. If the stage's decisions apply to
            rows, it also has the struct `row`, which identifies a row and sorts in input order. `row.part` is
            the number of the input that the row came from.
        splits: The values that `split` can have.
        training_part: The `row.part` of the training input, or None if there is only one input.
        hold: A function that persists a DataFrame until the job ends.
        reports: Whether the job uses a decision's `findings`. If not, there is no need to compute them.
    """

    frame: DataFrame
    splits: Sequence[str]
    training_part: int | None = None
    hold: Callable[[DataFrame], DataFrame] = lambda frame: frame
    reports: bool = True

    def totals(self, by: str, *sums: str) -> tuple[pa.Table, Mapping[str, StepLedger]]:
        """For a stage that merges rows, sum the integer keys `sums` for each split and each value of the key `by`.

        This runs a Spark job. It returns the sums, sorted by `by`, and this step's ledger for each split.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Decision:
    """The result of a corpus stage's `decide`. To drop rows, make one with `Decision.drop`.

    Attributes:
        rows: A DataFrame with the `row` of each row that the decision affects, and the columns that the
            kernel's `apply` needs. `kept_row` and `kept_split` may name the row that is kept instead of a
            dropped one. A stage that merges rows puts all its keys here, arranged as `apply` needs them.
        findings: JSON values to store in the manifest.
        warnings: Warnings to show in the summary.
        layout: For a stage that merges rows, whatever `apply` needs besides the keys.
        samples: For a stage that merges rows, the number of samples that each split will have.
        notes: For a stage that merges rows, each split's counts for the notes of the ledger.
    """

    rows: DataFrame | None = None
    findings: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    layout: Any = None
    samples: Mapping[str, int] = field(default_factory=dict)
    notes: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    @classmethod
    def drop(cls, keys: DataFrame, reason: str) -> Decision:
        """Drop the rows in `keys`, a subset of `Keys.frame`. The ledger counts them under `reason`."""
        return cls(keys.select("row", F.lit(reason).alias("reason")))
