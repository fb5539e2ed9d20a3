"""Texts as the quality rules see them: parts of a bounded size, lines, words, and the marks at their ends."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkprep.columnar.characters import (
    SPACE,
    SYMBOL,
    WORD,
    beyond_ascii,
    character_counts,
    classes,
    code_ranges,
)
from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    Ragged,
    from_numpy,
    string_bytes,
    strings_from,
    sums,
    to_numpy,
)

PART_BYTES = 2_000_000  # `ngram_counts` has 21 bits for the number of a word.

Counts = dict[str, Ints]


def at_line_ends(texts: pa.Array) -> Ragged:
    """Each text as parts of at most `PART_BYTES`. A longer line is a part of its own."""
    data, offsets = string_bytes(texts)
    inner = [
        offsets[row] + cut
        for row in np.flatnonzero(np.diff(offsets) > PART_BYTES)
        for cut in _line_cuts(data[offsets[row] : offsets[row + 1]].tobytes())
    ]
    cuts = np.array(inner, np.int64)
    parts = strings_from(data, np.sort(np.concatenate([offsets, cuts])))
    return Ragged(parts, np.arange(len(offsets)) + np.searchsorted(cuts, offsets))


def _line_cuts(text: bytes) -> Iterator[int]:
    at = 0
    while len(text) - at > PART_BYTES:
        at = text.rfind(b"\n", at, at + PART_BYTES) + 1 or text.find(b"\n", at) + 1
        if at in (0, len(text)):
            return
        yield at


def at_spaces(line: pa.Array) -> Iterator[pa.Array]:
    """One long line in parts. Where it has no space, it is cut between two characters."""
    data, _ = string_bytes(line)
    while len(data):
        stop = len(data)
        if stop > PART_BYTES:
            stop = data[:PART_BYTES].tobytes().rfind(b" ") + 1 or PART_BYTES
            while data[stop] & 0xC0 == 0x80:
                stop -= 1
        yield strings_from(data[:stop], np.array([0, stop]))
        data = data[stop:]


def added_up(pieces: list[Counts], bounds: Ints) -> Counts:
    """Sum the counts over each run of parts; for names that start with `most_`, take the maximum. No run is empty."""
    return {
        name: (np.maximum if name.startswith("most_") else np.add).reduceat(
            np.concatenate([piece[name] for piece in pieces]), bounds[:-1]
        )
        for name in pieces[0]
    }


def joined(lines: pa.Array, bounds: Ints) -> pa.Array:
    """Each run of lines as one text, without the empty ones."""
    filled = to_numpy(pc.binary_length(lines)) > 0
    return pc.binary_join(Ragged(lines, bounds).filter(filled).to_arrow(), "\n")


@dataclass(frozen=True)
class Lines:
    """Split texts into lines at line feeds. Lines are trimmed, and blank lines are left out.

    >>> lines = Lines.of(pa.array([" a b \\r\\n\\r\\nc", ""]))
    >>> lines.text.to_pylist(), lines.bounds.tolist(), lines.breaks.tolist()
    (['a b', 'c'], [0, 2, 2], [0, 2])
    """

    text: pa.Array
    bounds: Ints  # Where each document's lines begin.
    breaks: Ints  # The line feeds between each line and the one before it. 0 for a document's first.

    @classmethod
    def of(cls, texts: pa.Array) -> Lines:
        data, offsets = string_bytes(texts)
        edges = np.sort(np.concatenate([offsets, np.flatnonzero(data == 10) + 1]), kind="stable")
        trimmed = pc.utf8_trim_whitespace(strings_from(data, edges))
        trimmed_data, trimmed_edges = string_bytes(trimmed)
        filled = np.flatnonzero(np.diff(trimmed_edges))
        bounds = np.searchsorted(edges[filled], offsets)
        breaks = np.diff(filled, prepend=0)
        breaks[bounds[bounds < len(filled)]] = 0
        text = strings_from(trimmed_data, np.append(trimmed_edges[filled], len(trimmed_data)))
        return cls(text, bounds, breaks)

    @cached_property
    def chars(self) -> Ints:
        return character_counts(self.text)

    @property
    def counts(self) -> Ints:
        return np.diff(self.bounds)

    def total(self, values: Ints | Bools) -> Ints:
        """Sum a value per line into a value per document."""
        return sums(values, self.bounds)

    def only(self, kept: Bools) -> Lines:
        """These lines, with single line feeds between them."""
        places = np.flatnonzero(kept)
        bounds, breaks = np.searchsorted(places, self.bounds), np.ones(len(places), np.int64)
        breaks[bounds[bounds < len(places)]] = 0
        return Lines(self.text.take(from_numpy(places)), bounds, breaks)


BLANK, SPELLS, LETTER, UNSPACED = 1, 2, 4, 8  # Bit flags. SPELLS is set for letters, digits and marks.

# Thai and Lao, Burmese, Khmer, kana, and Chinese characters.
_UNSPACED = "E00-EFF 1000-109F 1780-17FF 3005-3007 3040-30FF 3400-9FFF F900-FAFF FF66-FF9F 20000-323AF"
_ZEROS = (0x30, 0x660, 0x6F0, *range(0x966, 0xDE7, 0x80), 0xE50, 0xED0, 0x1040, 0x17E0, 0xFF10)


@cache
def traits() -> NDArray[np.uint8]:
    """The bits of each code point."""
    kinds = classes()
    table = np.full(len(kinds), SPELLS, np.uint8)
    table[kinds == WORD] |= LETTER
    for zero in _ZEROS:
        table[zero : zero + 10] = SPELLS
    for span in code_ranges(_UNSPACED):
        part = table[span]
        part[part & LETTER > 0] |= UNSPACED
    table[kinds == SYMBOL] = table[ord("_")] = 0
    table[kinds == SPACE] = BLANK
    return table


@dataclass(frozen=True)
class CodedWords:
    """Split lines into words at whitespace. In a script without spaces, each character starts a word.

    A word's properties are worked out once for each distinct word, and looked up by `ids`.

    >>> words = CodedWords.of(pa.array(["to be, or to", "你好。"]))
    >>> words.distinct.to_pylist(), words.ids.tolist(), words.bounds.tolist()
    (['to', 'be,', 'or', '你', '好。'], [0, 1, 2, 0, 3, 4], [0, 4, 6])
    """

    distinct: pa.Array
    ids: Ints
    bounds: Ints  # Where each line's words begin.

    @classmethod
    def of(cls, lines: pa.Array) -> CodedWords:
        data, offsets = string_bytes(lines)
        blank = (data - np.uint8(9) < 5) | (data - np.uint8(28) < 5)
        places, sizes, codes = beyond_ascii(data)
        bits = traits()[codes]
        spaces = np.flatnonzero(bits & BLANK)
        blank[places[spaces]] = blank[places[spaces] + 1] = blank[places[spaces] + sizes[spaces] - 1] = True
        begins = np.ones(len(data) + 1, bool)
        begins[1:] = blank
        begins[offsets] = begins[places[bits & UNSPACED > 0]] = True
        begins[:-1] &= ~blank
        starts = np.flatnonzero(begins)
        coded = pc.utf8_rtrim_whitespace(strings_from(data, starts)).dictionary_encode()
        return cls(
            coded.dictionary, to_numpy(coded.indices).astype(np.intp), np.searchsorted(starts, offsets)
        )

    @cached_property
    def chars(self) -> Ints:
        return character_counts(self.distinct)

    @property
    def spelling_chars(self) -> Ints:
        """The length of each distinct word without its punctuation."""
        bits, offsets = self._bits
        return np.add.reduceat(bits & SPELLS > 0, offsets[:-1], dtype=np.int32)

    def has(self, bit: int) -> Bools:
        """Which distinct words have a character of this kind."""
        return self._all_bits & bit > 0

    @cached_property
    def _all_bits(self) -> NDArray[np.uint8]:
        bits, offsets = self._bits
        return np.bitwise_or.reduceat(bits, offsets[:-1])

    @cached_property
    def _bits(self) -> tuple[NDArray[np.uint8], Ints]:
        data, offsets = string_bytes(self.distinct)
        bits = traits().take(data) * (data < 0x80)
        places, _, codes = beyond_ascii(data)
        bits[places] = traits()[codes]
        return bits, offsets


def by_words(lines: pa.Array, bounds: Ints, count: Callable[[CodedWords, Ints], Counts]) -> Counts:
    """What `count` finds in the words of these lines. A huge line is counted in parts."""
    if len(string_bytes(lines)[0]) <= PART_BYTES:
        return count(CodedWords.of(lines), bounds)
    pieces = [count(CodedWords.of(piece), bounds) for piece in at_spaces(lines)]  # It is a single line.
    return added_up(pieces, np.array([0, len(pieces)]))


# Latin; Chinese and Japanese; Arabic and Urdu; Devanagari; Armenian; Ethiopic; Burmese; Khmer; Tibetan.
SENTENCE_ENDS = (
    ".!?‼⁇⁈⁉\u3002\uff01\uff1f\uff0e\uff61\u061f\u06d4\u0964\u0965\u0589\u1362\u1367\u104b\u17d4\u0f0d"
)
QUOTES = "\"'“”\u2018\u2019«»」』"
CLOSERS = QUOTES + ")]\uff09"
AROUND_WORDS = SENTENCE_ENDS + CLOSERS + ",;:([{}<>*_-\u2013—…„¿¡\u060c\u061b"
BULLETS = "-•‣◦▪●・"


def ends_in(strings: pa.Array, characters: str) -> Bools:
    return _among(pc.utf8_slice_codeunits(strings, -1), characters)


def starts_with(strings: pa.Array, characters: str) -> Bools:
    return _among(pc.utf8_slice_codeunits(strings, 0, 1), characters)


def ends_in_ellipsis(strings: pa.Array) -> Bools:
    return to_numpy(pc.or_(pc.ends_with(strings, "..."), pc.ends_with(strings, "…")))


def _among(found: pa.Array, characters: str) -> Bools:
    return to_numpy(pc.is_in(found, pa.array(list(characters))))
