"""What a document repeats: lines, paragraphs and runs of words. Nothing is hashed, so the counts are exact."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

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
    ids = to_numpy(strings.dictionary_encode().indices).astype(np.int64)
    places, again = _sorted(ids, np.arange(len(ids)), run_of(bounds))
    found = np.zeros(len(ids), bool)
    found[places[again[:-1]]] = True
    return found


def ngram_counts(words: Words, bounds: Ints) -> Counts:
    """The characters in each document's commonest n-gram, and in its repeated ones.

    An n-gram can repeat only where the one a word shorter does, so each size looks at fewer places.
    """
    ids, documents = words.ids, run_of(bounds)
    chars = offsets_of(words.chars.take(ids))
    spaced = ~words.has(UNSPACED)
    last = np.zeros(len(ids) + 1, bool)
    last[bounds[1:] - 1] = True
    places, grams, counts = np.arange(len(ids)), ids, {}
    for size in (*TOP_SIZES, *DUPLICATE_SIZES):
        fits = ~last.take(places + (size - 2))
        places = places[fits]
        places, again = _sorted(grams[fits] << _BITS | ids.take(places + (size - 1)), places, documents)
        repeated = np.flatnonzero(again[:-1] | again[1:])
        places, again = places[repeated], again[repeated]
        grams = np.cumsum(~again) - 1
        if size in TOP_SIZES:
            firsts = np.flatnonzero(~again)
            times, first = _commonest(np.diff(firsts, append=len(places)), places[firsts], documents, bounds)
            found = np.flatnonzero(times)
            at = first[found]
            spaces = sum(spaced[ids[at + step]].astype(np.int64) for step in range(1, size))
            times[found] *= chars[at + size] - chars[at] + spaces
            counts[f"top_{size}gram"] = times
        else:
            starts = np.sort(places[again])
            stops = np.minimum(starts + size, np.append(starts[1:], len(ids)))  # Overlaps count once.
            covered = chars[stops] - chars[starts]
            counts[f"duplicate_{size}grams"] = sums(covered, np.searchsorted(starts, bounds))
    return counts


def _sorted(values: Ints, places: Ints, documents: Ints) -> tuple[Ints, Bools]:
    """The places by value, and whether each has the value and the document of the one before. False follows."""
    keys = values << _BITS
    keys |= places
    keys.sort()
    places = keys & _LOW
    keys >>= _BITS
    own = documents.take(places)
    again = np.zeros(len(keys) + 1, bool)
    again[1:-1] = (keys[1:] == keys[:-1]) & (own[1:] == own[:-1])
    return places, again


def _commonest(times: Ints, firsts: Ints, documents: Ints, bounds: Ints) -> tuple[Ints, Ints]:
    """How often each document's commonest n-gram comes, and where. Of equally common ones, the earliest."""
    best = np.zeros(len(bounds) - 1, np.int64)
    np.maximum.at(best, documents[firsts], times << _BITS | _LOW - firsts)
    return best >> _BITS, _LOW - (best & _LOW)
