"""Find the tokens that a tokenizer must not cut up, and split the text around them.

>>> text = pa.array(["a<unk> v1.5", "1.5kg"])
>>> [each.tolist() for each in whole_spans(text, whole_pattern(["<unk>"], ["number"]), classes())]
[[1, 11], [6, 16]]
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkprep.columnar.characters import MARK, WORD, beyond_ascii, classes  # noqa: F401 (for the example)
from sparkprep.columnar.ragged import (
    Ints,
    Ragged,
    from_numpy,
    offsets_of,
    ranges,
    string_bytes,
    strings_from,
    validity,
)
from sparkprep.columnar.spans import Words

_LETTER = r"\p{Latin}\p{Greek}\p{Cyrillic}0-9"
_INSIDE = rf"[{_LETTER}_/#=%&+~@$*.,;:!?'-]"
_BRACKETED = rf"\({_INSIDE}*\)"
# In RE2's syntax, and tried in this order. A URL does not end in the sentence's punctuation.
_KINDS = {
    "url": rf"(?i:(?:https?|ftp)://|www\.)(?:{_INSIDE}|{_BRACKETED})*(?:[{_LETTER}_/#=-]|{_BRACKETED})",
    "email": rf"[{_LETTER}_][{_LETTER}_.%+-]*@[{_LETTER}-]+(?:\.[{_LETTER}-]+)+",
    "number": r"\p{Nd}+(?:[.,]\p{Nd}+)*[A-Za-z]*",
}
_EDGE = 0xFF  # No UTF-8 has this byte.


def whole_pattern(tokens: Sequence[str], kinds: Sequence[str]) -> str:
    """Of those that start at one place, the longest of `tokens` wins, and then the first kind."""
    spelled = (
        re.sub(r"([!-/:-@\[-^`{-~])", r"\\\1", token) for token in sorted(tokens, key=len, reverse=True)
    )
    return "|".join([*spelled, *(pattern for kind, pattern in _KINDS.items() if kind in kinds)])


def whole_spans(text: pa.Array, pattern: str, table: NDArray[np.uint8]) -> tuple[Ints, Ints]:
    """Where the matches start and stop in the bytes of all the texts, less those that would cut a word in two.

    `table` gives each character's class.
    """
    marked = pc.replace_substring_regex(text, pattern, b"%c\\0%c" % (_EDGE, _EDGE))
    edges = np.flatnonzero(string_bytes(marked)[0] == _EDGE)
    edges -= np.arange(len(edges))
    if not len(edges):
        return edges, edges
    data, offsets = string_bytes(text)
    kinds = np.append(table[data], np.uint8(WORD))  # Of the character that each byte is part of.
    places, sizes, codes = beyond_ascii(data)
    kinds[ranges(places, sizes)] = np.repeat(table[codes], sizes)
    before, after = kinds[edges - 1], kinds[edges]
    inside = (after == MARK) | ((after == WORD) & ((before == WORD) | (before == MARK)))
    inside &= offsets[np.searchsorted(offsets, edges)] != edges
    kept = ~(inside[::2] | inside[1::2])
    return edges[::2][kept], edges[1::2][kept]


def split_around(text: pa.Array, starts: Ints, stops: Ints, cut: Callable[[pa.Array], Ragged]) -> Ragged:
    """These spans of the texts' bytes as a token each, and what lies between them as `cut` splits it."""
    if not len(starts):
        return cut(text)
    data, offsets = string_bytes(text)
    edges = np.unique(np.concatenate([offsets, starts, stops]))
    pieces, spans = cut(strings_from(data, edges)), np.searchsorted(edges, starts)
    is_whole = np.zeros(len(pieces), bool)
    is_whole[spans] = True
    between = pieces.filter(np.repeat(~is_whole, pieces.lengths))
    values, places, whole = between.values, between.offsets[spans], Words(data, starts, stops - starts)
    if isinstance(values, Words):
        values = Words(
            data, np.insert(values.starts, places, starts), np.insert(values.lengths, places, whole.lengths)
        )
    else:
        order = np.insert(np.arange(len(values)), places, len(values) + np.arange(len(whole)))
        values = pa.concat_arrays([values, whole.to_arrow()]).take(from_numpy(order))
    bounds = between.offsets + offsets_of(is_whole)
    return Ragged(values, bounds[np.searchsorted(edges, offsets)], validity(text))
