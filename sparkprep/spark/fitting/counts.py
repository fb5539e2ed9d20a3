"""Count on the executors, for several estimators in one pass. The driver gets few of the tokens."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkprep.columnar.counter import Counter
from sparkprep.columnar.ragged import from_numpy, to_numpy, whole
from sparkprep.errors import InputError
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.tally import MAX_LABELS, MAX_WORDS, Count, Counts, Tally
from sparkprep.spark.corpus.branches import Branch, Task
from sparkprep.spark.corpus.progress import Progress
from sparkprep.spark.row_source import Batches, union
from sparkprep.spark.session.absent import LocalFrame
from sparkprep.spark.session.cluster import to_arrow
from sparkprep.spark.session.failures import plain_errors
from sparkprep.spark.session.worker import start_task

# A word's item is 0, and an item's word is empty.
_SCHEMA = pa.schema({"which": pa.int32(), "word": pa.string(), "item": pa.int64(), "count": pa.int64()})
_PACKED = pa.schema({"counts": pa.binary()})
_KEY = ("which", "word", "item")
_ORDER = [("count", "descending"), ("item", "ascending"), ("word", "ascending")]
_TOO_MANY = -1  # As the count of the one row that stands for a result past the limit.

# For a small input a shuffle takes longer than the counting, so the driver adds up what the tasks counted.
SMALL_INPUT_BYTES, DRIVER_BYTES = 256 << 20, 128 << 20


def count(
    branches: Sequence[Branch], wanted: Sequence[Count], progress: Progress | None = None
) -> list[Counts]:
    """The result of each of these counts, for which the branches have a `Tally`."""

    def counted() -> pa.Table:
        logging.getLogger("sparkprep").info("Counting")
        table = _added_on_driver(branches, wanted)
        if table is None:
            table = _added(_partials(branches, wanted), wanted)
        return table.cast(_SCHEMA).sort_by(_ORDER)

    table = (progress or Progress()).table(["counts", [branch.plan.steps for branch in branches]], counted)
    results = []
    for which, each in enumerate(wanted):
        rows = table.filter(pc.equal(table["which"], which))
        if rows.num_rows > (most := _most(each)) or pc.any(pc.equal(rows["count"], _TOO_MANY)).as_py():
            way = (
                "Is this the right column?" if each.label_kind else "Set maxWords (--max-words) or minCount."
            )
            raise InputError(f"{each.stage}: {each.columns[0]!r} has over {most:,} different values. {way}")
        results.append(
            Counts(whole(rows["item" if each.integers else "word"]), to_numpy(whole(rows["count"])))
        )
    return results


def _added(counts: DataFrame, wanted: Sequence[Count]) -> pa.Table:
    # Branches that filter on an aggregate share one shuffle. A filter on the key would run the pass for each.
    totals = (
        counts.repartition(*_KEY)  # Tasks have added up their own counts, so Spark need not try before this.
        .groupBy(*_KEY)
        .agg(F.sum("count").alias("count"), F.max("which").alias("branch"))
    )
    with plain_errors():
        return to_arrow(union(_kept(totals, which, each) for which, each in enumerate(wanted)))


def _added_on_driver(branches: Sequence[Branch], wanted: Sequence[Count]) -> pa.Table | None:
    """None if the input is large, or turns out to have too many different tokens."""
    sources = [branch.source() for branch in branches]
    tasks, size = sum(source.tasks for source in sources), sum(source.size for source in sources)
    if isinstance(sources[0].frame, LocalFrame):
        local: Any = _partials(branches, wanted, math.inf)
        packed = pa.Table.from_batches(local.batches(), _PACKED)["counts"]
    elif tasks < math.inf and size <= SMALL_INPUT_BYTES:
        with plain_errors():
            packed = to_arrow(_partials(branches, wanted, DRIVER_BYTES / tasks))["counts"]
    else:
        return None
    if packed.null_count:
        return None
    batches = [pa.ipc.read_record_batch(each.as_buffer(), _SCHEMA) for each in packed]
    return pa.concat_tables(
        _commonest([batch for batch in batches if len(batch) and batch["which"][0].as_py() == which], each)
        for which, each in enumerate(wanted)
    )


def _commonest(batches: list[pa.RecordBatch], wanted: Count) -> pa.Table:
    rows, key = pa.Table.from_batches(batches, _SCHEMA), "item" if wanted.integers else "word"
    limit, least = None if wanted.label_kind else wanted.limit, wanted.min_count
    if limit and len(largest := max(batches, key=len, default=rows)) >= limit:
        least = max(least, int(np.sort(to_numpy(largest["count"]))[-limit]))
    # A token is in each batch once at most, so to reach `least` it needs its share of that in one of them.
    if (share := least / max(1, len(batches))) > 1:
        rows = rows.filter(
            pc.is_in(rows[key], rows[key].filter(pc.greater_equal(rows["count"], share)).unique())
        )
    totals = rows.group_by(_KEY).aggregate([("count", "sum")])
    totals = totals.select([*_KEY, "count_sum"]).rename_columns(_SCHEMA.names)
    if limit and limit < totals.num_rows:
        least = max(least, int(np.sort(to_numpy(whole(totals["count"])))[-limit]))
    return totals.filter(pc.greater_equal(totals["count"], least)).sort_by(_ORDER).slice(0, limit)


def _packed(most_bytes: float, batches: Batches) -> Batches:
    """Each batch as one value, which the JVM passes on without a look. A task with too much stops, with a null."""
    for batch in batches:
        fits = (most_bytes := most_bytes - batch.nbytes) >= 0
        yield pa.record_batch(
            [pa.array([batch.serialize().to_pybytes() if fits else None], pa.binary())], _PACKED
        )
        if not fits:
            return


def _kept(totals: DataFrame, which: int, wanted: Count) -> DataFrame:
    rows = totals.where((F.col("branch") == which) & (F.col("count") >= wanted.min_count))
    rows, most = rows.select(*_SCHEMA.names), _most(wanted)
    if (limit := most + 1 if wanted.label_kind else wanted.limit) is not None and limit <= most + 1:
        return rows.orderBy(F.desc("count"), "item", "word").limit(limit)
    # The rows wait for their number, which the same shuffle gives. Past the limit, none leaves the executors.
    size = rows.agg(F.count("*").alias("size"))
    refusal = size.where(F.col("size") > most).select(*map(F.lit, (which, "", 0, _TOO_MANY)))
    # The one row goes on the left: Sail makes a batch of each row on that side.
    return size.where(F.col("size") <= most).hint("broadcast").crossJoin(rows).drop("size").union(refusal)


def _most(wanted: Count) -> int:
    return MAX_LABELS if wanted.label_kind else MAX_WORDS


def _partials(
    branches: Sequence[Branch], wanted: Sequence[Count], most_bytes: float | None = None
) -> DataFrame:
    """With `most_bytes` for each task, the counts are packed for the driver."""
    frames = (_partial(branch, wanted, most_bytes) for branch in branches)
    return union(frame for frame in frames if frame is not None)


def _partial(branch: Branch, wanted: Sequence[Count], most_bytes: float | None) -> DataFrame | None:
    """Each task's counts, or None if nothing of this branch is counted."""
    plan, trains = branch.plan.select([]), branch.part.trains

    def used(training: bool) -> list[int]:
        steps = {n: s for n, s in enumerate(plan.steps) if not isinstance(s, Tally) or s.training == training}
        if not trains:  # A new tag in a file of its own means another scheme of tags, which is an error.
            steps = {
                n: s for n, s in steps.items() if not isinstance(s, Tally) or s.count.label_kind != "tags"
            }
        last = max((number for number, step in steps.items() if isinstance(step, Tally)), default=-1)
        return plan.used([number for number in steps if number <= last])

    own, held_out = used(trains), used(False) if len(branch.possible_splits) > 1 else []
    if not own:
        return None
    numbers = sorted({*own, *held_out})
    splitting = min((n for n in numbers if plan.steps[n].splits), default=-1)
    skips = {
        split: {place for place, n in enumerate(numbers) if n not in (held_out if split else own)}
        for split in range(len(SPLITS))
    }
    # Until they are split, held-out rows go with the training rows.
    skips[0] -= {p for p, n in enumerate(numbers) if n <= splitting and not isinstance(plan.steps[n], Tally)}
    branch = replace(branch, plan=plan.only(numbers))
    counting = _Counting(branch.task(drop_nulls=False, skips=skips), wanted)
    counts = branch.source().then(counting, from_arrow_schema(_SCHEMA))
    if most_bytes is not None:
        counts = counts.then(partial(_packed, most_bytes), from_arrow_schema(_PACKED))
    return counts.rows()


