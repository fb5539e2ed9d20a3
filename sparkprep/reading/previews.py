"""The rows of a preview: the first few of each partition."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

import pyarrow as pa

from sparkprep.accounting.ledger import FILTERED
from sparkprep.executors.base import Batches, Rows, work_of
from sparkprep.executors.spark import column, on_spark
from sparkprep.formats.files.column_names import SKIPPED
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.reading import Tasks, plan
from sparkprep.reading.source import RowSource

PREVIEW_ROWS, PREVIEW_TASKS, _PREVIEW_BYTES = 2000, 32, 8 << 20


def spread(files: Sequence[TextFile], divisible: bool, is_cut: bool) -> Tasks:
    """A preview's tasks: ranges from all over the input. With `is_cut`, only their starts."""
    ranges = [each for run in plan(files, PREVIEW_TASKS // 2, divisible) for each in run]
    size = sum(min(each.file.weight, _PREVIEW_BYTES // PREVIEW_TASKS) for each in ranges)
    ranges = ranges[:: math.ceil(size / _PREVIEW_BYTES)]
    if is_cut:
        most = max(_PREVIEW_BYTES // len(ranges), _PREVIEW_BYTES // PREVIEW_TASKS)
        ranges = [each._replace(stop=min(each.start + most, each.stop or 1 << 62)) for each in ranges]
    step = math.ceil(len(ranges) / PREVIEW_TASKS)
    return [ranges[start : start + step] for start in range(0, len(ranges), step)]


def previewed(source: RowSource) -> RowSource:
    if isinstance(source.origin, Rows) and source.read:
        tasks = replace(source.origin, size=0).collect().to_batches(1)
        first = _shared(source.read(iter([task])) for task in tasks)
        return replace(source, origin=source.executor.tasks([first], 0), read=_own_batches)
    executor, frame = on_spark(source.executor), source.frame()
    if SKIPPED in frame.columns:
        frame = frame.where(~column(SKIPPED).eqNullSafe(FILTERED))
    heads = executor.rows_of(frame.coalesce(PREVIEW_TASKS // 4)).map(_head)
    rows = executor.each([_shared(iter([head]) for head in executor.collect(heads))], iter, heads.schema, 0)
    return replace(source, origin=executor.frame(rows, source.schema), read=None)


def _shared(partitions: Iterable[Batches]) -> list[pa.RecordBatch]:
    """PREVIEW_ROWS in all. Partitions give equal shares, and make up for those that have too few."""
    waiting: dict[int, Batches] = dict(enumerate(filter(len, batches) for batches in partitions))
    taken: list[list[pa.RecordBatch]] = [[] for _ in waiting]
    left = PREVIEW_ROWS
    while left and waiting:
        share = max(1, left // len(waiting))
        for number, batches in list(waiting.items()):
            if not left or (batch := next(batches, None)) is None:
                del waiting[number]
                continue
            taken[number].append(batch[:share])
            left -= len(batch[:share])
            if len(batch) > share:
                waiting[number] = chain([batch[share:]], batches)
    held = list(chain.from_iterable(taken))
    return held and pa.Table.from_batches(held).combine_chunks().to_batches()


def _head(batches: Batches) -> Batches:
    return iter(_shared([batches]))


def _own_batches(tasks: Batches) -> Batches:
    return chain.from_iterable(work_of(tasks))
