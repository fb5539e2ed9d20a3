"""Encode a long text in parts. `tokenizers` 0.2x takes up to 500 bytes of memory for each byte that it is given.

Neighbouring parts overlap, and the overlap is also encoded alone. Its ids show where the parts' ids meet:

    left     … the quick brown fo
    overlap        ick brown fo            Both parts agree with it on `brown`, so they are joined there.
    right          ick brown fox jumps …

BPE and WordPiece go on alike from a token that two encodings share. Unigram picks the best pieces for a whole
word, so its overlap must start at whitespace. Where the ids do not agree, the left part grows instead.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterator

import numpy as np

from sparkprep.columnar.ragged import Ints

PART_BYTES = 1 << 19
OVERLAP = 1024  # Characters.
_SHIFTS = 160  # More than a token's length: in a run of one character, only one start in so many is in step.

Encode = Callable[[str], Ints]


def encode_in_parts(text: str, encode: Encode, whole_words: bool) -> Ints:
    """The same as `encode(text)`."""
    start, stop, given = 0, _part_end(text, 0), 0  # `given` of this part's ids are the last part's to give.
    ids, done = encode(text[:stop]), []
    while stop < len(text):
        further = _part_end(text, stop)
        if seam := _seam(text, start, stop, ids[given:], encode, whole_words):
            begin, overlap, shared = seam
            right = encode(text[begin:further])
            agreed = _common(overlap, right)
            if whole_words or 2 * (shared + agreed - len(overlap)) >= len(overlap):
                done.append(ids[given : len(ids) - shared])
                start, stop, ids, given = begin, further, right, len(overlap) - shared
                continue
        stop = min(len(text), max(further, stop + (stop - start) // 2))
        ids = encode(text[start:stop])
    return np.concatenate([*done, ids[given:]])


def _part_end(text: str, start: int) -> int:
    """Parts are measured as a normalizer may leave them: NFKC spells one Arabic sign in 33 bytes."""
    size = PART_BYTES
    while size > 1:
        part = text[start : start + size]
        if max(len(part.encode()), len(unicodedata.normalize("NFKC", part).encode())) <= PART_BYTES:
            break
        size //= 2
    return min(len(text), start + size)


def _seam(
    text: str, start: int, stop: int, left: Ints, encode: Encode, whole_words: bool
) -> tuple[int, Ints, int] | None:
    """Where an overlap begins, its ids, and how many of them end the left part too."""
    for begin in _word_starts(text, start, stop) if whole_words else _near(start, stop):
        overlap = encode(text[begin:stop])
        shared = _common(overlap[::-1], left[::-1])
        if len(overlap) - shared <= (0 if whole_words else len(overlap) // 4) and (
            shared or text[begin:stop].isspace()
        ):
            return begin, overlap, shared
    return None


def _near(start: int, stop: int) -> range:
    return range(stop - OVERLAP, max(start, stop - OVERLAP - _SHIFTS), -1)


def _word_starts(text: str, start: int, stop: int) -> Iterator[int]:
    """A tokenizer may add the space before a text's first word itself, so both sides of it are tried."""
    for space in " \n\t\u3000":
        if (place := text.rfind(space, start + 1, stop - OVERLAP // 16)) >= 0:
            yield from (place, place + 1)


def _common(first: Ints, second: Ints) -> int:
    """The length of the start that they share."""
    size = min(len(first), len(second))
    return int(np.append(first[:size] != second[:size], True).argmax())
