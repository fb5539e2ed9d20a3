"""What the rules of Gopher, C4 and FineWeb count in each document. The counts are exact."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.characters import character_counts
from sparkprep.columnar.hashing import GOLDEN, mix
from sparkprep.columnar.ragged import Bools, Ints, holding, run_of, sums, to_numpy
from sparkprep.kernels.quality.text import (
    AROUND_WORDS,
    BULLETS,
    CLOSERS,
    LETTER,
    QUOTES,
    SENTENCE_ENDS,
    SPELLS,
    UNSPACED,
    CodedWords,
    Counts,
    Lines,
    ends_in,
    ends_in_ellipsis,
    joined,
    starts_with,
    traits,
)
from sparkprep.quality_rules import Limits

# Gopher's rules (Rae et al. 2021, appendix A).


def repeated_lines(lines: Lines) -> Counts:
    again = duplicates(lines.text, lines.bounds)
    firsts = np.flatnonzero(lines.breaks != 1)
    paragraphs = joined(lines.text, np.append(firsts, len(lines.text)))
    bounds = np.searchsorted(firsts, lines.bounds)
    repeated = duplicates(paragraphs, bounds)
    return {
        "chars": lines.total(lines.chars + lines.breaks),
        "lines": lines.counts,
        "duplicate_lines": lines.total(again),
        "duplicate_line_chars": lines.total(again * lines.chars),
        "paragraphs": np.diff(bounds),
        "duplicate_paragraphs": sums(repeated, bounds),
        "duplicate_paragraph_chars": sums(repeated * character_counts(paragraphs), bounds),
    }


def gopher_line_counts(lines: Lines) -> Counts:
    return {
        "lines": lines.counts,
        "bullet_lines": lines.total(starts_with(lines.text, BULLETS)),
        "ellipsis_lines": lines.total(ends_in_ellipsis(lines.text)),
    }


def gopher_word_counts(words: CodedWords, bounds: Ints, stop_words: Sequence[str]) -> Counts:
    def total(values: Ints) -> Ints:
        return sums(values.take(words.ids), bounds)

    def occurrences(text: str) -> Ints:
        return to_numpy(pc.count_substring(words.distinct, text))

    unspaced = words.has(UNSPACED)
    return {
        "all_words": np.diff(bounds),
        "spelled_words": total(words.has(SPELLS)),
        "unspaced_words": total(unspaced),
        "alphabetic_words": total(words.has(LETTER)),
        "spaced_word_chars": total(words.spelling_chars * ~unspaced),
        "hashes": total(occurrences("#")),
        "ellipses": total(occurrences("...") + occurrences("…")),
        "most_stop_words": _stop_words(words, bounds, stop_words),
    }


def _stop_words(words: CodedWords, bounds: Ints, stop_words: Sequence[str]) -> Ints:
    """How many different ones each document has."""
    bare = pc.utf8_trim(words.distinct, AROUND_WORDS)
    which = to_numpy(pc.index_in(bare, pa.array(stop_words, pa.string())).fill_null(-1))
    places = np.flatnonzero((which >= 0).take(words.ids))
    starts = np.searchsorted(places, bounds)
    first = first_places(run_of(starts) << 32 | which.take(words.ids.take(places)))
    return sums(first == np.arange(len(first)), starts)


def is_unspaced(word: str) -> bool:
    """Whether it is in a script without spaces, where it may stand anywhere in a line."""
    return bool((traits()[list(map(ord, word))] & UNSPACED).any())


TOP_SIZES, DUPLICATE_SIZES = range(2, 5), range(5, 11)
_BITS = 21
_LOW = (1 << _BITS) - 1


def duplicates(strings: pa.Array, bounds: Ints) -> Bools:
    """Which strings repeat an earlier one in the same run.

    >>> duplicates(pa.array(["a", "a", "a", "b"]), np.array([0, 2, 4])).tolist()
    [False, True, False, False]
    """
    ids = to_numpy(strings.dictionary_encode().indices)
    return first_places(run_of(bounds) << 32 | ids) != np.arange(len(ids))


def ngram_counts(words: CodedWords, bounds: Ints) -> Counts:
    """The characters in each document's commonest n-gram, and in its repeated ones.

    An n-gram can repeat only where its first n - 1 words do, so each size checks fewer positions.
    """
    ids, spaced = words.ids, ~words.has(UNSPACED)
    chars = np.zeros(len(ids) + 1, np.int32)
    np.cumsum(words.chars.take(ids), out=chars[1:], dtype=np.int32)
    following = np.empty(len(ids) + 1, np.int32)
    following[:-1] = ids
    following[bounds] = _LOW  # No word has this id, and an n-gram that meets it has left its document.
    places, documents = np.arange(len(ids)), run_of(bounds)
    grams, counts = documents << _BITS | ids, {}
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


# C4's rules (Raffel et al. 2020, section 2.2): the lines that it removes, and what it counts in the rest.

OF_LINE = ("line_words", "line_long_words", "line_sentences")
_CITATION = r"\[(?:[0-9]*|edit|citation needed)\]"
_PHRASES = {
    "lorem_ipsum": "lorem ipsum",
    "javascript": "javascript",
    "policy": "terms of use|(?:privacy|cookie) policy|use(?:s| of)? cookies",
}
_ABBREVIATION = r"^(?:Mrs?|Ms|Dr|Prof|St|vs|[A-Z]|(?:[A-Za-z]\.)+[A-Za-z])\.$"


def without_citations(lines: Lines) -> tuple[Lines, Bools]:
    """The lines, of which some may now be empty, and which of them may have changed."""
    likely = holding(lines.text, r"\[")
    edited = pc.utf8_trim_whitespace(
        pc.replace_substring_regex(lines.text.filter(pa.array(likely)), _CITATION, "")
    )
    return Lines(
        pc.replace_with_mask(lines.text, pa.array(likely), edited), lines.bounds, lines.breaks
    ), likely


def c4_word_counts(words: CodedWords, limits: Limits) -> Counts:
    """Each line's numbers of words, overlong words and sentences."""
    long = words.chars > limits.get("max_word_length", np.inf)
    ends = ends_in(words.distinct, SENTENCE_ENDS + CLOSERS)
    likely = words.distinct.filter(pa.array(ends))
    shortened = holding(likely, _ABBREVIATION)
    ends[np.flatnonzero(ends)] = ends_in(pc.utf8_rtrim(likely, CLOSERS), SENTENCE_ENDS) & ~shortened
    closing = ends.take(words.ids)
    counts = np.diff(words.bounds)
    closing[words.bounds[1:][counts > 0] - 1] = True
    return {
        "line_words": counts,
        "line_long_words": sums(long.take(words.ids), words.bounds),
        "line_sentences": sums(closing, words.bounds),
    }


