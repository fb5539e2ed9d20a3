"""Pack sequences into blocks. With length=6 and eos_id=0, the rows [1, 2], [3, 4, 5] and [6] can become

    best-fit   input_ids [3, 4, 5, 0, 6, 0] [1, 2, 0]     seq_lengths [4, 2] [3]
    concat     input_ids [1, 2, 0, 3, 4, 5] [0, 6, 0]     seq_lengths [3, 3] [1, 2]

The blocks are planned from the counts of the corpus's cells, and filled one group of blocks at a time.

`sequences` explains the line, cells and records. The plan maps ranges of the line to blocks. A deck is a
run of neighbouring cells. Each group receives every deck that its ranges touch, and sorts it to find each
sequence's position in the line. The size of the groups has no effect on the blocks.

>>> step, ids = PackOptions(input_col="ids", length=3), pa.list_(pa.int32())
>>> [records] = wrap(step, [keyed(step, pa.record_batch([pa.array([[5], [6, 7]], ids)], ["input_ids"]))])
>>> layout, routes = lay_out(step, *(to_numpy(records[name]) for name in ("cell", "weight", "tokens")), 100)
>>> sent = pa.RecordBatch.from_pydict(dict(zip(records.schema.names, records.columns)) | routes)
>>> layout.fill(0, [sent], pa.schema({"input_ids": ids, "seq_lengths": ids})).to_pylist()
[{'input_ids': [6, 7, 5], 'seq_lengths': [2, 1]}]
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkprep.columnar.hashing import GOLDEN, mix
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, offsets_of, ranges, string_bytes, to_numpy
from sparkprep.errors import InputError
from sparkprep.kernels.base import ANYTHING, Kernel, Schema
from sparkprep.kernels.column import Column
from sparkprep.kernels.corpus import BySplit, MergingKernel
from sparkprep.kernels.packing.sequences import (
    CELL_BITS,
    KeyedRows,
    PackOptions,
    Sequences,
    keyed,
    record_schema,
    run_edges,
    units,
    unwrap,
    wrap,
)


@dataclass(frozen=True)
class Placements:
    """Which rows go into which blocks, with the rows numbered from longest to shortest.

    Entry `i` gives `each[i]` rows to each of `count[i]` blocks, starting at row `start[i]` and block `block[i]`.
    """

    start: Ints
    block: Ints
    count: Ints
    each: Ints

    @property
    def blocks(self) -> int:
        return int((self.block + self.count).max(initial=0))

    @property
    def stop(self) -> Ints:
        return self.start + self.count * self.each

    def within(self, first: Ints | int, stop: Ints | int) -> Placements:
        """The parts that fill the blocks from `first` to `stop`."""
        block = np.maximum(self.block, first)
        count = np.minimum(self.block + self.count, stop) - block
        start = self.start + (block - self.block) * self.each
        return Placements(start, block, count, self.each).take(count > 0)

    def take(self, which: Ints) -> Placements:
        return Placements(self.start[which], self.block[which], self.count[which], self.each[which])

    def assign(self) -> tuple[Ints, Ints]:
        """Each row's place in the line, and its block."""
        blocks = np.repeat(ranges(self.block, self.count), np.repeat(self.each, self.count))
        return ranges(self.start, self.count * self.each), blocks


