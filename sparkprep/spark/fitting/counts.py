"""Count on the executors, for several estimators in one pass. The driver gets only the tokens that are kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkprep.columnar.counter import Counter
from sparkprep.columnar.ragged import from_numpy, to_numpy, whole
from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Runner
from sparkprep.errors import InputError
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.tally import MAX_LABELS, MAX_WORDS, Count, Counts, Tally
from sparkprep.spark.columns import columns_of
from sparkprep.spark.corpus.parts import Part, by_split, skipped, training_split
from sparkprep.spark.row_locations import Locate, by_file
from sparkprep.spark.row_source import Batches
from sparkprep.spark.session.failures import plain_errors
from sparkprep.spark.session.worker import start_task

# A word's item is 0, and an item's word is empty.
_SCHEMA = pa.schema({"which": pa.int32(), "word": pa.string(), "item": pa.int64(), "count": pa.int64()})
_KEY = ("which", "word", "item")
_ORDER = [("count", "descending"), ("item", "ascending"), ("word", "ascending")]
_TOO_MANY = -1  # As the count of the one row that stands for a result past the limit.


def count(parts: Sequence[Part], steps: Sequence[Kernel]) -> list[Counts]:
    """The result of each `Tally` among these steps."""
    wanted = [step.count for step in steps if isinstance(step, Tally)]
    frames = [frame for part in parts if (frame := _partial(part, steps, training_split(parts))) is not None]
    # Branches that filter on an aggregate share one shuffle. A filter on the key would run the pass for each.
    totals = (
        reduce(_union, frames)
        .repartition(*_KEY)  # Tasks have added up their own counts, so Spark need not try before the shuffle.
        .groupBy(*_KEY)
        .agg(F.sum("count").alias("count"), F.max("which").alias("branch"))
    )
    kept = reduce(_union, (_kept(totals, which, each) for which, each in enumerate(wanted)))
    with plain_errors():
        table = to_arrow(kept).cast(_SCHEMA).sort_by(_ORDER)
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


def to_arrow(frame: DataFrame) -> pa.Table:
    if hasattr(type(frame), "toArrow"):
        return frame.toArrow()
    return pa.Table.from_pandas(frame.toPandas(), preserve_index=False)  # Spark 3.


def _union(left: DataFrame, right: DataFrame) -> DataFrame:
    return left.union(right)


def _kept(totals: DataFrame, which: int, wanted: Count) -> DataFrame:
    rows = totals.where((F.col("branch") == which) & (F.col("count") >= wanted.min_count))
    rows, most = rows.select(*_SCHEMA.names), _most(wanted)
    if (limit := most + 1 if wanted.label_kind else wanted.limit) is not None and limit <= most + 1:
        return rows.orderBy(F.desc("count"), "item", "word").limit(limit)
    # The rows wait for their number, which the same shuffle gives. Past the limit, none leaves the executors.
    size = rows.agg(F.count("*").alias("size"))
    refusal = size.where(F.col("size") > most).select(*map(F.lit, (which, "", 0, _TOO_MANY)))
    return rows.crossJoin(size.where(F.col("size") <= most).hint("broadcast")).drop("size").union(refusal)


def _most(wanted: Count) -> int:
    return MAX_LABELS if wanted.label_kind else MAX_WORDS


def _partial(part: Part, steps: Sequence[Kernel], train: str) -> DataFrame | None:
    """Each task's counts, or None if nothing of this part is counted."""
    given, plans = columns_of(part.source.schema), {}
    for split in part.splits:
        counted = [
            place
            for place, step in enumerate(steps)
            if isinstance(step, Tally)
            and (
                split == train
                or (_counts_held_out(step, train in part.splits) and _reaches(steps[:place], step, given))
            )
        ]
        if counted:
            ours = [
                s for n, s in enumerate(steps[: counted[-1] + 1]) if n in counted or not isinstance(s, Tally)
            ]
            plans[split] = Plan.of(ours, given).select([]).pruned()
    if not plans:
        return None
    source = part.select([name for plan in plans.values() for name in plan.inputs]).source
    numbers = [step.count for step in steps if isinstance(step, Tally)]
    counting = _Counting(plans, part.splits, train, numbers, source.locate)
    return source.then(counting, from_arrow_schema(_SCHEMA)).rows()


def _counts_held_out(tally: Tally, same_input: bool) -> bool:
    """A new tag in a file of its own means another scheme of tags, which is an error."""
    return tally.count.held_out and (same_input or tally.count.label_kind != "tags")


def _reaches(before: Sequence[Kernel], tally: Tally, given: Mapping[str, object]) -> bool:
    """Held-out rows may have no labels at all."""
    return set(tally.inputs) <= set(Plan.of([s for s in before if not isinstance(s, Tally)], given).columns)  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Counting:
    plans: dict[str, Plan]
    splits: Sequence[str]
    train: str
    wanted: list[Count]
    locate: Locate | None

    def __call__(self, batches: Batches) -> Batches:
        start_task()
        runners, tallies = {}, []
        for split, plan in self.plans.items():
            steps = [replace(s, counter=Counter()) if isinstance(s, Tally) else s for s in plan.steps]
            runners[split] = Runner(replace(plan, steps=tuple(steps)), drop_nulls=False)
            tallies += [(step, split == self.train) for step in steps if isinstance(step, Tally)]
        for batch in batches:
            for split, rows in by_split(batch, self.splits):
                if split in runners:
                    for _ in runners[split].run(
                        rows, by_file(rows, self.plans[split], self.locate), skipped(rows)
                    ):
                        yield from (self._drain(*each) for each in tallies if each[0].counter.full)
        yield from (self._drain(*each) for each in tallies)

    def _drain(self, tally: Tally, weight: bool) -> pa.RecordBatch:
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
        columns = [from_numpy(np.full(size, which, np.int32)), word, item, counts if weight else zeros]
        return pa.RecordBatch.from_arrays(columns, schema=_SCHEMA)
