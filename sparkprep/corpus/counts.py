"""Count in the tasks, for several estimators in one pass. The driver gets few of the tokens."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.counter import Counter
from sparkprep.columnar.ragged import from_numpy, to_numpy, whole
from sparkprep.corpus.branches import Branch, BranchWork
from sparkprep.corpus.grouping import aggregated, hashed, integers, only
from sparkprep.corpus.progress import Progress
from sparkprep.errors import InputError
from sparkprep.executors.base import Batches, Rows, union
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.tally import MAX_LABELS, MAX_WORDS, Count, Counts, Tally

# A word's item is 0, and an item's word is empty.
_SCHEMA = pa.schema({"which": pa.int32(), "word": pa.string(), "item": pa.int64(), "count": pa.int64()})
_HISTOGRAM = pa.schema({"which": pa.int32(), "count": pa.int64(), "tokens": pa.int64()})
_KEY = ("which", "word", "item")
_ORDER = [("count", "descending"), ("item", "ascending"), ("word", "ascending")]

# For a small input an exchange takes longer than the counting, so the driver adds up what the tasks counted.
SMALL_INPUT_BYTES, DRIVER_BYTES = 256 << 20, 128 << 20


def count(branches: Sequence[Branch], wanted: Sequence[Count], progress: Progress) -> list[Counts]:
    """The result of each of these counts, for which the branches have a `Tally`."""

    def counted() -> pa.Table:
        logging.getLogger("sparkprep").info("Counting")
        partials = union(filter(None, (_partial(branch, wanted) for branch in branches)))
        table = _added_on_driver(partials, wanted)
        return _added_in_tasks(partials, wanted) if table is None else table

    table = progress.table(["counts", [branch.plan.steps for branch in branches]], counted)
    results = []
    for which, each in enumerate(wanted):
        rows = _own(table, which)
        _check_size(each, rows.num_rows)
        tokens = whole(rows["item" if each.integers else "word"])
        results.append(Counts(tokens, to_numpy(whole(rows["count"]))))
    return results


def _added_on_driver(partials: Rows, wanted: Sequence[Count]) -> pa.Table | None:
    """None if the input is large, or turns out to have too many different tokens."""
    if partials.size > SMALL_INPUT_BYTES or partials.tasks == math.inf:
        return None
    table = partials.map(partial(_within, DRIVER_BYTES / partials.tasks)).collect()
    if table["which"].null_count:
        return None
    batches = [batch for batch in table.to_batches() if len(batch)]
    likely = (
        _likely([batch for batch in batches if batch["which"][0].as_py() == which], each)
        for which, each in enumerate(wanted)
    )
    return _commonest(pa.concat_tables(likely), wanted)


def _within(most_bytes: float, batches: Batches) -> Batches:
    """A task with too much stops, with a row of nulls."""
    for batch in batches:
        most_bytes -= batch.nbytes
        if most_bytes < 0:
            yield pa.RecordBatch.from_pylist([{}], _SCHEMA)
            return
        yield batch


def _likely(batches: list[pa.RecordBatch], wanted: Count) -> pa.Table:
    """The counts, less those of tokens that cannot be kept. A token is in each batch once at most."""
    rows, key = pa.Table.from_batches(batches, _SCHEMA), "item" if wanted.integers else "word"
    limit, least = _limit(wanted), wanted.min_count
    if limit and len(largest := max(batches, key=len, default=rows)) >= limit:
        least = max(least, int(np.sort(to_numpy(largest["count"]))[-limit]))
    # To reach `least`, a token needs its share of that in one of the batches.
    if (share := least / max(1, len(batches))) <= 1:
        return rows
    return rows.filter(pc.is_in(rows[key], rows[key].filter(pc.greater_equal(rows["count"], share)).unique()))


def _added_in_tasks(partials: Rows, wanted: Sequence[Count]) -> pa.Table:
    """A histogram of the totals tells which are common enough. Past a limit, none leaves the tasks."""
    partials = partials.hold().measured()
    if partials.size <= DRIVER_BYTES:
        return _commonest(partials.collect(), wanted)
    totals = partials.exchange(partial(hashed, _KEY)).map(partial(_commonest_of_partition, wanted)).hold()
    histogram = totals.map(_histogram, _HISTOGRAM).collect().sort_by([("count", "descending")])
    least = np.zeros(len(wanted), np.int64)
    for which, each in enumerate(wanted):
        own, limit = _own(histogram, which), _limit(each)
        tokens = np.cumsum(integers("tokens", own))
        _check_size(each, min(int(tokens.max(initial=0)), limit or math.inf))
        if limit and tokens.max(initial=0) > limit:
            least[which] = integers("count", own)[np.searchsorted(tokens, limit)]
    common = only(totals, lambda batch: integers("count", batch) >= least[integers("which", batch)])
    return _commonest(common.collect(), wanted)


def _commonest_of_partition(wanted: Sequence[Count], batches: Batches) -> Batches:
    return iter(_commonest(pa.Table.from_batches(batches, _SCHEMA), wanted).to_batches())


def _commonest(counts: pa.Table, wanted: Sequence[Count]) -> pa.Table:
    """For each of the `wanted`, the totals that it keeps, in order."""
    totals = counts.group_by(_KEY).aggregate([("count", "sum")])
    totals = totals.select([*_KEY, "count_sum"]).rename_columns(_SCHEMA.names)
    kept = []
    for which, each in enumerate(wanted):
        own, limit, least = _own(totals, which), _limit(each), each.min_count
        if limit and limit < own.num_rows:
            least = max(least, int(np.sort(integers("count", own))[-limit]))
        kept.append(own.filter(pc.greater_equal(own["count"], least)).sort_by(_ORDER).slice(0, limit))
    return pa.concat_tables(kept)


def _histogram(totals: Batches) -> Batches:
    each_once = (
        pa.record_batch([batch["which"], batch["count"], pa.repeat(1, len(batch))], schema=_HISTOGRAM)
        for batch in totals
    )
    return aggregated(["which", "count"], {"tokens": "sum"}, each_once)


def _own(table: pa.Table, which: int) -> pa.Table:
    return table.filter(pc.equal(table["which"], which))


def _limit(wanted: Count) -> int | None:
    return None if wanted.label_kind else wanted.limit


def _check_size(wanted: Count, tokens: float) -> None:
    most = MAX_LABELS if wanted.label_kind else MAX_WORDS
    if tokens > most:
        way = "Is this the right column?" if wanted.label_kind else "Set maxWords (--max-words) or minCount."
        raise InputError(f"{wanted.stage}: {wanted.columns[0]!r} has over {most:,} different values. {way}")


def _partial(branch: Branch, wanted: Sequence[Count]) -> Rows | None:
    """Each task's counts, or None if nothing of this branch is counted."""
    plan, trains = branch.plan.select([]), branch.part.trains

    def used(training: bool) -> list[int]:
        steps = {n: s for n, s in enumerate(plan.steps) if not isinstance(s, Tally) or s.training == training}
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
    return branch.source().rows().map(counting, _SCHEMA)


@dataclass(frozen=True)
class _Counting:
    task: BranchWork
    wanted: Sequence[Count]

    def __call__(self, batches: Batches) -> Batches:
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
        zeros = from_numpy(np.zeros(len(tokens), np.int64))
        word, item = (pa.repeat("", len(tokens)), tokens) if tally.count.integers else (tokens, zeros)
        columns = [np.full(len(tokens), which, np.int32), word, item, counts if tally.training else zeros]
        return pa.RecordBatch.from_arrays(columns, schema=_SCHEMA)
