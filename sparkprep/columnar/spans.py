"""Strings as spans of a text's bytes. A word that is only looked up is never copied out of its text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.columnar.ragged import Ints, cuts, offsets_of, ranges, string_bytes, strings_from

_CHUNK = 1 << 17  # Bytes copied at a time: each takes sixteen more for its index.


@dataclass(frozen=True)
class Words:
    """Word `i` is `data[starts[i]:starts[i] + lengths[i]]`. Words come in the text's order.

    >>> Words(np.frombuffer(b"to be", np.uint8), np.array([0, 3]), np.array([2, 2])).to_arrow().to_pylist()
    ['to', 'be']
    """

    data: NDArray[np.uint8]
    starts: Ints
    lengths: Ints
    type: ClassVar[pa.DataType] = pa.string()
    null_count: ClassVar[int] = 0

    @classmethod
    def of(cls, strings: pa.Array | Words) -> Words:
        if isinstance(strings, Words):
            return strings
        data, offsets = string_bytes(strings)
        return cls(data, offsets[:-1], offsets[1:] - offsets[:-1])

    def __len__(self) -> int:
        return len(self.starts)

    def slice(self, start: int, size: int) -> Words:
        return Words(self.data, self.starts[start : start + size], self.lengths[start : start + size])

    def take(self, indexes: Ints | pa.Array) -> Words:
        """`indexes` must rise."""
        return Words(self.data, self.starts[np.asarray(indexes)], self.lengths[np.asarray(indexes)])

    def to_arrow(self) -> pa.Array:
        offsets = offsets_of(self.lengths)
        data = np.empty(offsets[-1], np.uint8)
        for start, stop in cuts(offsets, _CHUNK):
            places = ranges(self.starts[start:stop], self.lengths[start:stop])
            self.data.take(places, out=data[offsets[start] : offsets[stop]], mode="clip")
        return strings_from(data, offsets)