def c4_judged(lines: Lines, of_line: Counts, limits: Limits) -> tuple[Bools, Counts]:
    """Which lines are kept, and each document's counts. A removed line counts under the first rule it fails."""
    kept, counts = lines.chars > 0, {}

    def remove(cause: str, found: Bools) -> None:
        found = found & kept
        kept[found] = False
        counts[f"removed_lines_{cause}"] = lines.total(found)
        counts[f"removed_characters_{cause}"] = lines.total(found * lines.chars)

    def mentions(rule: str) -> Bools:
        return holding(lines.text, _PHRASES[rule], ignore_case=True) & (rule in limits)

    remove("long_word", of_line["line_long_words"] > 0)
    if "final_punctuation" in limits:
        remove(
            "no_final_punctuation",
            ~ends_in(lines.text, SENTENCE_ENDS + QUOTES) | ends_in_ellipsis(lines.text),
        )
    remove("few_words", of_line["line_words"] < limits.get("min_line_words", 0))
    counts["lorem_ipsum"] = lines.total(kept & mentions("lorem_ipsum"))
    remove("javascript", mentions("javascript"))
    counts["curly_brackets"] = lines.total(kept & holding(lines.text, r"\{"))
    remove("policy", mentions("policy"))
    counts["sentences"] = lines.total(kept * of_line["line_sentences"])
    return kept, counts


def fineweb_line_counts(lines: Lines, line_words: Ints, limits: Limits) -> Counts:
    """For FineWeb's own rules (Penedo et al. 2024, section 3.6). They see the lines that C4 leaves."""
    return {
        "left_lines": lines.counts,
        "left_chars": lines.total(lines.chars),
        "left_words": lines.total(line_words),
        "punctuated_lines": lines.total(ends_in(lines.text, SENTENCE_ENDS)),
        "short_lines": lines.total(lines.chars <= limits.get("short_line_length", 0)),
        "repeated_line_chars": lines.total(duplicates(lines.text, lines.bounds) * lines.chars),
        "line_breaks": lines.total(lines.breaks),
    }
