"""Random numbers as a function of a seed and a row's key, never of the partition, the batch or the clock."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from sparkprep.columnar.hashing import GOLDEN, Hashes, mix
from sparkprep.columnar.ragged import Ints

# Each use of randomness has a stream of its own. Saved datasets depend on these numbers.
SUBSAMPLING, NEGATIVES, SPLITTING, PACKING, MASKING, SHUFFLING, CAPPING = range(1, 8)

_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)


def streams(keys: Hashes, seed: int, use: int) -> Hashes:
    """Where each row's stream starts. Its number `i` is `mix(start + i * GOLDEN)`, as in SplitMix64."""
    salt = mix(mix(np.array([seed % 2**64], np.uint64)) + np.array([use], np.uint64) * GOLDEN)
    return mix(keys ^ salt)


def philox(seed: int, keys: Hashes, blocks: Ints) -> NDArray[np.uint32]:
    """Four numbers for each block of Philox4x32-10, with `seed` and `keys` as TensorFlow's seed and seed2.

    >>> philox(1, np.array([2], np.uint64), np.array([0])).tolist()
    [[3878945999, 2364392915, 1057429302, 168492509]]
    """
    counter = blocks.astype(np.uint64)
    a, b, c, d = counter & _LOW, counter >> _HALF, keys & _LOW, keys >> _HALF
    low, high = seed % 2**32, (seed >> 32) % 2**32
    for _ in range(10):
        a *= np.uint64(0xD2511F53)
        c *= np.uint64(0xCD9E8D57)
        b ^= c >> _HALF
        d ^= a >> _HALF
        b ^= np.uint64(low)
        d ^= np.uint64(high)
        b &= _LOW
        d &= _LOW
        a, b, c, d = b, c, d, a
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    numbers = np.empty((len(a), 4), np.uint32)
    for place, word in enumerate((a, b, c, d)):
        numbers[:, place] = word
    return numbers
