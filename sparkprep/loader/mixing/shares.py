"""How many samples each source gives, and at which positions of the stream. Arithmetic only, and exact."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from sparkprep.columnar.ragged import Ints


def apportion(total: int, weights: Sequence[Fraction]) -> list[int]:
    """Whole numbers that add up to `total`, each less than one away from its share.

    >>> apportion(10, [Fraction(1), Fraction(1), Fraction(1)])
    [4, 3, 3]
    """
    scale = total / sum(weights, Fraction())
    counts = [int(weight * scale) for weight in weights]
    furthest_behind = sorted(range(len(weights)), key=lambda source: counts[source] - weights[source] * scale)
    for source in furthest_behind[: total - sum(counts)]:
        counts[source] += 1
    return counts


def taken(counts: Sequence[int], position: int) -> list[int]:
    """How many samples each source has given before this position.

    Half of the sources take evenly spaced positions and the other half the rest, and so on within each half.
    Each halving is off by less than one sample, and no position depends on those before it.

    >>> taken([70, 20, 10], 10)
    [7, 2, 1]
    """
    if len(counts) == 1:
        return [position]
    half = len(counts) // 2
    first = position * sum(counts[:half]) // sum(counts)
    return taken(counts[:half], first) + taken(counts[half:], position - first)


def interleave(counts: Sequence[int], start: int, stop: int) -> Ints:
    """For each of these positions, its sample's index once the sources' samples are laid end to end.

    >>> interleave([2, 4], 0, 6).tolist()
    [2, 3, 0, 4, 5, 1]
    """
    if len(counts) == 1 or start == stop:
        return np.arange(stop - start)
    half, total = len(counts) // 2, sum(counts)
    share = sum(counts[:half])
    low, rest = divmod(start * share, total)  # In Python's integers, which do not overflow.
    places = np.arange(stop - start + 1, dtype=np.int64 if total * (stop - start + 1) < 2**63 else object)
    is_first = np.diff((rest + places * share) // total).astype(bool)
    count = int(is_first.sum())
    indexes = np.empty(stop - start, np.int64)
    indexes[is_first] = interleave(counts[:half], low, low + count)
    indexes[~is_first] = count + interleave(counts[half:], start - low, stop - low - count)
    return indexes
