"""Drop documents by the quality rules of Gopher, C4 and FineWeb.

>>> batch = Batch({"text": pa.array(["Home\\nIt rains today.[1]", "var a = {};\\nlorem ipsum dolor."])}, 2)
>>> result = Quality(input_col="text", rules=["c4"], thresholds=["min_sentences=1"]).run(batch)
>>> result.columns["text"].to_pylist(), list(result.dropped)
(['It rains today.'], ['c4_lorem_ipsum'])
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.characters import character_counts
from sparkprep.columnar.ragged import Ints, cuts, is_string, string_bytes, to_numpy
from sparkprep.errors import ParameterError
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.quality.counts import (
    DUPLICATE_SIZES,
    OF_LINE,
    TOP_SIZES,
    c4_judged,
    c4_word_counts,
    fineweb_line_counts,
    gopher_line_counts,
    gopher_word_counts,
    is_unspaced,
    ngram_counts,
    repeated_lines,
    without_citations,
)
from sparkprep.kernels.quality.text import (
    CodedWords,
    Counts,
    Lines,
    added_up,
    at_line_ends,
    by_words,
    joined,
)
from sparkprep.kernels.text_steps import TextReader
from sparkprep.options import setting
from sparkprep.quality_rules import RULE_SETS, STOP_WORDS, THRESHOLDS, Limits, checked, rule_sets

_GROUP_BYTES = 1 << 20

# By threshold: a count, and the count that it is divided by.
_MEASURES: dict[str, tuple[str, str | None]] = {
    "max_duplicate_paragraphs": ("duplicate_paragraphs", "paragraphs"),
    "max_duplicate_paragraph_chars": ("duplicate_paragraph_chars", "chars"),
    "max_duplicate_lines": ("duplicate_lines", "lines"),
    "max_duplicate_line_chars": ("duplicate_line_chars", "chars"),
    **{f"max_top_{n}gram": (f"top_{n}gram", "chars") for n in TOP_SIZES},
    **{f"max_duplicate_{n}grams": (f"duplicate_{n}grams", "chars") for n in DUPLICATE_SIZES},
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
    """Counts what the chosen rules need, in one pass over lines and words."""

    rule_sets: set[str]
    limits: Limits
    stop_words: Sequence[str]

    def of(self, texts: pa.Array) -> tuple[Counts, pa.Array]:
        """Each text's counts, and the texts after C4's edits if C4 is chosen. `texts` must not be empty."""
        cut = at_line_ends(texts)
        _, offsets = string_bytes(cut.values)
        weights = offsets + np.arange(len(offsets))
        found = [self._of_parts(cut.values[start:stop]) for start, stop in cuts(weights, _GROUP_BYTES)]
        counts = added_up([each for each, _ in found], cut.offsets)
        if "gopher_quality" in self.rule_sets:
            for word in set(filter(is_unspaced, self.stop_words)):
                counts["most_stop_words"] += to_numpy(pc.match_substring(texts, word))
        if "c4" not in self.rule_sets:
            return counts, texts
        edited = joined(pa.concat_arrays([each for _, each in found]), cut.offsets)
        named = sum(count for name, count in counts.items() if name.startswith("removed_characters_"))
        counts["removed_characters_blank_space"] = character_counts(texts) - character_counts(edited) - named
        return counts, edited

    def _of_parts(self, texts: pa.Array) -> tuple[Counts, pa.Array]:
        lines = Lines.of(texts)
        counts = by_words(lines.text, lines.bounds, self._word_counts)
        of_line = {name: counts.pop(name) for name in OF_LINE if name in counts}
        if "gopher_repetition" in self.rule_sets:
            counts |= repeated_lines(lines)
        if "gopher_quality" in self.rule_sets:
            counts |= gopher_line_counts(lines)
        if "c4" in self.rule_sets:
            if "citations" in self.limits:
                lines, counts["removed_characters_citation"] = self._uncited(lines, of_line)
            kept, more = c4_judged(lines, of_line, self.limits)
            counts |= more
            lines, of_line["line_words"] = lines.only(kept), of_line["line_words"][kept]
            texts = joined(lines.text, lines.bounds)
        if "fineweb" in self.rule_sets:
            counts |= fineweb_line_counts(lines, of_line["line_words"], self.limits)
        return counts, texts

    def _word_counts(self, words: CodedWords, line_bounds: Ints) -> Counts:
        bounds, counts = words.bounds[line_bounds], {"line_words": np.diff(words.bounds)}
        if "gopher_repetition" in self.rule_sets:
            counts |= ngram_counts(words, bounds)
        if "gopher_quality" in self.rule_sets:
            spaced = [word for word in self.stop_words if not is_unspaced(word)]
            counts |= gopher_word_counts(words, bounds, spaced)
        if "c4" in self.rule_sets:
            counts |= c4_word_counts(words, self.limits)
        return counts

    def _uncited(self, lines: Lines, of_line: Counts) -> tuple[Lines, Ints]:
        """The lines without citation marks, and how many characters each document lost. It updates `of_line`."""
        edited, changed = without_citations(lines)
        if changed.any():
            text = edited.text.filter(pa.array(changed))
            again = by_words(text, np.array([0, len(text)]), lambda w, _: c4_word_counts(w, self.limits))
            for name, values in again.items():
                of_line[name][changed] = values
        return edited, lines.total(lines.chars - edited.chars)


@dataclass(frozen=True, kw_only=True)
class Quality(TextReader):
    name = "QualityFilter"
    training_only = True
    in_place = True
    is_costly = True

    rules: Sequence[str] = setting(f"Rule sets to apply: {', '.join(RULE_SETS)}.", ("gopher",))
    thresholds: Sequence[str] = setting(
        "Thresholds to change, each as NAME=VALUE. NAME=off disables that rule.", ()
    )
    stop_words: Sequence[str] | None = setting(
        "Stop words, of which Gopher requires two in each document. By default, eight English words.", None
    )
    output_col: str | None = setting(
        "Output column for the text after c4 has removed lines. By default, it replaces inputCol.", None
    )

    @property
    def survey(self) -> Survey:
        try:
            limits = checked(self.rules, self.thresholds, self.stop_words)
        except ParameterError as error:
            raise ParameterError(f"{self.name}: {error}") from None
        return Survey(
            rule_sets(self.rules), limits, STOP_WORDS if self.stop_words is None else self.stop_words
        )

    @property
    def changes_rows(self) -> bool:
        limits = self.survey.limits
        return any(each.reason and each.name in limits for each in THRESHOLDS)

    def saved(self) -> Kernel | None:
        """The step to save: C4's edits to the text, with every rule that drops a row turned off."""
        if "c4" not in self.rules:
            return None
        limits = self.survey.limits
        in_force = {t: None if t.reason else limits.get(t.name) for t in THRESHOLDS if t.rule_set == "c4"}
        thresholds = [
            f"{each.name}={'off' if value is None else value}"
            for each, value in in_force.items()
            if value != each.default
        ]
        return replace(self, rules=["c4"], thresholds=thresholds, stop_words=None)

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect_text(columns)
        if "c4" not in self.survey.rule_sets:
            if self.output_col not in (None, self.input_col):
                self.refuse("only the rule set c4 changes the text. Add it, or leave outputCol out.")
            return {}
        if self.other_cols or self.in_json or not is_string(columns[self.input_col].type):
            self.refuse(
                "the rule set c4 removes lines, so it needs one column of plain text, not lists, messages or "
                f"several columns ({', '.join(map(repr, self.inputs))}). Choose gopher or fineweb."
            )
        return {self.output_col or self.input_col: Column(pa.string())}

    def run(self, batch: Batch) -> Result:
        survey, text = self.survey, self.text(batch)
        stays, dropped, notes = np.ones(batch.size, bool), {}, {}
        if batch.size:
            counts, text = survey.of(text)
            for each in THRESHOLDS:
                if each.reason and (limit := survey.limits.get(each.name)) is not None:
                    value = measure(each.name, counts)
                    fires = stays & (value < limit if each.name.startswith("min_") else value > limit)
                    if fires.any():
                        dropped[each.reason] = fires
                        stays &= ~fires
            removed = {n: int(count[stays].sum()) for n, count in counts.items() if n.startswith("removed_")}
            notes = {name: count for name, count in removed.items() if count}
        columns = {}
        if "c4" in survey.rule_sets:
            if (given := batch[self.input_col]).null_count:
                text = pc.if_else(given.is_null(), None, text)
            columns[self.output_col or self.input_col] = text.filter(pa.array(stays)) if dropped else text
        return Result(columns, [], stays.astype(np.int64) if dropped else None, dropped, notes)
