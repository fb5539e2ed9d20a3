"""A mean and a deviation from exact sums, so that the order of the rows changes no bit of them.

A sum of floats is kept as integer counts of powers of two, which the jobs add up as they do counts of words.

>>> mean_and_deviation(*exact_sums(np.array([1e16, 1.0, -1e16, 3.0]), 0), 0)[0]
1.0
"""

from __future__ import annotations

from fractions import Fraction
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from sparkprep.columnar.ragged import Ints

_PLACES, _LOWEST = 1 << 12, -(1 << 11)  # The powers of two that a float's digits may stand for.
_DIGIT = 18  # Bits. An int64 holds the sum of 2^45 such digits.


def exact_sums(numbers: NDArray[np.float64], column: int) -> tuple[Ints, Ints]:
    """Keys and their counts, for the sums of the numbers to the powers 0, 1 and 2."""
    high = numbers * (2.0**27 + 1)
    high -= high - numbers  # The first half of each number's bits: a product of two halves is exact.
    low = numbers - high
    keys, counts = [], []
    for power, terms in enumerate([np.ones(len(numbers)), numbers, np.r_[high**2, 2 * high * low, low**2]]):
        rest, exponents = np.frexp(terms)
        for digit in (1, 2, 3):
            rest, digits = np.modf(rest * 2**_DIGIT)
            sums = np.bincount(exponents - digit * _DIGIT - _LOWEST, digits).astype(np.int64)
            places = np.flatnonzero(sums)
            keys.append(((3 * column + power) * _PLACES + places) * 2 + (sums[places] < 0))
            counts.append(np.abs(sums[places]))
    return np.concatenate(keys), np.concatenate(counts)


def mean_and_deviation(keys: Ints, counts: Ints, column: int) -> tuple[float, float]:
    """The deviation is the sample's, as in MLlib. Both are 0 if there are too few numbers."""
    sums = [Fraction()] * 3
    for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
        which, place = divmod(key // 2, _PLACES)
        if which // 3 == column:
            sums[which % 3] += (-1) ** (key % 2) * count * Fraction(2) ** (place + _LOWEST)
    size, total, squares = sums
    if size < 2:
        return float(total), 0.0
    return float(total / size), sqrt(max(0.0, float((squares - total**2 / size) / (size - 1))))
