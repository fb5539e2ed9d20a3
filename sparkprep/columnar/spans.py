"""Strings as spans of a text's bytes. A word that is only looked up is never copied out of its text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.columnar.characters import SPACE, SYMBOL, beyond_ascii, check_utf8, classes
from sparkprep.columnar.ragged import Ints, Ragged, cuts, offsets_of, ranges, string_bytes, strings_from

_CHUNK = 1 << 17  # Bytes copied at a time: each takes sixteen more for its index.
PART_BYTES = 1 << 20
_SEARCH_BYTES = 1 << 14
_CHARACTER = re.compile(rb"[^\x80-\xbf]|\Z")

Split = Callable[[pa.Array], Ragged]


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


class LongWords(Words):
    """The words of one very long text, never all held: their spans alone would take eight bytes each.

    Read it through `parts`. Asking for a field, such as `starts`, splits the whole text at once.
    """

    _text: Ints
    _edges: list[int]
    _split: Split

    def __init__(self, text: Ints, edges: list[int], split: Split) -> None:
        vars(self).update(_text=text, _edges=edges, _split=split)  # `Words` is frozen.

    def __getattr__(self, name: str) -> Any:
        if name not in ("data", "starts", "lengths"):
            raise AttributeError(name)
        return getattr(self._all, name)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def parts(self) -> Iterator[Words]:
        return starmap(self._between, pairwise(self._edges))

    def slice(self, start: int, size: int) -> Words:
        return self if not start and size >= len(self) else self._all.slice(start, size)

    def take(self, indexes: Ints | pa.Array) -> Words:
        wanted = np.split(np.asarray(indexes), np.searchsorted(np.asarray(indexes), self._firsts[1:-1]))
        taken = [
            self._between(*span).take(some - first).to_arrow()
            for span, first, some in zip(pairwise(self._edges), self._firsts, wanted, strict=False)
            if len(some)
        ]
        return Words.of(pa.concat_arrays([pa.array([], pa.string()), *taken]))

    def to_arrow(self) -> pa.Array:
        return pa.concat_arrays([part.to_arrow() for part in self.parts()])

    @cached_property
    def _firsts(self) -> Ints:
        """The number of each part's first word."""
        return offsets_of(np.fromiter(map(len, self.parts()), np.int64))

    @cached_property
    def _all(self) -> Words:
        return self._between(0, len(self._text))

    def _between(self, start: int, stop: int) -> Words:
        return self._split(strings_from(self._text[start:stop], np.array([0, stop - start]))).values


def split_in_parts(text: pa.Array, mode: str, split: Split) -> Ragged:
    """The same as `split(text)`, which must give `Words`."""
    if len(text) > 1 or text.nbytes <= 4 * PART_BYTES or len(data := string_bytes(text)[0]) <= 4 * PART_BYTES:
        return split(text)
    check_utf8(text)
    edges = [0]
    while edges[-1] < len(data):
        edges.append(_next_cut(data, edges[-1] + PART_BYTES, mode))
    words = LongWords(data, edges, split)
    return Ragged(words, np.array([0, len(words)]))


def _next_cut(data: Ints, place: int, mode: str) -> int:
    """The first place from here on that no token reaches across."""

    def character_at(place: int) -> int:
        return _CHARACTER.search(data.data, min(place, len(data))).start()  # type: ignore[union-attr]

    place, cutting = character_at(place), [SPACE] if mode == "whitespace" else [SPACE, SYMBOL]
    while mode != "char" and place < len(data):
        block = data[place : character_at(place + _SEARCH_BYTES)]
        cuts = np.isin(classes()[:128], cutting)[block & 127] & (block < 128)
        places, _, codes = beyond_ascii(block)
        cuts[places] = np.isin(classes()[codes], cutting)
        if cuts.any():
            return place + int(cuts.argmax())
        place += len(block)
    return place
