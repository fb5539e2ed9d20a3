"""`fit`: the stock result, in fewer and faster passes."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from pyspark.ml import Estimator, Pipeline, PipelineModel, Transformer

from sparkprep.engine.plan import Plan
from sparkprep.errors import ParameterError
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.tally import Counts, Tally
from sparkprep.spark.columns import columns_of
from sparkprep.spark.corpus.parts import Data, Part, parts_of, training_split
from sparkprep.spark.fitting.counts import count
from sparkprep.spark.stages.base import Counting, Stage

log = logging.getLogger("sparkprep")


def fit(pipeline: Pipeline | Sequence[Any], data: Data) -> PipelineModel:
    """The `PipelineModel` that `pipeline.fit` gives, with the steps before each estimator fused into its count.

    Estimators that do not depend on each other share a pass. Given a dict of splits, words are counted in
    "train" alone; labels met only in the others get ids too, after the rest.
    """
    return PipelineModel(fit_stages(list(flattened(pipeline)), data))


def flattened(stage: Any) -> Iterator[Any]:
    """The stages of a pipeline, a model or a list, at any depth."""
    if isinstance(stage, Pipeline | PipelineModel | list | tuple):
        inner: Any = stage.getStages() if isinstance(stage, Pipeline) else getattr(stage, "stages", stage)
        for each in inner:
            yield from flattened(each)
    elif isinstance(stage, Estimator | Transformer):
        yield stage
    else:
        raise ParameterError(f"A {type(stage).__name__} is no pipeline or stage of pyspark.ml.")


def fit_stages(stages: list[Any], data: Data) -> list[Any]:
    stages, parts = list(stages), parts_of(data)
    start = 0
    while any(isinstance(stage, Estimator) for stage in stages[start:]):
        stop = next((n for n in range(start, len(stages)) if not _is_ours(stages[n])), len(stages))
        given = columns_of(_training(parts).source.schema)
        check(stages[start:stop], given)
        while any(isinstance(stage, Counting) for stage in stages[start:stop]):
            stages[start:stop] = _one_pass(stages[start:stop], given, parts)
        if not any(isinstance(stage, Estimator) for stage in stages[stop:]):
            break
        parts = [part.transformed(stages[start:stop]) for part in parts]
        if isinstance(stages[stop], Estimator):
            stages[stop] = stages[stop].fit(_training(parts).frame(training_split(parts)))
        parts, start = [part.transformed([stages[stop]]) for part in parts], stop + 1
    return stages


def check(stages: Sequence[Any], given: Schema) -> Plan:
    """Raise every error that needs no rows, with stand-ins for what is not yet fitted."""
    steps: list[Kernel] = []
    for stage in stages:
        steps.append(_stand_in(stage, Plan.of(steps, given).columns))
    return Plan.of(steps, given)


def _is_ours(stage: Any) -> bool:
    return isinstance(stage, Stage | Counting)


def _training(parts: Sequence[Part]) -> Part:
    return next(part for part in parts if training_split(parts) in part.splits)


def _stand_in(stage: Stage | Counting, columns: Schema) -> Kernel:
    if isinstance(stage, Counting):
        wanted = stage.wants(columns)
        stage = stage.fitted(Counts.stand_in(wanted) if wanted else None, columns)
    return stage.step()


def _one_pass(stages: list[Any], given: Schema, parts: Sequence[Part]) -> list[Any]:
    """Fit every estimator whose rows do not depend on one that is not yet fitted."""
    stages, columns = list(stages), given
    steps: list[Kernel] = []
    waiting: list[tuple[int, Schema]] = []
    unsettled: set[str] = set()
    for place, stage in enumerate(stages):
        step = _stand_in(stage, columns)
        settled = not unsettled & set(step.inputs)
        if isinstance(stage, Counting) and settled:
            if (wanted := stage.wants(columns)) is None:
                stages[place] = stage.fitted(None, columns)
            elif settled := not unsettled & set(wanted.columns):
                steps.append(Tally(input_cols=wanted.columns, count=wanted))
                waiting.append((place, columns))
                settled = False
        plan = Plan.of([step], columns)
        columns = plan.columns
        if settled:
            steps.append(step)
        elif step.changes_rows:
            break
        else:
            unsettled.update(*plan.made)
    if waiting:
        log.info("Counting")
        for (place, before), counts in zip(waiting, count(parts, steps), strict=True):
            stages[place] = stages[place].fitted(counts, before)
    return stages
