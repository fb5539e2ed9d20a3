"""The order of an epoch, which gives each sample a position. It is the same for every rank and worker.

Row groups are dealt into windows that fit the buffer, and rows are shuffled within each window. Every
window gets row groups from all over the dataset, so sorted data mixes. Only hashes and sorts of distinct
keys are used, so the order does not change with numpy's version.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkprep.columnar.hashing import GOLDEN, Hashes, mix
from sparkprep.columnar.ragged import Ints
from sparkprep.errors import ParameterError

BUFFER_BYTES = 32 << 20


@dataclass(frozen=True)
class Order:
    shuffle: bool
    seed: int
    epoch: int
    buffer_bytes: int
    pool_rows: int  # How many neighbouring rows are sorted by length together; 0 for none.

    def deal(self, count: int, hands: int, purpose: str) -> list[Ints]:
        """Share out `range(count)`. In a shuffle, each hand draws one from every run of `hands` neighbours.

        >>> [hand.tolist() for hand in Order(False, 0, 0, 1, 0).deal(6, 2, "")]
        [[0, 1, 2], [3, 4, 5]]
        >>> [(hand // 2).tolist() for hand in Order(True, 0, 0, 1, 0).deal(6, 2, "")]
        [[0, 1, 2], [0, 1, 2]]
        """
        if not self.shuffle:
            return np.array_split(np.arange(count), hands)
        runs = -(-count // hands)
        draws = self._keys(runs * hands, purpose).reshape(runs, hands).argsort(axis=1)
        return [hand[hand < count] for hand in draws.T + np.arange(runs) * hands]

    def permutation(self, count: int, purpose: str) -> Ints:
        if not self.shuffle:
            return np.arange(count)
        # Sorting keys that end in their own index is several times as fast as argsort.
        low = np.uint64((1 << count.bit_length()) - 1)
        keys = self._keys(count, purpose)
        keys &= ~low
        keys |= np.arange(count, dtype=np.uint64)
        keys.sort()
        keys &= low
        return keys.view(np.int64)

    def by_length(self, lengths: Ints) -> Ints:
        """Arrange each pool from short to long and back, so that a batch cut anywhere has like lengths.

        >>> lengths = np.array([5, 6, 1, 2, 3, 4])
        >>> lengths[Order(True, 0, 0, 1, 6).by_length(lengths)].tolist()
        [1, 3, 5, 6, 4, 2]
        """
        places, top = np.arange(len(lengths)), 2 * int(lengths.max()) + 1
        pools = places * max(1, len(lengths) // self.pool_rows) // len(lengths)
        return np.argsort(pools * (top + 1) + np.where(places % 2, top - lengths, lengths), kind="stable")

    def _keys(self, count: int, purpose: str) -> Hashes:
        digest = hashlib.blake2b(f"{self.seed}/{self.epoch}/{purpose}".encode(), digest_size=8).digest()
        keys = np.arange(count, dtype=np.uint64)
        keys *= GOLDEN
        keys += np.uint64(int.from_bytes(digest, "little"))
        return mix(keys)


# Which positions of an epoch each rank takes at each step

Spans = list[tuple[int, int]]  # Rising, half-open ranges of positions.


@dataclass(frozen=True)
class Schedule:
    """Ranks take contiguous shares of `spans`, all in the same number of steps.

    >>> schedule = Schedule([(0, 65)], batch_size=32, world_size=2, drop_last=False)
    >>> [[schedule.size(rank, step) for step in range(schedule.steps)] for rank in (0, 1)]
    [[32, 1], [16, 16]]
    >>> schedule.unused(1)
    [(32, 33), (49, 65)]
    """

    spans: Spans
    batch_size: int
    world_size: int
    drop_last: bool

    def __post_init__(self) -> None:
        if self.rows < self.steps * self.world_size:
            raise ParameterError(
                f"{self.rows:,} rows in batches of {self.batch_size} would leave some of {self.world_size}"
                " ranks with an empty last batch. Pass drop_last=True, or use fewer ranks or larger batches."
            )

    @cached_property
    def rows(self) -> int:
        return sum(stop - start for start, stop in self.spans)

    @cached_property
    def steps(self) -> int:
        full, rest = divmod(self.rows, self.batch_size * self.world_size)
        return full + bool(rest and not self.drop_last)

    def size(self, rank: int, step: int) -> int:
        return self._offset(rank, step + 1) - self._offset(rank, step)

    def positions(self, rank: int, start: int, stop: int) -> Spans:
        """What a rank takes in the steps from `start` to `stop`."""
        return self._cut(self._offset(rank, start), self._offset(rank, stop))

    def unused(self, step: int) -> Spans:
        """What is left once every rank has taken `step` steps."""
        left = [span for rank in range(self.world_size) for span in self.positions(rank, step, self.steps)]
        return left + self._cut(self._offset(self.world_size - 1, self.steps), self.rows)

    def _offset(self, rank: int, step: int) -> int:
        """How many rows of `spans` come before this step of this rank."""
        share, extra = divmod(min(self.rows, self.steps * self.batch_size * self.world_size), self.world_size)
        first, rows = rank * share + min(rank, extra), share + (rank < extra)
        if step == self.steps - 1 and rows == step * self.batch_size:
            return first + rows - self.batch_size // 2  # It would run out a step early, so it halves a batch.
        return first + min(rows, step * self.batch_size)

    def _cut(self, low: int, high: int) -> Spans:
        cut = []
        for start, stop in self.spans:
            first, last = max(start, start + low), min(stop, start + high)
            if first < last:
                cut.append((first, last))
            low, high = low - (stop - start), high - (stop - start)
        return cut
