"""Read the rows at given positions of an epoch, a window at a time and one window ahead."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby, islice

import numpy as np
import pyarrow as pa

from sparkprep.collate.arrays import Stored, unpack
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, is_list
from sparkprep.dataset.manifest import Shard
from sparkprep.dataset.shards import ShardReader, nullable
from sparkprep.kernels.column import Column
from sparkprep.loader.order import Order, Spans
from sparkprep.storage import Location

# Footers grow with the data, so a large dataset goes in rounds, and only one round's are in memory.
ROUND_BYTES = 8 << 30
ROUND_SHARDS = 64  # At least this many in a round, so that it spans the dataset.
GROUPS_A_READ = 4
CHUNK_BYTES = 4 << 20
_ONLY_WINDOW = "rows/0/0"  # The name of the first window of the first round.


@dataclass(frozen=True)
class Source:
    """The shards of one split, from one dataset or several."""

    shards: list[tuple[Location, Shard]]
    columns: dict[str, Column]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema({name: column.type for name, column in self.columns.items()})

    @property
    def rows(self) -> int:
        return sum(shard.rows for _, shard in self.shards)

    @property
    def identity(self) -> list[tuple[int, str]]:
        """Positions mean the same samples only in the same files, so the fingerprint would not do."""
        return [(shard.rows, shard.checksum) for _, shard in self.shards]

    @property
    def stored_bytes(self) -> int:
        """About what the rows take in memory. Padding compresses to nothing, so widths count too."""
        width = sum(column.width or 0 for column in self.columns.values())
        return sum(max(2 * shard.bytes, 4 * width * shard.rows) for _, shard in self.shards)

    def chunks(self) -> Iterator[pa.Table]:
        """Every row as stored, a few megabytes at a time."""
        return self.stream(min(1 << 16, max(1, CHUNK_BYTES * self.rows // max(1, self.stored_bytes))))

    def open(self, index: int) -> ShardReader:
        return ShardReader(*self.shards[index], self.schema)

    def stream(self, rows: int) -> Iterator[pa.Table]:
        """Every row as stored, at most `rows` at a time."""
        for index in range(len(self.shards)):
            yield from self.open(index).stream(rows)

    def read(self, order: Order, spans: Spans) -> Iterator[tuple[Stored, Ints]]:
        """Each window that `spans` touch: its rows as stored, and the indexes of the wanted ones, in order."""
        local = all(root.is_local for root, _ in self.shards)
        pool = ThreadPoolExecutor(min(4, pa.cpu_count()) if local else 16, "sparkprep-loader")
        try:
            ahead = None
            for window in _windows(self, order, spans, pool):
                ready = ahead and ahead.result()
                ahead = _start(window, self, order, pool)
                if ready:
                    yield ready
                del ready
            if ahead:
                yield ahead.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


class Cursor:
    """Hands out the wanted rows of a run of windows, any number at a time."""

    def __init__(self, windows: Iterator[tuple[Stored, Ints]]) -> None:
        self._windows = windows
        self._stored: Stored = {}
        self._indexes: Ints = np.arange(0)

    def take(self, count: int) -> Stored:
        parts = []
        while count:
            if not len(self._indexes):
                self._stored = {}  # Let go of this window before the one after next is read.
                self._stored, self._indexes = next(self._windows)
            indexes, self._indexes = self._indexes[:count], self._indexes[count:]
            parts.append(take(self._stored, indexes))
            count -= len(indexes)
        return concatenate(parts)


@dataclass(frozen=True)
class _Window:
    name: str
    rows: int
    reads: list[tuple[ShardReader, list[int], int]]  # A shard, some row groups, and their first row here.
    wanted: Spans  # From the window's first position.


def read_passes(source: Source, order: Order, spans: Spans) -> Iterator[tuple[Stored, Ints]]:
    """As `Source.read`, for positions that run on through the epochs from 0."""
    rows, everything = source.rows, None
    for epoch in range(spans[0][0] // rows, -(-spans[-1][1] // rows)):
        own, wanted = replace(order, epoch=epoch), within(spans, epoch * rows, (epoch + 1) * rows)
        if wanted and everything:  # A source that fits one window is read once, however often it repeats.
            indexes = own.permutation(rows, _ONLY_WINDOW)
            yield everything, arrange(everything, indexes, wanted, own, source.columns)
        elif wanted:
            for stored, indexes in source.read(own, wanted):
                everything = stored if len(next(iter(stored.values()))) == rows else None
                yield stored, indexes
                del stored


def take(stored: Stored, indexes: Ints) -> Stored:
    return {
        name: values.take(indexes, 0) if isinstance(values, np.ndarray) else values.take(from_numpy(indexes))
        for name, values in stored.items()
    }


def concatenate(parts: Sequence[Stored]) -> Stored:
    if len(parts) == 1:
        return parts[0]
    return {
        name: (np.concatenate if isinstance(values, np.ndarray) else pa.concat_arrays)(
            [p[name] for p in parts]
        )
        for name, values in parts[0].items()
    }


def sequence_columns(columns: Mapping[str, Column]) -> list[str]:
    """The columns that tell how long a row is: stored lengths, and lists of ids that are not padded."""
    return [
        name
        for name, column in columns.items()
        if (column.role == "length" and not is_list(column.type))
        or (column.role == "ids" and column.width is None and is_list(column.type))
    ]


def _windows(source: Source, order: Order, spans: Spans, pool: Executor) -> Iterator[_Window]:
    shards = [shard for _, shard in source.shards]
    rounds = max(1, min(sum(shard.bytes for shard in shards) // ROUND_BYTES, len(shards) // ROUND_SHARDS))
    start = 0
    for number, members in enumerate(order.deal(len(shards), rounds, "shards")):
        stop = start + sum(shards[index].rows for index in members)
        if wanted := within(spans, start, stop):
            yield from _round(list(pool.map(source.open, members)), order, wanted, str(number))
        start = stop


def _round(readers: list[ShardReader], order: Order, spans: Spans, name: str) -> Iterator[_Window]:
    groups = np.array(
        [
            (shard, group, rows, size)
            for shard, reader in enumerate(readers)
            for group, (rows, size) in enumerate(reader.groups())
            if rows
        ]
    )
    hands = min(len(groups), -(-int(groups[:, 3].sum()) // order.buffer_bytes))
    start = 0
    for number, hand in enumerate(order.deal(len(groups), hands, f"groups/{name}")):
        rows = int(groups[hand, 2].sum())
        if wanted := within(spans, start, start + rows):
            yield _Window(f"rows/{name}/{number}", rows, list(_reads(readers, groups[hand].tolist())), wanted)
        start += rows


def within(spans: Spans, start: int, stop: int) -> Spans:
    return [
        (max(low, start) - start, min(high, stop) - start)
        for low, high in spans
        if max(low, start) < min(high, stop)
    ]


def _reads(
    readers: list[ShardReader], groups: list[list[int]]
) -> Iterator[tuple[ShardReader, list[int], int]]:
    first = 0
    for shard, members in groupby(groups, lambda group: group[0]):
        while some := list(islice(members, GROUPS_A_READ)):
            yield readers[shard], [group[1] for group in some], first
            first += sum(group[2] for group in some)


def _start(window: _Window, source: Source, order: Order, pool: Executor) -> Future[tuple[Stored, Ints]]:
    # The threads fill arrays made here. Joining their parts afterwards would double the memory.
    matrices = {
        name: np.empty((window.rows, *like.shape[1:]), like.dtype)
        for name, like in unpack(nullable(source.schema).empty_table(), source.columns).items()
        if isinstance(like, np.ndarray)
    }

    def read(reader: ShardReader, groups: list[int], first: int) -> Stored:
        part = unpack(reader.read(groups), source.columns)
        for name, matrix in matrices.items():
            values = part.pop(name)
            matrix[first : first + len(values)] = values
        return part

    def finish() -> tuple[Stored, Ints]:
        indexes = order.permutation(window.rows, window.name)
        found = matrices | concatenate([part.result() for part in parts])
        stored = {name: found[name] for name in source.columns}
        return stored, arrange(stored, indexes, window.wanted, order, source.columns)

    # Tasks start in the order given, so `finish` never waits for one that lacks a thread.
    parts = [pool.submit(read, *each) for each in window.reads]
    return pool.submit(finish)


def arrange(stored: Stored, indexes: Ints, spans: Spans, order: Order, columns: Mapping[str, Column]) -> Ints:
    """The part of a window's `indexes` that `spans` cover, after any grouping by length."""
    if order.pool_rows:
        lengths = np.zeros(len(indexes), np.int64)
        for values in map(stored.get, sequence_columns(columns)):
            lengths = np.maximum(
                lengths, values if isinstance(values, np.ndarray) else Ragged.of(values).lengths
            )
        indexes = indexes[order.by_length(lengths[indexes])]
    wanted = [indexes[low:high] for low, high in spans]
    return wanted[0] if len(wanted) == 1 else np.concatenate(wanted)
