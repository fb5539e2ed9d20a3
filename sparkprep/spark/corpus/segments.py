"""A fitted pipeline as runs of our steps, between stages that only Spark can run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pyspark.ml import Estimator

from sparkprep.engine.plan import Plan
from sparkprep.errors import ParameterError
from sparkprep.kernels.base import Kernel
from sparkprep.spark.columns import columns_of
from sparkprep.spark.corpus.parts import SPLIT, Part
from sparkprep.spark.fitting.fit import flattened
from sparkprep.spark.row_source import FILE, OFFSET, SKIPPED
from sparkprep.spark.stages.base import Stage


@dataclass(frozen=True)
class Segment:
    after: list[str]  # The foreign stages just before it.
    steps: list[Kernel]
    work: list[tuple[Part, Plan]]


def segments(model: Any, parts: Sequence[Part], columns: Sequence[str] | None) -> list[Segment]:
    """Every error that needs no rows is raised here. The last segment gives `columns`; the others none."""
    stages = list(flattened(model))
    if unfitted := next((stage for stage in stages if isinstance(stage, Estimator)), None):
        raise ParameterError(
            f"{type(unfitted).__name__} is not fitted. Call sparkprep.fit(pipeline, df) first."
        )
    runs = [list(run) for _, run in groupby(stages, lambda stage: isinstance(stage, Stage))]
    if not stages or not isinstance(stages[0], Stage):
        runs.insert(0, [])
    if len(runs) % 2 == 0:
        runs.append([])
    found, after = [], []  # type: ignore[var-annotated]
    for ours, foreign in zip(runs[::2], [*runs[1::2], []], strict=True):
        steps = [stage.step() for stage in ours]
        if foreign and steps and steps[-1].merges_rows:
            steps[-1].refuse(
                f"it must be the last stage, but {type(foreign[0]).__name__} follows it. Change their order."
            )
        plans = [Plan.of(steps, columns_of(part.source.schema)) for part in parts]
        if not foreign and columns is None:
            columns = [name for name in plans[0].columns if name not in (FILE, OFFSET, SKIPPED, SPLIT)]
        plans = [plan.select([]) if foreign else plan.select(columns or []).pruned() for plan in plans]
        found.append(Segment(after, steps, list(zip(parts, plans, strict=True))))
        if foreign:
            parts = [part.transformed(ours + foreign) for part in parts]
            after = [type(stage).__name__ for stage in foreign]
    return found
