"""Encode texts, lists of words and pairs of texts as subwords."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.characters import check_utf8
from sparkprep.columnar.ragged import (
    Ints,
    Ragged,
    from_numpy,
    offsets_of,
    ranges,
    string_bytes,
    to_numpy,
    validity,
)
from sparkprep.errors import RowError, RowTooLarge
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

MAX_TEXT_BYTES = 16 << 20
TOO_BIG = "the text is over 16 MiB, too much to tokenize at once. Split it into shorter rows."
BYTES_PER_BYTE = 16  # For `row_bytes`: about a megabyte of text at a time.


def check_text(texts: pa.Array) -> None:
    data, offsets = string_bytes(texts)
    if len(data) > MAX_TEXT_BYTES and (long := np.diff(offsets) > MAX_TEXT_BYTES).any():
        raise RowTooLarge(TOO_BIG, int(long.argmax()))
    check_utf8(texts)


def encode_texts(tokenizer: PretrainedTokenizer, texts: pa.Array, literal: bool) -> Ragged:
    check_text(texts)
    rows = tokenizer.encode(texts, literal)
    return Ragged(rows.values, rows.offsets, validity(texts))


def encode_words(tokenizer: PretrainedTokenizer, words: Ragged, literal: bool) -> tuple[Ragged, Ints]:
    """Each row's pieces, and how many each word gave. A word that comes again is encoded once."""
    try:
        check_text(words.values)
    except RowError as error:
        raise type(error)(str(error), words.row_of(error.row)) from None
    seen = words.values.cast(pa.string()).dictionary_encode()
    distinct, which = seen.dictionary, to_numpy(seen.indices)
    if prefix := tokenizer.word_prefix:
        whole = pa.array(["", *(() if literal else tokenizer.special_tokens)])
        ready = pc.or_(pc.starts_with(distinct, prefix), pc.is_in(distinct, whole))
        distinct = pc.if_else(ready, distinct, pc.binary_join_element_wise(prefix, distinct, ""))
    pieces = tokenizer.encode(distinct, literal)
    counts = pieces.lengths[which]
    ids = to_numpy(pieces.values)[ranges(pieces.offsets[which], counts)]
    return Ragged(from_numpy(ids), offsets_of(counts)[words.offsets], words.valid), counts


def longest_first(first: Ints, second: Ints, room: int) -> tuple[Ints, Ints]:
    """How much of each side of a pair to keep. The longer side is cut first, and keeps the odd place.

    >>> longest_first(np.array([2, 9, 9]), np.array([9, 9, 8]), 5)
    (array([2, 2, 3]), array([3, 3, 2]))
    """
    shorter = np.minimum(np.minimum(first, second), room // 2)
    longer = np.minimum(np.maximum(first, second), room - shorter)
    return np.where(first > second, longer, shorter), np.where(first > second, shorter, longer)


def join_pair(sides: Sequence[Ragged], sizes: Sequence[Ints], between: Sequence[int], tail: bool) -> Ragged:
    """The first or, with `tail`, the last `sizes` ids of both sides, with `between` between them."""
    valid = sides[0].valid
    present = np.ones(len(sides[0]), bool) if valid is None else valid
    source = np.concatenate([*(to_numpy(side.values) for side in sides), np.array(between, np.int32)])
    first, second = (
        side.offsets[:-1] + (side.lengths - size) * tail for side, size in zip(sides, sizes, strict=True)
    )
    starts = np.stack(
        [first, np.full_like(first, len(source) - len(between)), second + len(sides[0].values)], 1
    )
    counts = np.stack([sizes[0], np.full_like(first, len(between)), sizes[1]], 1) * present[:, None]
    ids = source[ranges(starts.reshape(-1), counts.reshape(-1))]
    return Ragged(from_numpy(ids), offsets_of(counts.sum(axis=1)), valid)
