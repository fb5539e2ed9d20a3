"""Find many words in a table that is built once. `pyarrow.compute.index_in` rebuilds its table on each call."""

from __future__ import annotations

from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from sparkprep.columnar import compiled
from sparkprep.columnar.ragged import Ints, as_arrow, is_string, strings_from, to_numpy
from sparkprep.columnar.spans import LongWords, Words

MISSING = -1
_MANY_WORDS = 1 << 20  # A dict of more takes longer to build than the compiled loops take to load.
_CHUNK = 1 << 16  # Words at a time. There is room for all of them to be new.
_NO_VALUES = np.zeros(0, np.int64)


class Lookup:
    """Maps strings or integers to ids, and the others to `MISSING`.

    >>> Lookup(pa.array(["a", "b"]), np.array([7, 8]))(pa.array(["b", "z", "a"])).tolist()
    [8, -1, 7]
    """

    def __init__(self, keys: pa.Array, ids: Ints) -> None:
        self._keys, self._ids = keys, ids
        self._compiled: WordTable | None = None

    def __call__(self, values: pa.Array | Words) -> Ints:
        if isinstance(values, LongWords):
            ids, start = np.empty(len(values), np.int32), 0
            for part in values.parts():
                ids[start : start + len(part)] = self(part)
                start += len(part)
            return ids
        if not is_string(self._keys.type):
            return self._integers(values)
        # A word is about four bytes of text. Words that were never split count towards loading the loops too.
        worth = compiled.WORTH_BYTES if len(self._keys) > _MANY_WORDS else 4 * len(values)
        if is_string(values.type) and (loops := compiled.loops(worth)):
            if self._compiled is None:
                vars(self).pop("_known", None)
                table = WordTable(loops)
                table.add(Words.of(self._keys), self._ids.astype(np.int64) + 1)
                self._compiled = table
            return self._compiled.values_less_one(Words.of(values))
        coded = as_arrow(values).dictionary_encode("encode")
        found = map(self._known.get, _hashable(coded.dictionary), repeat(MISSING))
        return np.fromiter(found, np.int32)[to_numpy(coded.indices)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Lookup, (self._keys, self._ids)

    def _integers(self, values: pa.Array) -> Ints:
        keys, ids = self._sorted
        coded = values.dictionary_encode("encode")
        distinct = to_numpy(coded.dictionary).astype(np.int64)
        places = np.searchsorted(keys[:-1], distinct)
        return np.where(keys[places] == distinct, ids[places], np.int32(MISSING))[to_numpy(coded.indices)]

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints]:
        """The integer keys in rising order, and their ids. One more item stands for all that is larger."""
        order = np.argsort(keys := to_numpy(self._keys).astype(np.int64))
        return np.append(keys[order], 0), np.append(self._ids[order], MISSING).astype(np.int32)

    @cached_property
    def _known(self) -> dict[Any, int]:
        return dict(zip(_hashable(self._keys), self._ids.tolist(), strict=True))


def _hashable(tokens: pa.Array) -> list[Any]:
    """Words as bytes, because Spark passes on text that is not valid UTF-8."""
    return to_numpy(tokens.cast(pa.binary()) if is_string(tokens.type) else tokens).tolist()


class WordTable:
    """A growing hash table for the compiled loops: fewer than 2^26 words, each with a value below 2^38."""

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
