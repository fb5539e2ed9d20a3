"""Tokenize each distinct word once. Text repeats its words, and `tokenizers` 0.2x pays for every one.

That gives the same ids only if no token, and no rule of the tokenizer, reaches past the end of a word.
`ends_at_words` says so for the kinds that are known to be safe.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints, Ragged, string_bytes, strings_from

MAX_WORDS = 1 << 17
_MAX_WORD_BYTES = 32  # A longer one is unlikely to come again.
_COLUMNS = ["word", "ids"]  # A word's ids are held as bytes, which Arrow copies fastest.

# For each chain of pre-tokenizers, the normalizers that may come before it.
_SAFE = {
    ("ByteLevel",): (None, "NFC"),
    ("Digits", "ByteLevel"): (None, "NFC"),
    ("BertPreTokenizer",): (None, "BertNormalizer"),
}


def ends_at_words(definition: Mapping[str, Any], added: Iterable[Any]) -> bool:
    """Whether a text's ids are those of its `words`, one after another. `added` are the added tokens."""
    splitter = definition.get("pre_tokenizer") or {}
    chain = splitter.get("pretokenizers", [splitter])
    normalizers = _SAFE.get(tuple(each.get("type") for each in chain), ())
    return (
        (definition.get("normalizer") or {}).get("type") in normalizers
        and all(each.get("use_regex", True) for each in chain)
        and not any(token.rstrip or " " in token.content for token in added)
    )


def words(texts: pa.Array) -> Ragged:
    """Texts cut before each space that follows something other than whitespace. No byte is lost.

    >>> words(pa.array(["a b  c\\n d", "", " e "])).to_arrow().to_pylist()
    [['a', ' b', '  c\\n d'], [], [' e', ' ']]
    """
    data, offsets = string_bytes(texts)
    cut = np.zeros(len(data) + 1, bool)
    np.logical_and(data[1:] == 32, data[:-1] > 32, out=cut[1:-1])
    if data.max(initial=0) > 127:  # Whitespace beyond ASCII has two bytes from C2, or three from E1 to E3.
        cut[2:-1] &= data[:-2] != 0xC2
        cut[3:-1] &= data[:-3] - 0xE1 > 2
    cut[offsets] = True
    edges = np.flatnonzero(cut)
    return Ragged(strings_from(data, edges), np.searchsorted(edges, offsets))


class WordCache:
    """Stands in for `encode`, which gives ids end to end and each text's offset in them. Threads may share one."""

    def __init__(self, encode: Callable[[pa.Array], tuple[Ints, Ints]]) -> None:
        self._encode = encode
        self._known = pa.record_batch([pa.array([], pa.string()), pa.array([], pa.large_binary())], _COLUMNS)

    def __call__(self, texts: pa.Array) -> tuple[Ints, Ints]:
        rows, known = words(texts), self._known
        # Hashing the known words again costs less than looking the others up in a dict.
        coded = pa.concat_arrays([known["word"], rows.values]).dictionary_encode()
        new = coded.dictionary[len(known) :]
        ids, ends = self._encode(new)
        spelled = pa.Array.from_buffers(
            pa.large_binary(), len(new), [None, *map(pa.py_buffer, (4 * ends, ids))]
        )
        every = pa.record_batch([coded.dictionary, pa.concat_arrays([known["ids"], spelled])], _COLUMNS)
        short = every.filter(pc.less_equal(pc.binary_length(every["word"]), _MAX_WORD_BYTES))
        # Common words come early, so the first ones stay.
        self._known = short if len(short) <= MAX_WORDS else short[: MAX_WORDS // 2]
        data, offsets = string_bytes(every["ids"].take(coded.indices[len(known) :]))
        return data.view(np.int32), offsets[rows.offsets] // 4
