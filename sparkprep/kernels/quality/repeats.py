"""What a document repeats: lines, paragraphs and runs of words. The counts are exact."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from sparkprep.columnar.hashing import GOLDEN, mix
from sparkprep.columnar.ragged import Bools, Ints, cuts, from_numpy, string_bytes, to_numpy
from sparkprep.kernels.quality.parts import Counts, run_of, sums
from sparkprep.kernels.quality.words import UNSPACED, Words

TOP_SIZES, DUPLICATE_SIZES = range(2, 5), range(5, 11)
_CACHE_WORDS = 30_000
_BITS = 21
_LOW = (1 << _BITS) - 1


def duplicates(strings: pa.Array, bounds: Ints) -> Bools:
    """Which strings repeat an earlier one in the same run. No string may be empty.

    >>> duplicates(pa.array(["a", "a", "a", "b"]), np.array([0, 2, 4])).tolist()
    [False, True, False, False]
    """
    data, offsets = string_bytes(strings)
    found, runs = np.zeros(len(strings), bool), run_of(bounds)
    # Few strings share their length and their first and middle bytes, and only those are compared.
    keys = runs << 32 | np.diff(offsets)
    for places in (offsets[:-1], (offsets[:-1] + offsets[1:]) // 2):
        keys = keys * 257 + data.take(places)
    first = first_places(keys)
    likely = first != np.arange(len(first))
    likely[first[likely]] = True
    places = np.flatnonzero(likely)
    ids = to_numpy(strings.take(from_numpy(places)).dictionary_encode().indices)
    found[places] = first_places(runs[places] << 32 | ids) != np.arange(len(ids))
    return found


def ngram_counts(words: Words, bounds: Ints) -> Counts:
    """The characters in each document's commonest n-gram, and in its repeated ones.

    An n-gram can repeat only where its first n - 1 words do, so each size checks fewer positions.
    """
    ids, spaced = words.ids, ~words.has(UNSPACED)
    chars = np.zeros(len(ids) + 1, np.int32)
    np.cumsum(words.chars.take(ids), out=chars[1:], dtype=np.int32)
    following = np.empty(len(ids) + 1, np.int32)
    following[:-1] = ids
    following[bounds] = _LOW  # No word has this id, and an n-gram that meets it has left its document.
    places = _likely_pairs(ids, bounds)
    documents = run_of(np.searchsorted(places, bounds))
    grams, counts = documents << _BITS | ids.take(places), {}
    for size in (*TOP_SIZES, *DUPLICATE_SIZES):
        last = following[size - 1 :].take(places)
        first = first_places(grams << _BITS | last)
        again = np.flatnonzero((first != np.arange(len(first))) & (last != _LOW))
        times = np.bincount(first[again], minlength=len(first))
        repeats = times > 0
        if size in TOP_SIZES:
            firsts = np.flatnonzero(repeats)
            most, where = _commonest(times[firsts] + 1, places[firsts], documents[firsts], bounds)
            found = np.flatnonzero(most)
            at = where[found]
            spaces = sum(spaced[ids[at + step]].astype(np.int64) for step in range(1, size))
            most[found] *= chars[at + size] - chars[at] + spaces
            counts[f"top_{size}gram"] = most
        else:
            starts = places[again]
            stops = np.minimum(starts + size, np.append(starts[1:], len(ids)))  # Overlaps count once.
            covered = chars[stops] - chars[starts]
            counts[f"duplicate_{size}grams"] = sums(covered, np.searchsorted(starts, bounds))
        repeats[again] = True
        left = np.flatnonzero(repeats)
        places, grams, documents = places[left], first[left], documents[left]
    return counts


def _likely_pairs(ids: Ints, bounds: Ints) -> Ints:
    """The places of all pairs of words that their document repeats, and of a few others."""
    found = []
    for start, stop in cuts(bounds, _CACHE_WORDS):
        own = ids[bounds[start] : bounds[stop]].astype(np.uint32)
        keys = own + np.repeat(
            np.arange(stop - start, dtype=np.uint32) * np.uint32(0x01000193),
            np.diff(bounds[start : stop + 1]),
        )
        keys = keys[:-1] * np.uint32(0x9E3779B1) + own[1:] * np.uint32(0x85EBCA6B)
        bits = len(keys).bit_length() + 3
        slots, numbers = (keys >> np.uint32(32 - bits)).astype(np.intp), np.arange(len(keys), dtype=np.int32)
        table = np.empty(1 << bits, np.int32)
        table[slots] = numbers
        holders = table.take(slots)
        shared = holders != numbers
        shared[holders.take(np.flatnonzero(shared))] = True
        found.append(np.flatnonzero(shared) + bounds[start])
    return np.concatenate(found)


def first_places(keys: Ints) -> Ints:
    """Where each of these int64 values first comes. It is several times faster than sorting them.

    >>> first_places(np.array([7, 3, 7, 7])).tolist()
    [0, 1, 0, 0]
    """
    if len(keys) < 256:
        _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        return firsts[which]
    bits = len(keys).bit_length() + 1
    slots = keys[::-1].view(np.uint64) * GOLDEN
    slots >>= np.uint64(64 - bits)
    table = np.empty(1 << bits, np.int32)
    # The last write to a slot wins, so the keys are written in reverse.
    table[slots.view(np.int64)] = np.arange(len(keys) - 1, -1, -1, dtype=np.int32)
    first = table.take(slots.view(np.int64))[::-1].astype(np.int64)
    clashed = np.flatnonzero(keys.take(first) != keys)  # Another key holds their slot, so they try again.
    first[clashed] = clashed[first_places(mix(keys[clashed].view(np.uint64)).view(np.int64))]
    return first


def _commonest(times: Ints, firsts: Ints, documents: Ints, bounds: Ints) -> tuple[Ints, Ints]:
    """The count and first position of each document's most frequent n-gram. The earliest wins a tie."""
    best = np.zeros(len(bounds) - 1, np.int64)
    np.maximum.at(best, documents, times << _BITS | _LOW - firsts)
    return best >> _BITS, _LOW - (best & _LOW)
