"""What a document repeats: lines, paragraphs and runs of words. The counts are exact."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from sparkprep.columnar.hashing import GOLDEN, mix
from sparkprep.columnar.ragged import Bools, Ints, offsets_of, to_numpy
from sparkprep.kernels.quality.parts import Counts, run_of, sums
from sparkprep.kernels.quality.words import UNSPACED, Words

TOP_SIZES, DUPLICATE_SIZES = range(2, 5), range(5, 11)
_BITS = 21
_LOW = (1 << _BITS) - 1


def duplicates(strings: pa.Array, bounds: Ints) -> Bools:
    """Which strings have come before in their own run.

    >>> duplicates(pa.array(["a", "a", "a", "b"]), np.array([0, 2, 4])).tolist()
    [False, True, False, False]
    """
    ids = to_numpy(strings.dictionary_encode().indices)
    return first_places(run_of(bounds) << 32 | ids) != np.arange(len(ids))


def ngram_counts(words: Words, bounds: Ints) -> Counts:
    """The characters in each document's commonest n-gram, and in its repeated ones.

    An n-gram can repeat only where the one a word shorter does, so each size looks at fewer places.
    """
    ids, documents = words.ids, run_of(bounds)
    chars = offsets_of(words.chars.take(ids))
    spaced = ~words.has(UNSPACED)
    following = np.append(ids, _LOW)
    following[bounds] = _LOW  # No word has this id, and an n-gram that meets it has left its document.
    places, grams, counts = np.arange(len(ids)), documents << _BITS | ids, {}
    for size in (*TOP_SIZES, *DUPLICATE_SIZES):
        last = following[size - 1 :].take(places)
        first = first_places(grams << _BITS | last)
        again = np.flatnonzero((first != np.arange(len(first))) & (last != _LOW))
        times = np.bincount(first[again], minlength=len(first))
        repeats = times > 0
        if size in TOP_SIZES:
            firsts = np.flatnonzero(repeats)
            most, where = _commonest(times[firsts] + 1, places[firsts], documents, bounds)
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
        places, grams = places[left], first[left]
    return counts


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
    table[slots.view(np.int64)] = np.arange(len(keys) - 1, -1, -1, np.int32)  # The last one written stays.
    first = table.take(slots.view(np.int64))[::-1].astype(np.int64)
    clashed = np.flatnonzero(keys.take(first) != keys)  # Another key holds their slot, so they try again.
    first[clashed] = clashed[first_places(mix(keys[clashed].view(np.uint64)).view(np.int64))]
    return first


def _commonest(times: Ints, firsts: Ints, documents: Ints, bounds: Ints) -> tuple[Ints, Ints]:
    """How often each document's commonest n-gram comes, and where. Of equally common ones, the earliest."""
    best = np.zeros(len(bounds) - 1, np.int64)
    np.maximum.at(best, documents[firsts], times << _BITS | _LOW - firsts)
    return best >> _BITS, _LOW - (best & _LOW)
