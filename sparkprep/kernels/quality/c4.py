"""C4's rules (Raffel et al. 2020, section 2.2): the lines that it removes, and what it counts in the rest."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Bools, to_numpy
from sparkprep.kernels.quality.lines import Lines, holding
from sparkprep.kernels.quality.parts import Counts, sums
from sparkprep.kernels.quality.punctuation import CLOSERS, QUOTES, SENTENCE_ENDS, ends_in, ends_in_ellipsis
from sparkprep.kernels.quality.words import Words
from sparkprep.quality_rules import Limits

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
    likely = holding(lines.text, "[")
    if not likely.any():
        return lines, likely
    edited = pc.utf8_trim_whitespace(
        pc.replace_substring_regex(lines.text.filter(pa.array(likely)), _CITATION, "")
    )
    return Lines(
        pc.replace_with_mask(lines.text, pa.array(likely), edited), lines.bounds, lines.breaks
    ), likely


def word_counts(words: Words, limits: Limits) -> Counts:
    """Each line's numbers of words, overlong words and sentences."""
    long = words.chars > limits.get("max_word_length", np.inf)
    ends = ends_in(words.distinct, SENTENCE_ENDS + CLOSERS)
    likely = words.distinct.filter(pa.array(ends))
    shortened = to_numpy(pc.match_substring_regex(likely, _ABBREVIATION))
    ends[np.flatnonzero(ends)] = ends_in(pc.utf8_rtrim(likely, CLOSERS), SENTENCE_ENDS) & ~shortened
    closing = ends.take(words.ids)
    counts = np.diff(words.bounds)
    closing[words.bounds[1:][counts > 0] - 1] = True
    return {
        "line_words": counts,
        "line_long_words": sums(long.take(words.ids), words.bounds) if long.any() else np.zeros_like(counts),
        "line_sentences": sums(closing, words.bounds),
    }


def judged(lines: Lines, of_line: Counts, limits: Limits) -> tuple[Bools, Counts]:
    """Which lines are kept, and each document's counts. A removed line counts under the first rule it fails."""
    kept, counts = lines.chars > 0, {}

    def remove(cause: str, found: Bools) -> None:
        found = found & kept
        kept[found] = False
        counts[f"removed_lines_{cause}"] = lines.total(found)
        counts[f"removed_characters_{cause}"] = lines.total(found * lines.chars)

    mentions = _mentions(lines.text, limits)
    remove("long_word", of_line["line_long_words"] > 0)
    if "final_punctuation" in limits:
        remove(
            "no_final_punctuation",
            ~ends_in(lines.text, SENTENCE_ENDS + QUOTES) | ends_in_ellipsis(lines.text),
        )
    remove("few_words", of_line["line_words"] < limits.get("min_line_words", 0))
    counts["lorem_ipsum"] = lines.total(kept & mentions["lorem_ipsum"])
    remove("javascript", mentions["javascript"])
    counts["curly_brackets"] = lines.total(kept & holding(lines.text, "{"))
    remove("policy", mentions["policy"])
    counts["sentences"] = lines.total(kept * of_line["line_sentences"])
    return kept, counts


def _mentions(lines: pa.Array, limits: Limits) -> dict[str, Bools]:
    def matching(texts: pa.Array, pattern: str) -> Bools:
        return to_numpy(pc.match_substring_regex(texts, pattern, ignore_case=True))

    likely = np.flatnonzero(matching(lines, "|".join(_PHRASES.values())))
    found = {name: np.zeros(len(lines), bool) for name in _PHRASES}
    for name in _PHRASES.keys() & limits.keys() if len(likely) else ():
        found[name][likely] = matching(lines.take(likely), _PHRASES[name])
    return found
