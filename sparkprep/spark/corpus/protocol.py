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
        raise NotImplementedError


@dataclass
class Keys:
    """The keys of the rows that reach a corpus stage.

    `frame` has the kernel's keys and each row's `split`, one of `splits`. Where decisions go back to rows, it
    has the struct `row` too. That sorts in the input's order, and `row.part` is the number of the row's input.
    `training_part` is that of the input to train on, if there are others. `hold` persists a frame until the job ends.
    Unless the job `reports`, nobody reads a decision's findings.
    """

    frame: DataFrame
    splits: Sequence[str]
    training_part: int | None = None
    hold: Callable[[DataFrame], DataFrame] = lambda frame: frame
    reports: bool = True

    def totals(self, by: str, *sums: str) -> tuple[pa.Table, Mapping[str, StepLedger]]:
        """For a stage that merges rows: integer keys summed by split and by the key `by`, in rising order.

        It runs a job, which also gives each split's account of the step's rows and tokens.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Decision:
    """What a corpus stage makes of its keys.

    rows      The `row` of each row that something was decided on, and the columns for the kernel's `apply`.
              A stage that merges rows gives all its keys here, arranged as `apply` needs them.
              `kept_row` and `kept_split` may name the row that stays in a dropped one's place.
    findings  Facts for the manifest, and `warnings` for the summary.

    A stage that merges rows also gives what `apply` needs beside the keys, as `layout`; and for each split,
    how many `samples` that will make, and its `notes` for the ledger.
    """

    rows: DataFrame | None = None
    findings: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    layout: Any = None
    samples: Mapping[str, int] = field(default_factory=dict)
    notes: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    @classmethod
    def drop(cls, keys: DataFrame, reason: str) -> Decision:
        """The rows with these keys go, and the ledger counts them under `reason`."""
        return cls(keys.select("row", F.lit(reason).alias("reason")))
