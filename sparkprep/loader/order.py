"""The order of an epoch, which gives each sample a position. It is the same for every rank and worker.

Row groups are dealt into windows that fit the buffer, and rows are shuffled within each window. Every
window gets row groups from all over the dataset, so sorted data mixes. Only hashes and sorts of distinct
keys are used, so the order does not change with numpy's version.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np

from sparkprep.columnar.hashing import GOLDEN, Hashes, mix
from sparkprep.columnar.ragged import Ints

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
