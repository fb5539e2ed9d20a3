"""The marks that the rules look for at the ends of lines and words."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Bools, string_bytes, to_numpy

# Latin; Chinese and Japanese; Arabic and Urdu; Devanagari; Armenian; Ethiopic; Burmese; Khmer; Tibetan.
SENTENCE_ENDS = (
    ".!?‼⁇⁈⁉\u3002\uff01\uff1f\uff0e\uff61\u061f\u06d4\u0964\u0965\u0589\u1362\u1367\u104b\u17d4\u0f0d"
)
QUOTES = "\"'“”\u2018\u2019«»」』"
CLOSERS = QUOTES + ")]\uff09"
AROUND_WORDS = SENTENCE_ENDS + CLOSERS + ",;:([{}<>*_-\u2013—…„¿¡\u060c\u061b"
BULLETS = "-•‣◦▪●・"


def ends_in(strings: pa.Array, characters: str) -> Bools:
    return _has(strings, characters, -1)


def starts_with(strings: pa.Array, characters: str) -> Bools:
    return _has(strings, characters, 0)


def ends_in_ellipsis(strings: pa.Array) -> Bools:
    return to_numpy(pc.or_(pc.ends_with(strings, "..."), pc.ends_with(strings, "…")))


def _has(strings: pa.Array, characters: str, end: int) -> Bools:
    """Whether the first (`end` 0) or last (-1) character is in `characters`. For ASCII, one byte decides."""
    data, offsets = string_bytes(strings)
    if not len(data):
        return np.zeros(len(strings), bool)
    wanted = np.zeros(256, bool)
    wanted[[character.encode()[end] for character in characters]] = True
    outer = data.take(offsets[1:] - 1 if end else offsets[:-1], mode="clip")
    found = wanted.take(outer) & (offsets[1:] > offsets[:-1])
    unsure = np.flatnonzero(found & (outer >= 0x80))
    whole = pc.utf8_slice_codeunits(strings.take(unsure), *((-1,) if end else (0, 1)))
    found[unsure] = to_numpy(pc.is_in(whole, pa.array(list(characters))))
    return found
