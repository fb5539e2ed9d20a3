"""--length auto: the shortest length that keeps 99% of the training rows whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

WHOLE = 0.99
TRIAL_LENGTH = 8  # Lengths are tallied before rows are cut, so a short cut measures them cheaply.


def length_keeping(tallies: Sequence[Counter[int]], share: float) -> int:
    """With several columns, a row may be long in any of them, so their long rows are added up.

    >>> length_keeping([Counter({3: 98, 10: 1, 50: 1})], 0.99)
    10
    """
    spare = (1 - share) * max((tally.total() for tally in tallies), default=0) + 1e-9
    for length, rows in sorted(sum(tallies, Counter()).items(), reverse=True):
        if (spare := spare - rows) < 0:
            return max(length, 1)
    return 1
