"""Best-fit-decreasing on a histogram of lengths. Its time depends on the distinct lengths, not on the rows.

Two rows of 6 tokens, one of 4 and three of 2, in blocks of 10:

>>> placed = best_fit(np.array([6, 4, 2]), np.array([2, 1, 3]), 10)
>>> placed.blocks, placed.within(0, 3).assign()[1].tolist()
(3, [0, 1, 0, 1, 1, 2])
"""

from __future__ import annotations

from bisect import bisect_left, insort
from dataclasses import dataclass

import numpy as np

from sparkprep.columnar.ragged import Ints, offsets_of, ranges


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
        return Placements(self.start + (block - self.block) * self.each, block, count, self.each).take(
            count > 0
        )

    def take(self, which: Ints) -> Placements:
        return Placements(self.start[which], self.block[which], self.count[which], self.each[which])

    def assign(self) -> tuple[Ints, Ints]:
        """Each row's place in the line, and its block."""
        blocks = np.repeat(ranges(self.block, self.count), np.repeat(self.each, self.count))
        return ranges(self.start, self.count * self.each), blocks


def best_fit(lengths: Ints, counts: Ints, length: int) -> Placements:
    """`lengths` are descending, between `length` and 1. It uses as many blocks as placing row by row would."""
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
