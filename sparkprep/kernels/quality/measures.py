"""Count what the chosen rules need in one pass over lines and words, and compute the value that each rule tests."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints, cuts, string_bytes, to_numpy
from sparkprep.kernels.quality import c4, fineweb, gopher, parts, repeats
from sparkprep.kernels.quality.lines import Lines, lengths
from sparkprep.kernels.quality.parts import Counts
from sparkprep.kernels.quality.words import Words
from sparkprep.quality_rules import Limits

_GROUP_BYTES = 1 << 20

# By threshold: a count, and the count that it is divided by.
_MEASURES: dict[str, tuple[str, str | None]] = {
    "max_duplicate_paragraphs": ("duplicate_paragraphs", "paragraphs"),
    "max_duplicate_paragraph_chars": ("duplicate_paragraph_chars", "chars"),
    "max_duplicate_lines": ("duplicate_lines", "lines"),
    "max_duplicate_line_chars": ("duplicate_line_chars", "chars"),
    **{f"max_top_{n}gram": (f"top_{n}gram", "chars") for n in repeats.TOP_SIZES},
    **{f"max_duplicate_{n}grams": (f"duplicate_{n}grams", "chars") for n in repeats.DUPLICATE_SIZES},
    "min_words": ("spelled_words", None),
    "max_words": ("spelled_words", None),
    "max_hashes_per_word": ("hashes", "all_words"),
    "max_ellipses_per_word": ("ellipses", "all_words"),
    "max_bullet_lines": ("bullet_lines", "lines"),
    "max_ellipsis_lines": ("ellipsis_lines", "lines"),
    "min_alphabetic_words": ("alphabetic_words", "all_words"),
    "min_stop_words": ("most_stop_words", None),
    "lorem_ipsum": ("lorem_ipsum", None),
    "curly_bracket": ("curly_brackets", None),
    "min_sentences": ("sentences", None),
    "min_punctuated_lines": ("punctuated_lines", "left_lines"),
    "max_short_lines": ("short_lines", "left_lines"),
    "max_repeated_line_chars": ("repeated_line_chars", "left_chars"),
    "max_line_breaks_per_word": ("line_breaks", "left_words"),
}


def measure(threshold: str, counts: Counts) -> Ints:
    """For each document, the value to compare with this threshold. NaN where the rule does not apply."""
    if threshold.endswith("mean_word_length"):
        spaced = counts["spelled_words"] - counts["unspaced_words"]
        mean = counts["spaced_word_chars"] / np.maximum(spaced, 1)
        return np.where(spaced > counts["unspaced_words"], mean, np.nan)
    count, per = _MEASURES[threshold]
    return counts[count] / np.maximum(counts[per], 1) if per else counts[count]


@dataclass(frozen=True)
class Survey:
    rule_sets: set[str]
    limits: Limits
    stop_words: Sequence[str]

    def of(self, texts: pa.Array) -> tuple[Counts, pa.Array]:
        """Each text's counts, and the texts after C4's edits if C4 is chosen. `texts` must not be empty."""
        cut = parts.at_line_ends(texts)
        _, offsets = string_bytes(cut.values)
        weights = offsets + np.arange(len(offsets))
        found = [self._of_parts(cut.values[start:stop]) for start, stop in cuts(weights, _GROUP_BYTES)]
        counts = parts.added_up([each for each, _ in found], cut.offsets)
        if "gopher_quality" in self.rule_sets:
            for word in set(filter(gopher.is_unspaced, self.stop_words)):
                counts["most_stop_words"] += to_numpy(pc.match_substring_regex(texts, _literal(word)))
        if "c4" not in self.rule_sets:
            return counts, texts
        edited = parts.joined(pa.concat_arrays([each for _, each in found]), cut.offsets)
        named = sum(count for name, count in counts.items() if name.startswith("removed_characters_"))
        counts["removed_characters_blank_space"] = lengths(texts) - lengths(edited) - named
        return counts, edited

    def _of_parts(self, texts: pa.Array) -> tuple[Counts, pa.Array]:
        lines = Lines.of(texts)
        counts = _by_words(lines.text, lines.bounds, self._word_counts)
        of_line = {name: counts.pop(name) for name in c4.OF_LINE if name in counts}
        if "gopher_repetition" in self.rule_sets:
            counts |= gopher.repeated_lines(lines)
        if "gopher_quality" in self.rule_sets:
            counts |= gopher.line_counts(lines)
        if "c4" in self.rule_sets:
            if "citations" in self.limits:
                lines, counts["removed_characters_citation"] = self._uncited(lines, of_line)
            kept, more = c4.judged(lines, of_line, self.limits)
            counts |= more
            lines, of_line["line_words"] = lines.only(kept), of_line["line_words"][kept]
            texts = parts.joined(lines.text, lines.bounds)
        if "fineweb" in self.rule_sets:
            counts |= fineweb.line_counts(lines, of_line["line_words"], self.limits)
        return counts, texts

    def _word_counts(self, words: Words, line_bounds: Ints) -> Counts:
        bounds, counts = words.bounds[line_bounds], {"line_words": np.diff(words.bounds)}
        if "gopher_repetition" in self.rule_sets:
            counts |= repeats.ngram_counts(words, bounds)
        if "gopher_quality" in self.rule_sets:
            spaced = [word for word in self.stop_words if not gopher.is_unspaced(word)]
            counts |= gopher.word_counts(words, bounds, spaced)
        if "c4" in self.rule_sets:
            counts |= c4.word_counts(words, self.limits)
        return counts

    def _uncited(self, lines: Lines, of_line: Counts) -> tuple[Lines, Ints]:
        """The lines without citation marks, and how many characters each document lost. It updates `of_line`."""
        edited, changed = c4.without_citations(lines)
        if changed.any():
            text = edited.text.filter(pa.array(changed))
            again = _by_words(text, np.array([0, len(text)]), lambda w, _: c4.word_counts(w, self.limits))
            for name, values in again.items():
                of_line[name][changed] = values
        return edited, lines.total(lines.chars - edited.chars)


def _by_words(lines: pa.Array, bounds: Ints, count: Callable[[Words, Ints], Counts]) -> Counts:
    if len(string_bytes(lines)[0]) <= parts.PART_BYTES:
        return count(Words.of(lines), bounds)
    pieces = [count(Words.of(piece), bounds) for piece in parts.at_spaces(lines)]  # It is a single line.
    return parts.added_up(pieces, np.array([0, len(pieces)]))


def _literal(word: str) -> str:
    """The word as a regular expression, which Arrow finds faster than a plain string."""
    return "".join(f"\\x{{{ord(character):x}}}" for character in word)
