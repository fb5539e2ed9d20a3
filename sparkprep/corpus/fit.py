"""`fit`: the stock result, in fewer and faster passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.ml import Estimator, Pipeline, PipelineModel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkprep.corpus.branches import Data, Part, parts_of
from sparkprep.corpus.corpus import Corpus
from sparkprep.corpus.counts import count
from sparkprep.corpus.protocol import Fusable, LearnsFromCounts, is_ours
from sparkprep.corpus.segments import flattened
from sparkprep.engine.plan import Names, Plan
from sparkprep.errors import ParameterError
from sparkprep.executors.columns import columns_of
from sparkprep.executors.spark import column
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.column import IGNORE
from sparkprep.kernels.tally import Count, Counts, Tally


def fit(pipeline: Pipeline | Sequence[Any], data: Data) -> PipelineModel:
    """Fit a pipeline. The result is that of `pipeline.fit`, but it takes fewer passes over the data.

    Text is tokenized and counted in one pass, and estimators that do not depend on each other share a pass.

    `pipeline` is a `Pipeline` or a list of stages. `data` is a DataFrame, or a dict of them by split. With
    such a dict, or after a `DatasetSplitter`, words are counted in "train" only. Labels that occur only in
    other splits get ids too, after those of the training labels.
    """
    fused = FusedPipeline(stages=list(flattened(pipeline)))
    fused.data, parts = data, parts_of(data)
    training: Any = data[next(p.split for p in parts if p.trains)] if isinstance(data, Mapping) else data
    return fused.fit(training)


class FusedPipeline(Pipeline):
    """`fit` goes through `Estimator.fit`, so that MLflow's autolog sees the whole pipeline and not its last stage."""

    data: Data

    def _fit(self, dataset: DataFrame) -> PipelineModel:
        stages, data = self.getStages(), self.data
        corpus = Corpus(parts_of(data if isinstance(data, Mapping) else to_learn_from(data, stages)))
        with corpus.executor:
            return PipelineModel(fit_stages(stages, corpus))


def to_learn_from(rows: Any, stages: Sequence[Any]) -> Any:
    """The rows for a fit. Splits that they were given before, and not by one of `stages`, choose none of them."""
    marked = _split_columns(rows)
    if not marked or any(isinstance(stage, Fusable) and stage.step().splits for stage in stages):
        return rows
    name = marked[-1]
    if not training_rows(rows).isEmpty() and not rows.where(column(name) != SPLITS[0]).isEmpty():
        raise ParameterError(
            f"The column {name!r} marks some of these rows as held out. To learn from the training rows alone, "
            f"fit on df.where(\"{name} = 'train'\"), or start the pipeline with "
            f"DatasetSplitter(splitCol={name!r}). To learn from all rows, fit on df.drop({name!r})."
        )
    return rows.withColumns({each: column(each).alias(each, metadata={"sparkprep": {}}) for each in marked})


def training_rows(rows: DataFrame) -> DataFrame:
    marked = _split_columns(rows)
    return rows.where(column(marked[-1]) == SPLITS[0]) if marked else rows


def check_trainable(rows: DataFrame, stages: Sequence[Any]) -> None:
    """Name the rows on which the first of MLlib's predictors among `stages` would fail in the JVM."""
    ours = {field.name for field in rows.schema if "sparkprep" in field.metadata}
    for stage in stages:
        if not type(stage).__module__.startswith("pyspark.") or stage.hasParam("statement"):
            return  # It may drop them.
        if not (
            isinstance(stage, Estimator) and stage.hasParam("labelCol") and stage.hasParam("featuresCol")
        ):
            continue
        label, features, name = (
            stage.getOrDefault("labelCol"),
            stage.getOrDefault("featuresCol"),
            type(stage).__name__,
        )
        if label in ours:
            is_class = columns_of(rows.schema)[label].role == "label"
            if not rows.where(column(label) == IGNORE if is_class else F.isnan(column(label))).isEmpty():
                raise ParameterError(
                    f"{name} cannot learn from the rows that have no label in {label!r}. Filter them out, or set "
                    "handleInvalid='skip' on the LabelIndexer."
                )
        if features in ours and not rows.where(column(features).isNull()).isEmpty():
            raise ParameterError(
                f"{name} cannot learn from the rows whose text is null, and so have no {features!r}. Start the "
                "pipeline with a BlankRowFilter."
            )


