"""Texts as hashes of their words, and of their runs of words.

A word is a run of letters, digits, underscores and combining marks, in lowercase. In a script that is written
without spaces, each character is a word. Anything else only separates words, unless symbols are asked for: then
operators, brackets, signs and emoji are words too, but the punctuation of prose is not.

>>> words, offsets = word_hashes(pa.array(["Don't pay 20!", "don t  PAY 20", "你好吗"]))
>>> offsets.tolist(), words[:4].tolist() == words[4:8].tolist()
([0, 4, 8, 11], True)
>>> word_hashes(pa.array(["12 - 4", "well-known, no?", "a != -1.5"]), symbols=True)[1].tolist()
[0, 3, 6, 13]
"""

from __future__ import annotations

import re
from functools import cache

import numpy as np
import pyarrow as pa

from sparkprep.columnar.characters import MARK, WORD, classes, code_ranges
from sparkprep.columnar.hashing import GOLDEN, Hashes, hash_spans, mix
from sparkprep.columnar.ragged import Bools, Ints, offsets_of, ranges, string_bytes, strings_from
from sparkprep.kernels.text.tokenize import decoded

BETWEEN, ALONE = 0, 2  # A character's role. One that is inside a word has 1.
# Thai and Lao, Myanmar, Khmer, kana, and Han.
UNSPACED = (
    "E00-EFF 1000-109F 1780-17FF 3005-3007 3040-30FF 31F0-31FF 3400-9FFF F900-FAFF FF66-FF9F 20000-3FFFF"
)
_OF_EMOJI = "200D-200D FE00-FE0F 1F3FB-1F3FF"  # These marks go with the symbols that they modify.
_SIGNS = "A2-A5 AC B0-B1 D7 F7 20A0-20C0 2190-2BFF FF0B FF1C-FF1E 1F000-1FAFF"
_PIECE_BYTES = 1 << 21
_WORD_EDGE = re.compile(rb"[\x00-/\xe4-\xe9]|\xe0[\xb8\xb9]")  # ASCII punctuation, Han or Thai.


def word_hashes(texts: pa.Array, symbols: bool = False) -> tuple[Hashes, Ints]:
    """All texts' words end to end, and each text's offset among them."""
    data, offsets = string_bytes(texts)
    if len(data) <= _PIECE_BYTES:
        return _word_hashes(texts, symbols)
    edges = [0]  # A huge text is cut between words, which bounds the memory.
    while found := _WORD_EDGE.search(data.data, edges[-1] + _PIECE_BYTES):
        edges.append(found.start())
    words, counts = [], np.zeros(len(texts), np.int64)
    for start, stop in zip(edges, [*edges[1:], len(data)], strict=True):
        piece = strings_from(data[start:stop], np.clip(offsets, start, stop) - start)
        own, bounds = _word_hashes(piece, symbols)
        words.append(own)
        counts += np.diff(bounds)
    return np.concatenate(words), offsets_of(counts)


def longer(runs: Hashes, words: Hashes) -> Hashes:
    """Given the hash of the n-gram at each position, the hash of the (n + 1)-gram there."""
    found = runs[:-1] * GOLDEN
    found += words[len(words) - len(found) :]
    return found


def shingles(words: Hashes, offsets: Ints, size: int) -> tuple[Hashes, Ints]:
    """Each text's runs of `size` words, with their offsets. A shorter text is one run, unless it has no word."""
    lengths = np.diff(offsets)
    counts = np.maximum(lengths - size + 1, lengths > 0)
    bounds, runs = offsets_of(counts), words
    if len(lengths) == 1 and counts[0] > _PIECE_BYTES:  # A huge text is done in pieces.
        runs = np.empty(counts[0], np.uint64)
        for at in range(0, len(runs), _PIECE_BYTES):
            part = words[at : at + _PIECE_BYTES + size - 1]
            runs[at : at + _PIECE_BYTES] = shingles(part, np.array([0, len(part)]), size)[0]
        return runs, bounds
    short = []
    for length in range(1, size):
        rows = np.flatnonzero(lengths == length)
        short.append((bounds[rows], runs[offsets[rows]]))
        runs = longer(runs, words)
    found = (
        runs.take(ranges(offsets[:-1], counts), mode="clip") if len(runs) else np.empty(bounds[-1], np.uint64)
    )
    for places, values in short:
        found[places] = values
    return mix(found), bounds


def _word_hashes(texts: pa.Array, symbols: bool) -> tuple[Hashes, Ints]:
    data, offsets, wide = decoded(texts, lowercase=True)
    # These masks have a place for the end of the data, and `cut` marks where a word cannot go on.
    inside, cut = np.zeros(len(data) + 2, bool), np.zeros(len(data) + 1, bool)
    inside[1:-1] = (data - 97 < 26) | (data - 48 < 10) | (data == 95) | (data >= 0x80)
    cut[offsets] = True
    if symbols:
        places = np.flatnonzero(~inside[1:-1] & (data > 32))
        following = np.where(cut[places + 1], 0, data.take(places + 1, mode="clip"))
        places = places[_is_sign()[data[places], following]]
        inside[places + 1] = cut[places] = cut[places + 1] = True
    if wide:
        places, sizes, codes = wide
        between, alone = (_roles(symbols)[codes] == role for role in (BETWEEN, ALONE))
        inside[ranges(places[between] + 1, sizes[between])] = False
        cut[places[alone]] = cut[(places + sizes)[alone]] = True
    cut |= inside[1:] != inside[:-1]
    starts = np.flatnonzero(cut & inside[1:])
    lengths = np.flatnonzero(cut & inside[:-1]) - starts
    return hash_spans(data, starts, lengths), np.searchsorted(starts, offsets)


@cache
def _is_sign() -> Bools:
    """For an ASCII mark and the byte after it, whether the mark has a meaning that words do not show."""
    table = np.zeros((128, 256), bool)
    letters = [*range(ord("a"), ord("z") + 1), *range(0xC3, 0xE0)]
    table[list(b"#$%&()*+-/<=>@[\\]^{|}~")] = True
    table[ord("-"), letters] = False  # A hyphen.
    table[ord("!"), [ord("="), *letters]] = True
    table[list(b".,:"), ord("0") : ord("9") + 1] = True
    return table


@cache
def _roles(symbols: bool) -> Ints:
    roles = np.isin(classes(), (WORD, MARK)).astype(np.uint8)
    for span in code_ranges(_SIGNS) if symbols else ():
        roles[span] = ALONE
    for factor, spans in ((ALONE, UNSPACED), (BETWEEN, _OF_EMOJI)):
        for span in code_ranges(spans):
            roles[span] *= factor
    return roles
