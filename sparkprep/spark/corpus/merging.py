"""Run a plan that ends in a stage that merges rows.

Tasks run the steps before it, fused, and give its keys and their own outcome. The stage arranges those keys,
and a second pass makes the samples of them. Inside a corpus's `with` block, the first pass runs only once.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkprep.accounting.ledger import StepLedger, count
from sparkprep.accounting.outcome import Outcomes
from sparkprep.dataset.manifest import DataFile
from sparkprep.dataset.progress.batch_files import read_columns
from sparkprep.dataset.staging import Staging
from sparkprep.errors import InputError
from sparkprep.kernels.corpus import BySplit, MergingKernel
from sparkprep.spark.columns import arrow_schema
from sparkprep.spark.corpus.branches import Branch, Task
from sparkprep.spark.corpus.corpus import Corpus
from sparkprep.spark.corpus.execution import Execution, add_records, added_up, blank_outcomes, record
from sparkprep.spark.corpus.progress import Progress
from sparkprep.spark.corpus.protocol import Deciding, Keys
from sparkprep.spark.row_source import Batches, RowSource, union
from sparkprep.spark.session.cluster import to_arrow
from sparkprep.spark.session.failures import plain_errors
from sparkprep.spark.session.worker import start_task

_OWN = {"split": pa.string(), "task": pa.int32(), "record": pa.string()}


@dataclass(frozen=True)
class Merging(Execution):
    """Making one runs the first pass. Then all is known but the fingerprints and the shards."""

    name: str

    @classmethod
    def decided(cls, stage: Deciding, branches: Sequence[Branch], corpus: Corpus | None) -> Merging:
        """The keys are held by `corpus`. With none, they are made again if the samples are wanted."""
        keys, plan = _CarryingKeys(stage.step(), branches, corpus), branches[0].plan
        decision = stage.decide(keys)
        assert decision.rows is not None
        for split, outcome in keys.outcomes.items():  # The tasks counted rows. The step gives samples.
            step, samples = outcome.ledger.steps[-1], decision.samples[split]
            step.rows_added = max(0, samples - step.rows_out)
            count(step.rows_dropped, "merged", max(0, step.rows_out - samples))
            for note, amount in decision.notes.get(split, {}).items():
                count(step.notes, note, amount)
            outcome.rows = step.rows_out = samples
        apply = partial(_applied, plan.steps[-1], decision.layout, plan.schema)
        return cls(
            [(RowSource.of(decision.rows), apply, keys.splits)], plan.columns, keys.outcomes, step.stage
        )

    def execute(self, target: Staging | None, progress: Progress | None = None, key: Any = None) -> Outcomes:
        outcomes = super().execute(target, progress, key)
        if any(outcomes[split].rows != known.rows for split, known in self.known.items()):
            raise InputError(f"{self.name}: its rows changed between two passes. Save or cache them first.")
        return outcomes

    def audit(self) -> Outcomes:
        return self.known

    def frame(self, split: str) -> DataFrame:
        ((source, *others),) = self.passes
        own = source.through(lambda keys: keys.where(F.col("split") == split))
        return Execution([(own, *others)], self.columns, {}).frame(split)  # type: ignore[list-item]


def _applied(step: Any, layout: Any, schema: pa.Schema, batches: Batches, outcomes: Outcomes) -> BySplit:
    return step.apply(batches, layout, schema)


class _CarryingKeys(Keys):
    """Among the keys, each task gives one row that has no split, with its outcomes as `record`."""

    def __init__(self, step: Any, branches: Sequence[Branch], corpus: Corpus | None) -> None:
        if not all(branch.plan.steps and branch.plan.steps[-1].merges_rows for branch in branches):
            step.refuse("a split lacks its input column. Give every split the same columns.")
        self._branches, self.outcomes = branches, blank_outcomes(branches)
        self._narrowed: Callable[[Sequence[str]], DataFrame]  # With at least these keys.
        if corpus and (progress := corpus.progress).shared:
            sources = _key_sources(branches)
            files = progress.stored(
                ["keys", [branch.plan.steps for branch in branches]], sources, compression=None
            )
            schema = arrow_schema(sources[0].schema)
            frame, self._narrowed = (
                progress.restored(files, schema),
                partial(_columns, progress, files, schema),
            )
        elif corpus:
            frame = corpus.hold(_key_frame(branches))
            self._narrowed = lambda names: frame
        else:
            frame, self._narrowed = _key_frame(branches), partial(_key_frame, branches)
        splits = dict.fromkeys(split for branch in branches for split in branch.possible_splits)
        super().__init__(frame.where(F.col("record").isNull()).drop("task", "record"), list(splits))

    def totals(self, by: str, *sums: str) -> tuple[pa.Table, Mapping[str, StepLedger]]:
        keys = self._narrowed([by, *sums])
        # A task's record is a group of its own, so a retried task counts once.
        totals = keys.groupBy("split", by, "task", "record").agg(*(F.sum(name).alias(name) for name in sums))
        tasks = sum(branch.part.source.tasks for branch in self._branches)
        with plain_errors():
            table = to_arrow(added_up(totals, "task", tasks))
        add_records(table.sort_by("task")["record"].drop_null().to_pylist(), self.outcomes)
        schema = pa.schema({"split": pa.string()} | dict.fromkeys([by, *sums], pa.int64()))
        table = table.filter(pc.is_null(table["record"])).select(schema.names).cast(schema)
        return table.sort_by(by), {
            split: outcome.ledger.steps[-1] for split, outcome in self.outcomes.items()
        }


def _columns(
    progress: Progress, files: Sequence[DataFile], schema: pa.Schema, only: Sequence[str]
) -> DataFrame:
    names = [*_OWN, *only]
    return progress.restored(files, pa.schema(map(schema.field, names)), partial(read_columns, names=names))


def _key_frame(branches: Sequence[Branch], only: Sequence[str] | None = None) -> DataFrame:
    return union(each.rows() for each in _key_sources(branches, only))


def _key_sources(branches: Sequence[Branch], only: Sequence[str] | None = None) -> list[RowSource]:
    sources = []
    for branch in branches:
        *before, step = branch.plan.steps
        assert isinstance(step, MergingKernel)
        keys = {name: column.type for name, column in step.describe_keys(branch.plan.made[-1]).items()}
        schema = pa.schema(_OWN | {name: keys[name] for name in only or keys})
        rows = replace(branch, plan=branch.plan.with_steps([*before, step.each_row()]))
        sources.append(
            rows.source().then(partial(_keys, rows.task(), step, schema), from_arrow_schema(schema))
        )
    return sources


def _keys(task: Task, step: MergingKernel, schema: pa.Schema, batches: Batches) -> Batches:
    partition = start_task()
    outcomes: Outcomes = {}
    for split, keys in step.keys(task(batches, outcomes)):
        own = [pa.repeat(split, len(keys)), pa.nulls(len(keys), pa.int32()), pa.nulls(len(keys), pa.string())]
        yield pa.RecordBatch.from_arrays([*own, *map(keys.column, schema.names[len(own) :])], schema=schema)
    text = record(partition, outcomes)["record"][0].as_py()
    # Nulls would make these columns floats in pandas.
    integers = {field.name: 0 for field in schema if field.type == pa.int64()}
    yield pa.RecordBatch.from_pylist([integers | {"task": partition, "record": text}], schema)
