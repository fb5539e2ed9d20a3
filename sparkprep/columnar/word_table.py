"""A growing hash table of words, each with a number, for the compiled loops to count in and look up in."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Ints, strings_from
from sparkprep.columnar.spans import Words

_CHUNK = 1 << 16  # Words at a time. There is room for all of them to be new.
_NO_VALUES = np.zeros(0, np.int64)


class WordTable:
    """It holds fewer than 2^26 words, with values below 2^38."""

    def __init__(self, loops: Any) -> None:
        self._loops, self.size = loops, 0
        self._slots = np.zeros((2, 3), np.uint64)
        self._text, self._edges = np.zeros(0, np.uint8), np.zeros(1, np.int64)

    @property
    def text_bytes(self) -> int:
        return int(self._edges[self.size])

    def add(self, words: Words, values: Ints | None = None) -> None:
        """Add `values[i]` to the value of word `i`, or 1 if there are no `values`."""
        for start in range(0, len(words), _CHUNK):
            part = words.slice(start, _CHUNK)
            self._reserve(len(part), int(part.starts[-1] + part.lengths[-1] - part.starts[0]))
            own = _NO_VALUES if values is None else values[start : start + _CHUNK].astype(np.int64)
            self.size = self._loops.probe(*self._table, self.size, *_spans(part), own, np.zeros(0, np.int32))

    def values_less_one(self, words: Words) -> Ints:
        """Each word's value minus 1, as int32. A missing word gives -1."""
        found = np.empty(len(words), np.int32)
        self._loops.probe(*self._table, self.size, *_spans(words), _NO_VALUES, found)
        return found

    def items(self) -> tuple[pa.Array, Ints]:
        filled, bits = self._slots[:, 2][self._slots[:, 1] > 0], self._loops.ENTRY_BITS
        values = np.empty(self.size, np.int64)
        values[filled - (filled >> bits << bits)] = filled >> bits
        return strings_from(self._text, self._edges[: self.size + 1]), values

    @property
    def _table(self) -> tuple[Any, ...]:
        return self._slots, 65 - len(self._slots).bit_length(), self._text, self._edges

    def _reserve(self, words: int, size: int) -> None:
        if (wanted := 3 * (self.size + words) // 2 + 1) > len(self._slots):
            old, self._slots = self._slots, np.zeros((1 << wanted.bit_length(), 3), np.uint64)
            self._loops.move_slots(old, *self._table[:2])
        self._edges = _with_room(self._edges, self.size + words + 1)
        self._text = _with_room(self._text, self.text_bytes + size)


def _with_room(array: Ints, size: int) -> Ints:
    return array if size <= len(array) else np.concatenate([array, np.empty(size, array.dtype)])


def _spans(words: Words) -> tuple[Ints, Ints, Ints]:
    """In the one combination of types that is compiled."""
    data = words.data.view()
    data.flags.writeable = False
    return data, words.starts.astype(np.int32, copy=False), words.lengths.astype(np.int32, copy=False)
