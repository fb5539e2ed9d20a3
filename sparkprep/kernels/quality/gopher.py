"""What Gopher's rules count (Rae et al. 2021, appendix A)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints, to_numpy
from sparkprep.kernels.quality.lines import Lines, holding, lengths
from sparkprep.kernels.quality.parts import Counts, joined, run_of, sums
from sparkprep.kernels.quality.punctuation import AROUND_WORDS, BULLETS, ends_in_ellipsis, starts_with
from sparkprep.kernels.quality.repeats import duplicates, first_places
from sparkprep.kernels.quality.words import LETTER, SPELLS, UNSPACED, Words, traits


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
        "duplicate_paragraph_chars": sums(repeated * lengths(paragraphs), bounds),
    }


def line_counts(lines: Lines) -> Counts:
    return {
        "lines": lines.counts,
        "bullet_lines": lines.total(starts_with(lines.text, BULLETS)),
        "ellipsis_lines": lines.total(ends_in_ellipsis(lines.text)),
    }


def word_counts(words: Words, bounds: Ints, stop_words: Sequence[str]) -> Counts:
    def total(values: Ints) -> Ints:
        """Each document's sum of a value that most words lack."""
        places = np.flatnonzero(values.astype(bool).take(words.ids)) if values.any() else np.zeros(0, np.intp)
        return sums(values.take(words.ids.take(places)), np.searchsorted(places, bounds))

    def occurrences(text: str) -> Ints:
        found = np.zeros(len(words.distinct), np.int64)
        likely = np.flatnonzero(holding(words.distinct, text))
        found[likely] = to_numpy(pc.count_substring(words.distinct.take(likely), text))
        return found

    unspaced = words.has(UNSPACED)
    return {
        "all_words": np.diff(bounds),
        "spelled_words": np.diff(bounds) - total(~words.has(SPELLS)),
        "unspaced_words": total(unspaced),
        "alphabetic_words": np.diff(bounds) - total(~words.has(LETTER)),
        "spaced_word_chars": sums((words.spelling_chars * ~unspaced).take(words.ids), bounds),
        "hashes": total(occurrences("#")),
        "ellipses": total(occurrences("...") + occurrences("…")),
        "most_stop_words": _stop_words(words, bounds, stop_words),
    }


def _stop_words(words: Words, bounds: Ints, stop_words: Sequence[str]) -> Ints:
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
