"""Run a plan that ends in a SequencePacker.

1. Tasks run the steps before it, fused, and give parcels of sequences and their outcome. These are kept on disk.
2. The driver gets the count of each cell, and plans the blocks.
3. One shuffle brings each group of blocks its parcels. Tasks fill the blocks, a group at a time.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkprep.accounting.ledger import StepLedger, count
from sparkprep.accounting.outcome import Outcome
from sparkprep.columnar.ragged import to_numpy, whole
from sparkprep.dataset.shards import SHARD_BYTES
from sparkprep.dataset.staging import Staging
from sparkprep.engine.plan import Plan
from sparkprep.errors import InputError, ParameterError
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.packing.layouts import CHANGED, Layout, lay_out
from sparkprep.kernels.packing.pack import Pack
from sparkprep.kernels.packing.shuffle_records import Rows, keyed, parcel_schema, wrap
from sparkprep.spark.columns import columns_of, schema_of
from sparkprep.spark.corpus.execution import (
    RECORDS,
    Outcomes,
    Work,
    added_up,
    blank_outcomes,
    collect,
    prepared,
    records,
)
from sparkprep.spark.corpus.parts import Part
from sparkprep.spark.fitting.counts import to_arrow
from sparkprep.spark.reading.ranges import cores
from sparkprep.spark.row_source import Batches, RowSource
from sparkprep.spark.session.failures import plain_errors
from sparkprep.spark.session.worker import start_task

log = logging.getLogger("sparkprep")

# What a task holds at once. No block depends on these.
WAITING_BYTES = 32 << 20
GROUP_TOKENS = (1 << 20, 1 << 22)  # The least and the most.

_COUNTS = ["split", "record", "cell", "weight", "tokens"]
_ROUTES = pa.schema(dict.fromkeys(["split", "cell", "group", "start", "stop"], pa.int64()))


def transform(frame: DataFrame, step: Kernel) -> DataFrame:
    """Nothing is persisted, since nothing would release it: the result reads `frame` again."""
    plan = Plan.of([step], columns_of(frame.schema))
    if not plan.steps:
        return frame
    if frame.isStreaming:
        raise ParameterError(
            "SequencePacker: a stream has no end to plan on. Pack each batch in foreachBatch."
        )
    return Packing([(Part(RowSource(frame, frame.schema), ("train",)), plan)]).frame("train")


def is_packed(work: Sequence[tuple[Part, Plan]]) -> bool:
    return any(step.merges_rows for _, plan in work for step in plan.steps)


@contextmanager
def packing(work: Sequence[tuple[Part, Plan]]) -> Iterator[Packing]:
    """Within this, the steps before the packer have run once and do not run again."""
    parcels = _parcels(work).persist(StorageLevel.DISK_ONLY)
    try:
        yield Packing(work, parcels)
    finally:
        parcels.unpersist()


class Packing:
    """Making one runs the job that counts. Then `outcomes` has all but the fingerprints and the shards."""

    def __init__(self, work: Sequence[tuple[Part, Plan]], parcels: DataFrame | None = None) -> None:
        self._work, self._parcels = work, parcels
        self._plans = {split: plan for part, plan in work for split in part.splits}
        self.outcomes = blank_outcomes(work)
        reporting = sum(part.source.tasks for part, _ in work)
        counts = _counts(_parcels(work, counts_only=True) if parcels is None else parcels, reporting)
        for record in counts["record"].drop_null().to_pylist():
            for split, outcome in json.loads(record).items():
                self.outcomes[split].merge(Outcome.from_dict(outcome))
        counts = counts.filter(pc.is_null(counts["record"]))
        self._cores = cores(work[0][0].source.frame.sparkSession)
        size = int(np.clip((pc.sum(counts["tokens"]).as_py() or 0) // (8 * self._cores), *GROUP_TOKENS))
        self._layouts: dict[str, Layout] = {}
        self._routes: dict[str, pa.RecordBatch] = {}
        for number, (split, plan) in enumerate(self._plans.items()):
            own = counts.filter(pc.equal(counts["split"], number))
            cells, weights, tokens = (to_numpy(whole(own[name])) for name in _COUNTS[2:])
            layout, routes = lay_out(_packer(plan), cells, weights, tokens, size)
            routes["split"] = np.full(len(routes["cell"]), number)
            self._layouts[split], self._routes[split] = layout, pa.RecordBatch.from_pydict(routes, _ROUTES)
            _account(self.outcomes[split], layout)

    def execute(self, target: Staging | None) -> Outcomes:
        """Fill the blocks. With no `target`, nothing is written."""
        log.info("Packing")
        fill = self._filling()

        def run(batches: Batches) -> Batches:
            return records(fill(batches), {}, target)

        frame = self._sorted(list(self._plans)).mapInArrow(run, RECORDS)
        outcomes = collect(
            [frame], {split: Outcome(o.ledger, o.profile) for split, o in self.outcomes.items()}
        )
        if any(outcomes[split].rows != layout.blocks for split, layout in self._layouts.items()):
            raise InputError(CHANGED)
        return outcomes

    def frame(self, split: str) -> DataFrame:
        """One split's blocks as a DataFrame."""
        fill = self._filling()

        def run(batches: Batches) -> Batches:
            start_task()
            return (blocks for _, blocks in fill(batches))

        return self._sorted([split]).mapInArrow(run, schema_of(self._plans[split].columns))

    def _filling(self) -> partial[Iterator[tuple[str, pa.RecordBatch]]]:
        schemas = [plan.schema for plan in self._plans.values()]
        return partial(_fill, list(zip(self._layouts, self._layouts.values(), schemas, strict=True)))

    def _sorted(self, splits: Sequence[str]) -> DataFrame:
        """These splits' parcels, once for each group that needs them, with each group's side by side."""
        parcels = _parcels(self._work) if self._parcels is None else self._parcels
        numbers = [list(self._plans).index(split) for split in splits]
        parcels = parcels.where(F.col("split").isin(numbers)).drop("record", "weight", "tokens")
        table = [self._routes[split] for split in splits]
        # `createDataFrame` would convert them row by row, unless the session has Arrow switched on.
        # Spark ends a worker that leaves its input unread, and a new one would load everything again.
        routes = parcels.sparkSession.range(0, 1, 1, 1).mapInArrow(
            lambda given: (batch for _ in given for batch in table), from_arrow_schema(_ROUTES)
        )
        layouts = [self._layouts[split] for split in splits]
        shards = sum(4 * each.blocks * each.step.length for each in layouts) // SHARD_BYTES + 1
        tasks = min(sum(each.groups for each in layouts), -(-shards // self._cores) * self._cores)
        # A left join, so that a row which was not counted is noticed.
        routed = parcels.join(routes.hint("broadcast"), ["split", "cell"], "left").drop("cell")
        return routed.repartition(max(1, tasks), "split", "group").sortWithinPartitions("split", "group")


def _packer(plan: Plan) -> Pack:
    if not plan.steps or not isinstance(step := plan.steps[-1], Pack):
        raise ParameterError(
            "SequencePacker: a split lacks its input column. Give every split the same columns."
        )
    return step


def _parcels(work: Sequence[tuple[Part, Plan]], counts_only: bool = False) -> DataFrame:
    """Parcels, each with the number of its split; and from each task, one row with its outcomes as `record`."""
    splits, frames = [split for part, _ in work for split in part.splits], []
    for part, plan in work:
        step = _packer(plan)
        rows = Plan.of([*plan.steps[:-1], step.sequences()], plan.given)
        source, task = prepared(part, rows)
        fields = parcel_schema(step, pa.schema({name: each.type for name, each in plan.made[-1].items()}))
        schema = pa.schema([("split", pa.int64()), ("record", pa.string()), *fields])
        if counts_only:
            schema = pa.schema(map(schema.field, _COUNTS))
        frames.append(source.then(_Wrapping(task, step, splits, schema), from_arrow_schema(schema)).rows())
    return reduce(lambda left, right: left.union(right), frames)


@dataclass(frozen=True)
class _Wrapping:
    task: Work
    step: Pack
    splits: list[str]
    schema: pa.Schema

    def __call__(self, batches: Batches) -> Batches:
        partition, size = start_task(), 0
        outcomes: Outcomes = {}
        waiting: dict[str, list[Rows]] = {}
        for split, batch in self.task.samples(batches, outcomes):
            waiting.setdefault(split, []).append(rows := keyed(self.step, batch))
            size += sum(each.nbytes for each in (rows.heads, *rows.tokens, *rows.kept))
            if size > WAITING_BYTES:
                yield from self._wrapped(waiting)
                size = 0
        yield from self._wrapped(waiting)
        record = json.dumps({split: outcome.to_dict() for split, outcome in outcomes.items()})
        row = {"split": -1, "cell": partition, "weight": 0, "tokens": 0, "record": record}
        yield pa.RecordBatch.from_pylist([row], self.schema)

    def _wrapped(self, waiting: dict[str, list[Rows]]) -> Batches:
        for split in list(waiting):
            for parcels in wrap(self.step, waiting.pop(split)):
                size = parcels.num_rows
                columns = [pa.repeat(self.splits.index(split), size), pa.nulls(size, pa.string())]
                columns += parcels.columns
                yield pa.RecordBatch.from_arrays(columns[: len(self.schema)], schema=self.schema)


def _counts(parcels: DataFrame, tasks: float) -> pa.Table:
    """A row for each cell, in order. A task's record is a cell of its own, so a retried task counts once."""
    sums = [F.sum(name).alias(name) for name in ("weight", "tokens")]
    totals = added_up(parcels.groupBy("split", "cell", "record").agg(*sums).select(*_COUNTS), "cell", tasks)
    schema = pa.schema({name: pa.string() if name == "record" else pa.int64() for name in _COUNTS})
    with plain_errors():
        return to_arrow(totals).cast(schema).sort_by([("split", "ascending"), ("cell", "ascending")])


def _account(outcome: Outcome, layout: Layout) -> None:
    """The tasks counted sequences. The step gives blocks."""
    step: StepLedger = outcome.ledger.steps[-1]
    step.rows_added = max(0, layout.blocks - step.rows_out)
    count(step.rows_dropped, "merged", max(0, step.rows_out - layout.blocks))
    count(step.notes, "padding", layout.blocks * layout.step.length - step.tokens_out)
    outcome.rows = step.rows_out = layout.blocks


def _fill(
    splits: Sequence[tuple[str, Layout, pa.Schema]], batches: Batches
) -> Iterator[tuple[str, pa.RecordBatch]]:
    for (number, group), parts in groupby(_by_group(batches), lambda part: part[0]):
        split, layout, schema = splits[number]
        yield split, layout.fill(group, [parcels for _, parcels in parts], schema)


def _by_group(batches: Batches) -> Iterator[tuple[tuple[int, int], pa.RecordBatch]]:
    for batch in batches:
        if batch["group"].null_count:
            raise InputError(CHANGED)
        splits, groups = to_numpy(batch["split"]), to_numpy(batch["group"])
        edges = np.flatnonzero(
            np.diff(splits, prepend=-1, append=-1) | np.diff(groups, prepend=-1, append=-1)
        )
        for start, stop in pairwise(edges.tolist()):
            yield (int(splits[start]), int(groups[start])), batch.slice(start, stop - start)
