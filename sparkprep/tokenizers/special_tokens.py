"""Where a model wants its special tokens."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, offsets_of


@dataclass(frozen=True)
class Frame:
    """The special tokens before, between and after the texts of a sample, and everyone's type ids.

    BERT's pair is `Frame(ids=[[101], [102], [102]], types=[[0], [0], [1]], text_types=[0, 1])`.
    """

    ids: Sequence[Sequence[int]]
    types: Sequence[Sequence[int]]
    text_types: Sequence[int]

    @property
    def size(self) -> int:
        return sum(map(len, self.ids))

    def type_ids(self, sizes: Sequence[Ints]) -> Ragged:
        """
        >>> Frame([[101], [102]], [[0], [1]], [0]).type_ids([np.array([2])]).to_arrow().to_pylist()
        [[0, 0, 0, 1]]
        """
        ones = np.ones_like(sizes[0])
        runs = [(type_, ones) for type_ in self.types[0]]
        for text_type, size, after in zip(self.text_types, sizes, self.types[1:], strict=True):
            runs += [(text_type, size), *((type_, ones) for type_ in after)]
        counts = np.stack([count for _, count in runs], axis=1)
        values = np.tile(np.array([type_ for type_, _ in runs], np.int32), len(ones))
        return Ragged(from_numpy(np.repeat(values, counts.reshape(-1))), offsets_of(counts.sum(axis=1)))