def _split_columns(rows: DataFrame) -> list[str]:
    return [name for name, each in columns_of(rows.schema).items() if each.role == "split"]


def fit_stages(stages: Sequence[Any], corpus: Corpus) -> list[Any]:
    stages, start = list(stages), 0
    while any(isinstance(stage, Estimator) for stage in stages[start:]):
        stop = next((n for n in range(start, len(stages)) if not is_ours(stages[n])), len(stages))
        source = _training(corpus).source
        given = Names(columns_of(source.schema), corpus.executor.case_sensitive)
        check(stages[start:stop], given)
        while any(isinstance(stage, Estimator) for stage in stages[start:stop]):
            stages[start:stop] = _one_pass(stages[start:stop], given, corpus)
        if not any(isinstance(stage, Estimator) for stage in stages[stop:]):
            break
        corpus = corpus.transformed(stages[start:stop])
        if isinstance(stages[stop], Estimator):
            rows = training_rows(_training(corpus).source.for_user())
            check_trainable(rows, [stages[stop]])
            stages[stop] = stages[stop].fit(rows)
        corpus, start = corpus.transformed([stages[stop]]), stop + 1
    return stages


def check(stages: Sequence[Any], given: Schema) -> Plan:
    """Raise every error that needs no rows, with stand-ins for what is not yet fitted."""
    plan = Plan.of([], given, case_sensitive=isinstance(given, Names) and given.case_sensitive)
    for stage in stages:
        plan = plan.with_steps([*plan.steps, _stand_in(stage, Names(plan.columns, plan.case_sensitive))])
    return plan


def _training(corpus: Corpus) -> Part:
    return next(part for part in corpus.parts if part.trains)


def _stand_in(stage: Fusable | LearnsFromCounts, columns: Schema) -> Kernel:
    if isinstance(stage, LearnsFromCounts):
        wanted = stage.wants(columns)
        stage = stage.fitted(Counts.stand_in(wanted) if wanted else None, columns)
    return stage.step()


def _one_pass(stages: list[Any], given: Names, corpus: Corpus) -> list[Any]:
    """Fit every estimator whose rows do not depend on one that is not yet fitted."""
    stages, columns = list(stages), given
    running: list[Fusable | Kernel] = []
    waiting: list[tuple[int, Count, Schema]] = []
    unsettled: set[str] = set()
    last = max(place for place, stage in enumerate(stages) if isinstance(stage, Estimator))
    for place, stage in enumerate(stages[: last + 1]):
        step = _stand_in(stage, columns)
        settled = not unsettled & _found(step.inputs, columns)
        if isinstance(stage, LearnsFromCounts) and settled:
            if (wanted := stage.wants(columns)) is None:
                stages[place] = stage.fitted(None, columns)
            elif settled := not unsettled & _found(wanted.columns, columns):
                sides = (True, False) if wanted.held_out else (True,)
                running += [Tally(input_cols=wanted.columns, count=wanted, training=side) for side in sides]
                waiting.append((place, wanted, columns))
                settled = False
        plan = Plan.of([step], columns, case_sensitive=given.case_sensitive)
        columns = Names(plan.columns, given.case_sensitive)
        if settled:
            running.append(stages[place])
        elif step.changes_rows or step.splits:
            break
        else:
            unsettled.update(*plan.made)
    if waiting:
        branches = corpus.branches(running)
        found = count(branches, [wanted for _, wanted, _ in waiting], corpus.progress)
        for (place, _, before), counts in zip(waiting, found, strict=True):
            stages[place] = stages[place].fitted(counts, before)
    return stages


def _found(names: Sequence[str], columns: Names) -> set[str]:
    """The columns that are, or hold, these."""
    return {found[0][0] for found in map(columns.find, names) if found}