@dataclass(frozen=True)
class _Counting:
    task: Task
    wanted: Sequence[Count]

    def __call__(self, batches: Batches) -> Batches:
        start_task()
        steps = tuple(
            replace(s, counter=Counter()) if isinstance(s, Tally) else s for s in self.task.plan.steps
        )
        tallies = [step for step in steps if isinstance(step, Tally)]
        runner = replace(self.task, plan=replace(self.task.plan, steps=steps)).runner()
        for batch in batches:
            for _ in self.task.run(runner, batch):
                yield from (self._drain(tally) for tally in tallies if tally.counter.full)
        yield from map(self._drain, tallies)

    def _drain(self, tally: Tally) -> pa.RecordBatch:
        tally.counter.add(pa.array([], pa.int64() if tally.count.integers else pa.string()))
        counted = tally.counter.drain()
        if tally.count.exclude:
            excluded = pa.array(tally.count.exclude, counted["token"].type)
            counted = counted.filter(pc.invert(pc.is_in(counted["token"], excluded)))
        tokens, counts = counted.columns
        which = next(place for place, each in enumerate(self.wanted) if each is tally.count)
        size = len(tokens)
        zeros = from_numpy(np.zeros(size, np.int64))
        word, item = (pa.repeat("", size), tokens) if tally.count.integers else (tokens, zeros)
        columns = [
            from_numpy(np.full(size, which, np.int32)),
            word,
            item,
            counts if tally.training else zeros,
        ]
        return pa.RecordBatch.from_arrays(columns, schema=_SCHEMA)
