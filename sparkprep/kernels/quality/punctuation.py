"""The marks that the rules look for at the ends of lines and words."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Bools, to_numpy

# Latin; Chinese and Japanese; Arabic and Urdu; Devanagari; Armenian; Ethiopic; Burmese; Khmer; Tibetan.
SENTENCE_ENDS = (
    ".!?‼⁇⁈⁉\u3002\uff01\uff1f\uff0e\uff61\u061f\u06d4\u0964\u0965\u0589\u1362\u1367\u104b\u17d4\u0f0d"
)
QUOTES = "\"'“”\u2018\u2019«»」』"
CLOSERS = QUOTES + ")]\uff09"
AROUND_WORDS = SENTENCE_ENDS + CLOSERS + ",;:([{}<>*_-\u2013—…„¿¡\u060c\u061b"
BULLETS = "-•‣◦▪●・"


def ends_in(strings: pa.Array, characters: str) -> Bools:
    return to_numpy(pc.is_in(pc.utf8_slice_codeunits(strings, -1), pa.array(list(characters))))


def starts_with(strings: pa.Array, characters: str) -> Bools:
    return to_numpy(pc.is_in(pc.utf8_slice_codeunits(strings, 0, 1), pa.array(list(characters))))


def ends_in_ellipsis(strings: pa.Array) -> Bools:
    return to_numpy(pc.or_(pc.ends_with(strings, "..."), pc.ends_with(strings, "…")))
