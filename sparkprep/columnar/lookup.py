"""Find many words in a table that is built once. `pyarrow.compute.index_in` rebuilds its table on each call.

A word's bytes and length, packed into one, two or four 64-bit numbers, are its key. Keys are compared whole,
so two words are never confused.
"""

from __future__ import annotations

from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from sparkprep.columnar import compiled
from sparkprep.columnar.hashing import GOLDEN, Hashes, word_view
from sparkprep.columnar.ragged import Ints, is_string, to_numpy
from sparkprep.columnar.spans import LongWords, Words
from sparkprep.columnar.word_table import WordTable

MISSING = -1
_CHUNK = 1 << 16  # Words at a time, so that the temporaries stay in the processor's cache.
_WIDTHS = (1, 2, 4)
_SPARSE_SLOTS = 1 << 19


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
        if is_string(self._keys.type) and is_string(values.type) and (loops := compiled.loops()):
            if self._compiled is None:
                vars(self).pop("_tables", None)
                table = WordTable(loops)
                table.add(Words.of(self._keys), self._ids.astype(np.int64) + 1)
                self._compiled = table
            return self._compiled.values_less_one(Words.of(values))
        ids = np.empty(len(values), np.int32)
        for start in range(0, len(values), _CHUNK):
            part = values.slice(start, _CHUNK)
            found = (
                self._words(Words.of(part))
                if is_string(part.type)
                else self._tables[0]([_integer_keys(part)])
            )
            ids[start : start + _CHUNK] = found
        return ids

    def __reduce__(self) -> tuple[Any, ...]:
        return Lookup, (self._keys, self._ids)

    @cached_property
    def _tables(self) -> list[_Table]:
        if not is_string(self._keys.type):
            return [_Table([_integer_keys(self._keys)], self._ids)]
        words, tables = Words.of(self._keys), []
        view, shortest = word_view(words.data), 0
        for width in _WIDTHS:
            fits = np.flatnonzero((words.lengths >= shortest) & (words.lengths < 8 * width))
            tables.append(
                _Table(_keys(view, words.starts[fits], words.lengths[fits], width), self._ids[fits])
            )
            shortest = 8 * width
        return tables

    @cached_property
    def _long(self) -> dict[str, int]:
        words = Words.of(self._keys)
        long = np.flatnonzero(words.lengths >= 8 * _WIDTHS[-1])
        return dict(zip(words.take(long).to_arrow().to_pylist(), self._ids[long].tolist(), strict=True))

    def _words(self, words: Words) -> Ints:
        first = words.starts[0]
        view = word_view(words.data[first : words.starts[-1] + words.lengths[-1]])
        starts, lengths = words.starts - first, words.lengths
        # Most words are short, so all are tried as short ones. The others are then looked up again.
        ids = self._tables[0](_keys(view, starts, np.minimum(lengths, 7), 1))
        rest = np.flatnonzero(lengths >= 8)
        for width, table in zip(_WIDTHS[1:], self._tables[1:], strict=True):
            if len(rest):
                sizes = lengths[rest]
                ids[rest] = table(_keys(view, starts[rest], np.minimum(sizes, 8 * width - 1), width))
                rest = rest[sizes >= 8 * width]
        if len(rest):
            encoded = words.take(rest).to_arrow().dictionary_encode()
            known = np.fromiter(
                map(self._long.get, encoded.dictionary.to_pylist(), repeat(MISSING)), np.int32
            )
            ids[rest] = known[to_numpy(encoded.indices)]
        return ids


def _integer_keys(values: pa.Array) -> Hashes:
    return to_numpy(values).astype(np.int64, copy=False).view(np.uint64)


def _keys(view: Hashes, starts: Ints, lengths: Ints, width: int) -> list[Hashes]:
    """Each word's bytes as `width` numbers, with its length in the last one's low byte."""
    keys, sizes = [], lengths.astype(np.int64, copy=False)
    for place in range(width):
        key = view[starts + 8 * place] if place else view[starts]
        if place >= width // 2:  # Shift out the bytes past the word's end. By 64 or more, numpy gives 0.
            spare = 64 * (place + 1) - (sizes << 3)
            key <<= (spare if place == width - 1 else np.maximum(spare, 0)).view(np.uint64)
        keys.append(key)
    keys[-1] |= sizes.view(np.uint64)
    return keys


class _Table:
    """Open addressing with linear probing, a whole array of keys at a time.

    A slot holds only the number of an entry, or 0. So common words' keys lie together, in the cache.
    """

    def __init__(self, keys: list[Hashes], ids: Ints) -> None:
        # A second probe costs far more than a first, so a small table is kept sparse.
        bits = max(3 * len(ids) + 1, min(12 * len(ids), _SPARSE_SLOTS - 1)).bit_length()
        self._shift, self._last = np.uint64(64 - bits), (1 << bits) - 1
        self._entries = np.zeros(1 << bits, np.min_scalar_type(len(ids)))
        self._keys = [np.append(np.uint64(0), key) for key in keys]
        self._ids = np.append(MISSING, ids).astype(np.int32)
        # Of the keys that want one slot, the last written gets it. The first are the commonest words.
        waiting, slots = np.arange(len(ids), 0, -1), self._slots(keys)[::-1]
        while len(waiting):
            free = self._entries[slots] == 0
            self._entries[slots[free]] = waiting[free]
            lost = self._entries[slots] != waiting
            waiting, slots = waiting[lost], (slots[lost] + 1) & self._last

    def __call__(self, keys: list[Hashes]) -> Ints:
        slots = self._slots(keys)
        entries = self._entries.take(slots, mode="clip").astype(np.intp)
        rest = np.flatnonzero(self._differs(entries, keys))
        while len(rest := rest[entries[rest] != 0]):
            slots[rest] = following = (slots[rest] + 1) & self._last
            entries[rest] = tried = self._entries[following]
            rest = rest[self._differs(tried, [key[rest] for key in keys])]
        return self._ids.take(entries, mode="clip")

    def _differs(self, entries: Ints, keys: list[Hashes]) -> Ints:
        differs = self._keys[0].take(entries, mode="clip") != keys[0]
        for stored, key in zip(self._keys[1:], keys[1:], strict=True):
            differs |= stored.take(entries, mode="clip") != key
        return differs

    def _slots(self, keys: list[Hashes]) -> Ints:
        hashes = keys[0] * GOLDEN
        for key in keys[1:]:
            hashes ^= hashes >> np.uint64(29)
            hashes += key
            hashes *= GOLDEN
        hashes >>= self._shift
        return hashes.view(np.int64)