def best_fit(lengths: Ints, counts: Ints, length: int) -> Placements:
    """Best-fit-decreasing on a histogram of lengths. Its time depends on the distinct lengths, not on the rows.

    `lengths` are descending, between `length` and 1. It uses as many blocks as placing row by row would.
    Two rows of 6 tokens, one of 4 and three of 2, in blocks of 10:

    >>> placed = best_fit(np.array([6, 4, 2]), np.array([2, 1, 3]), 10)
    >>> placed.blocks, placed.within(0, 3).assign()[1].tolist()
    (3, [0, 1, 0, 1, 1, 2])
    """
    open_blocks, blocks, placed = _OpenBlocks(), 0, []
    for size, rows in zip(lengths.tolist(), counts.tolist(), strict=True):
        while rows:
            # The tightest block stays the tightest until it takes no more rows of this size.
            tightest = open_blocks.pop(size)
            room, first, count = tightest or (length, blocks, 0)
            each = min(room // size, rows)
            used = min(count, rows // each) if tightest else rows // each
            placed.append((first, used, each))
            blocks, rows = max(blocks, first + used), rows - used * each
            open_blocks.add(room, first + used, count - used)
            open_blocks.add(room - each * size, first, used)
    block, number, taken = np.array(placed, np.int64).reshape(-1, 3).T
    return Placements(offsets_of(number * taken)[:-1], block, number, taken)


class _OpenBlocks:
    """Runs of neighbouring blocks, by the room that each of them has left."""

    def __init__(self) -> None:
        self._rooms: list[int] = []
        self._runs: dict[int, list[tuple[int, int]]] = {}

    def add(self, room: int, first: int, count: int) -> None:
        if room and count > 0:
            if room not in self._runs:
                insort(self._rooms, room)
            self._runs.setdefault(room, []).append((first, count))

    def pop(self, size: int) -> tuple[int, int, int] | None:
        """The run with the least room that still fits `size`."""
        at = bisect_left(self._rooms, size)
        if at == len(self._rooms):
            return None
        room = self._rooms[at]
        first, count = self._runs[room].pop()
        if not self._runs[room]:
            del self._runs[room], self._rooms[at]
        return room, first, count


WAITING_BYTES = 32 << 20  # How much a task buffers. The blocks do not depend on it.
CHANGED = "SequencePacker: its rows changed between two passes. Save or cache them first."

# Saved datasets depend on these two. Concat spreads the copies of a document over a deck in up to _RUNS runs.
DECK_TOKENS = 1 << 17
_RUNS = 1 << 12


class Line(NamedTuple):
    """Parts of the line. The positions from `start[i]` to `stop[i]` hold copies of `row[i]`."""

    row: Ints
    start: Ints
    stop: Ints

    def at(self, places: Ints) -> Ints:
        """The part that holds each place."""
        parts = np.searchsorted(self.start, places, "right") - 1
        if (parts < 0).any() or (places >= self.stop[parts]).any():
            raise InputError(CHANGED)
        return parts


class Cut(NamedTuple):
    """Blocks made of `rows` end to end, less the first `skip` tokens."""

    rows: Ints
    skip: int
    lengths: Ints  # The length of each sequence.
    owners: Ints  # Which of `rows` each sequence comes from.
    edges: Ints  # Each block's first sequence, and the end of the last.


@dataclass(frozen=True)
class Layout:
    step: PackOptions
    blocks: int
    group_blocks: int

    @property
    def groups(self) -> int:
        return -(-self.blocks // self.group_blocks)

    def stretches(self) -> tuple[Ints, Ints, Ints]:
        """The ranges of the line that the groups need, as arrays of groups, starts and stops."""
        raise NotImplementedError

    def cut(self, group: int, rows: KeyedRows, line: Line) -> Cut:
        raise NotImplementedError

    def order(self, rows: KeyedRows, decks: Ints) -> tuple[Ints, Ints]:
        """Rows in the line's order, and how many copies of each stand there."""
        return rows.distinct(decks)

    def fill(self, group: int, records: Sequence[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
        """One group's blocks, from the records that were routed to it, each with its route's columns."""
        opened, counts = zip(*(unwrap(self.step, batch) for batch in records), strict=True)
        rows, held = KeyedRows.joined(opened), np.concatenate(counts)
        starts, stops = (
            np.repeat(np.concatenate([to_numpy(batch[name]) for batch in records]), held)
            for name in ("start", "stop")
        )
        cut = self.cut(group, rows, self._line(rows, starts, stops))
        offsets, taken = offsets_of(cut.lengths)[cut.edges], rows.take(cut.rows)
        columns = {self.step.length_col: Ragged(from_numpy(cut.lengths.astype(np.int32)), cut.edges)}
        for name, tokens in zip(self.step.token_cols, taken.tokens, strict=True):
            values = string_bytes(tokens)[0].view(f"i{schema.field(name).type.value_type.bit_width // 8}")
            columns[name] = Ragged(from_numpy(values[cut.skip : cut.skip + offsets[-1]]), offsets)
        for name, kept in zip(self.step.keep_cols, taken.kept, strict=True):
            columns[name] = Ragged(kept.take(from_numpy(cut.owners)), cut.edges)
        return pa.RecordBatch.from_arrays(
            [columns[f.name].to_arrow().cast(f.type) for f in schema], schema=schema
        )

    def _line(self, rows: KeyedRows, starts: Ints, stops: Ints) -> Line:
        """`starts` and `stops` are those of each row's deck."""
        order, copies = self.order(rows, starts)
        decks, sizes = starts[order], copies * units(self.step, rows.heads)[order]
        before = offsets_of(sizes)
        first, last = (before[np.searchsorted(decks, decks, side)] for side in ("left", "right"))
        if not np.array_equal(last - first, stops[order] - decks):
            raise InputError(CHANGED)
        start = decks + before[:-1] - first
        return Line(order, start, start + sizes)


@dataclass(frozen=True)
class BestFit(Layout):
    placements: Placements

    def stretches(self) -> tuple[Ints, Ints, Ints]:
        placed, size = self.placements, self.group_blocks
        first = placed.block // size
        spanned = (placed.block + placed.count - 1) // size - first + 1
        groups = ranges(first, spanned)
        parts = placed.take(np.repeat(np.arange(len(first)), spanned)).within(
            groups * size, (groups + 1) * size
        )
        return groups, parts.start, parts.stop

    def cut(self, group: int, rows: KeyedRows, line: Line) -> Cut:
        first = group * self.group_blocks
        places, blocks = self.placements.within(first, first + self.group_blocks).assign()
        chosen = line.row[line.at(places)][np.argsort(blocks, kind="stable")]
        edges = offsets_of(np.bincount(blocks - first))
        return Cut(chosen, 0, rows.heads["length"][chosen], np.arange(len(chosen)), edges)


@dataclass(frozen=True)
class Concat(Layout):
    tokens: int

    def stretches(self) -> tuple[Ints, Ints, Ints]:
        edges = np.minimum(np.arange(self.groups + 1) * self.group_blocks * self.step.length, self.tokens)
        return np.arange(self.groups), edges[:-1], edges[1:]

    def order(self, rows: KeyedRows, decks: Ints) -> tuple[Ints, Ints]:
        """Copies side by side would teach a model to repeat itself, so each gets a key of its own."""
        distinct, copies = rows.distinct(decks)
        runs = np.minimum(copies, _RUNS)
        which, number = np.repeat(np.arange(len(runs)), runs), ranges(0, runs)
        keys = mix(rows.heads["key"][distinct[which]] + number.astype(np.uint64) * GOLDEN)
        order = np.lexsort([keys, decks[distinct[which]]])
        return distinct[which[order]], ((copies[which] + number) // runs[which])[order]

    def cut(self, group: int, rows: KeyedRows, line: Line) -> Cut:
        _, start, stop = (int(each[group]) for each in self.stretches())
        size = rows.heads["length"][line.row].astype(np.int64)
        first = np.maximum(start - line.start, 0) // size
        copies = np.maximum(-((line.start - np.minimum(line.stop, stop)) // size) - first, 0)
        parts = np.repeat(np.arange(len(size)), copies)
        begins = line.start[parts] + ranges(first, copies) * size[parts]
        line.at(np.append([start, stop - 1], (begins + size[parts])[:-1]))  # No deck is missing.
        blocks = np.append(np.arange(start, stop, self.step.length), stop)
        edges = np.union1d(begins[1:], blocks)
        owners = np.searchsorted(begins, edges[:-1], "right") - 1
        return Cut(
            line.row[parts], start - int(begins[0]), np.diff(edges), owners, np.searchsorted(edges, blocks)
        )


def lay_out(
    step: PackOptions, cells: Ints, weights: Ints, tokens: Ints, group_tokens: int
) -> tuple[Layout, dict[str, Ints]]:
    """The layout for sorted `cells`, and its routes. A route is a cell, a group that needs it, and its deck's range."""
    decks, total = cells, int(weights.sum())
    if step.strategy == "concat":
        decks = cells >> max(0, CELL_BITS - (total // (2 * DECK_TOKENS)).bit_length())
    edges = run_edges(decks)
    # A group smaller than a deck would still hold the whole deck, which would then be sent many times.
    largest = int(np.diff(offsets_of(tokens)[edges]).max(initial=0))
    group_blocks, line = -(-max(group_tokens, largest) // step.length), offsets_of(weights)
    layout: Layout
    if step.strategy == "concat":
        layout = Concat(step, -(-total // step.length), group_blocks, total)
    else:
        lengths = step.length - (cells >> CELL_BITS)
        runs = run_edges(lengths)
        placed = best_fit(lengths[runs[:-1]], np.diff(line[runs]), step.length)
        layout = BestFit(step, placed.blocks, group_blocks, placed)
    bounds, (groups, starts, stops) = line[edges], layout.stretches()
    first = np.searchsorted(bounds, starts, "right") - 1
    touched = np.searchsorted(bounds, stops) - first
    groups, sent = np.divmod(
        np.unique(np.repeat(groups, touched) * len(edges) + ranges(first, touched)), len(edges)
    )
    sizes = np.diff(edges)[sent]
    routes = {"group": groups, "start": bounds[sent], "stop": bounds[sent + 1]}
    routes = {name: np.repeat(values, sizes) for name, values in routes.items()}
    return layout, {"cell": cells[ranges(edges[sent], sizes)]} | routes


@dataclass(frozen=True, kw_only=True)
class Pack(PackOptions, MergingKernel):
    name = "SequencePacker"

    def carries(self, name: str) -> bool:
        return False

    @property
    def bulk(self) -> list[str]:
        return [f"tokens_{place}" for place in range(len(self.token_cols))]

    def each_row(self, serving: bool = False) -> Sequences:
        return Sequences(**vars(self), serving=serving)

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        """At serving time nothing is packed, so each row gives its own sequence."""
        kept = [name for name in self.keep_cols if name in columns or not unlabelled]
        step = replace(self, keep_cols=kept).each_row(True) if unlabelled else self
        return Kernel.bind(step, columns, unlabelled)

    def describe(self, columns: Schema) -> dict[str, Column]:
        if self.label_col and self.strategy == "concat":
            self.refuse("'concat' would split rows that have labels, such as conversations. Use 'best-fit'.")
        self.check_distinct(*self.token_cols, self.length_col, *self.keep_cols)
        blocks = {
            name: replace(column, width=self.length, length_column=self.length_col)
            for name, column in self.each_row().describe(columns).items()
        }
        kept = {name: Column(pa.list_(self.expect(columns, name, ANYTHING).type)) for name in self.keep_cols}
        return blocks | {self.length_col: Column(pa.list_(pa.int32()), "length")} | kept

    def describe_keys(self, made: Schema) -> dict[str, Column]:
        fields = record_schema(self, pa.schema({name: column.type for name, column in made.items()}))
        return {field.name: Column(field.type) for field in fields}

    def keys(self, rows: BySplit) -> BySplit:
        waiting: dict[str, list[KeyedRows]] = {}
        size = 0

        def records() -> BySplit:
            return ((split, batch) for split in list(waiting) for batch in wrap(self, waiting.pop(split)))

        for split, batch in rows:
            waiting.setdefault(split, []).append(held := keyed(self, batch))
            size += sum(each.nbytes for each in (held.heads, *held.tokens, *held.kept))
            if size > WAITING_BYTES:
                yield from records()
                size = 0
        yield from records()

    def apply(
        self, keys: Iterator[pa.RecordBatch], layout: Sequence[tuple[str, Layout]], schema: pa.Schema
    ) -> BySplit:
        """Each record comes with the number of its split's layout, and the group of blocks that needs it."""
        for (number, group), parts in groupby(_by_group(keys), lambda part: part[0]):
            split, own = layout[number]
            yield split, own.fill(group, [records for _, records in parts], schema)


def _by_group(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[tuple[int, int], pa.RecordBatch]]:
    """Split batches that are sorted by layout and group."""
    for batch in batches:
        layouts, groups = to_numpy(batch["layout"]), to_numpy(batch["group"])
        for start, stop in pairwise(run_edges(layouts, groups).tolist()):
            yield (int(layouts[start]), int(groups[start])), batch.slice(start, stop - start)
