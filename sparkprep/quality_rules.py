"""The quality rules with their reasons and thresholds. It imports nothing heavy, so `--help` is quick."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from math import inf, nan
from typing import Any, Literal, NamedTuple

from sparkprep.errors import ParameterError, shorten

RULE_SETS = ("gopher", "gopher_quality", "gopher_repetition", "c4", "fineweb")
STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")


class Threshold(NamedTuple):
    """A rule fires below a threshold named `min_`, and above any other. A switch fires at one occurrence."""

    rule_set: str
    name: str
    default: float
    kind: Literal["number", "share", "switch"]
    reason: str | None = None  # Why a row goes. None: it drops no row itself.


Limits = dict[str, float]  # The thresholds in force, by name. A switch that is on is 0.
_REPETITION, _QUALITY = "gopher_repetition", "gopher_quality"

# In the order in which they are tried, which is FineWeb's.
THRESHOLDS = (
    Threshold(_REPETITION, "max_duplicate_paragraphs", 0.3, "share", "gopher_duplicate_paragraphs"),
    Threshold(_REPETITION, "max_duplicate_paragraph_chars", 0.2, "share", "gopher_duplicate_paragraph_chars"),
    Threshold(_REPETITION, "max_duplicate_lines", 0.3, "share", "gopher_duplicate_lines"),
    Threshold(_REPETITION, "max_duplicate_line_chars", 0.2, "share", "gopher_duplicate_line_chars"),
    *(
        Threshold(_REPETITION, f"max_top_{n}gram", share, "share", f"gopher_top_{n}gram")
        for n, share in {2: 0.2, 3: 0.18, 4: 0.16}.items()
    ),
    *(
        Threshold(_REPETITION, f"max_duplicate_{n}grams", share, "share", f"gopher_duplicate_{n}grams")
        for n, share in {5: 0.15, 6: 0.14, 7: 0.13, 8: 0.12, 9: 0.11, 10: 0.1}.items()
    ),
    Threshold(_QUALITY, "min_words", 50, "number", "gopher_few_words"),
    Threshold(_QUALITY, "max_words", 100_000, "number", "gopher_many_words"),
    Threshold(_QUALITY, "min_mean_word_length", 3, "number", "gopher_short_words"),
    Threshold(_QUALITY, "max_mean_word_length", 10, "number", "gopher_long_words"),
    Threshold(_QUALITY, "max_hashes_per_word", 0.1, "number", "gopher_hashes"),
    Threshold(_QUALITY, "max_ellipses_per_word", 0.1, "number", "gopher_ellipses"),
    Threshold(_QUALITY, "max_bullet_lines", 0.9, "share", "gopher_bullet_lines"),
    Threshold(_QUALITY, "max_ellipsis_lines", 0.3, "share", "gopher_ellipsis_lines"),
    Threshold(_QUALITY, "min_alphabetic_words", 0.8, "share", "gopher_few_alphabetic_words"),
    Threshold(_QUALITY, "min_stop_words", 2, "number", "gopher_few_stop_words"),
    Threshold("c4", "citations", 0, "switch"),
    Threshold("c4", "max_word_length", 1000, "number"),
    Threshold("c4", "final_punctuation", 0, "switch"),
    Threshold("c4", "min_line_words", 3, "number"),
    Threshold("c4", "javascript", 0, "switch"),
    Threshold("c4", "policy", 0, "switch"),
    Threshold("c4", "lorem_ipsum", 0, "switch", "c4_lorem_ipsum"),
    Threshold("c4", "curly_bracket", 0, "switch", "c4_curly_bracket"),
    Threshold("c4", "min_sentences", 5, "number", "c4_few_sentences"),
    Threshold("fineweb", "min_punctuated_lines", 0.12, "share", "fineweb_few_punctuated_lines"),
    Threshold("fineweb", "short_line_length", 30, "number"),
    Threshold("fineweb", "max_short_lines", 0.67, "share", "fineweb_short_lines"),
    Threshold("fineweb", "max_repeated_line_chars", 0.01, "share", "fineweb_repeated_line_chars"),
    Threshold("fineweb", "max_line_breaks_per_word", 0.3, "number", "fineweb_line_breaks"),
)
_BY_NAME = {each.name: each for each in THRESHOLDS}
_ALLOWED = {
    "number": "a number of at least 0, or off",
    "share": "a share from 0 to 1, or off",
    "switch": "on or off",
}


def checked(
    rules: str | Iterable[str],
    thresholds: str | Iterable[str] | Mapping[str, Any] = (),
    stop_words: Iterable[str] | None = None,
) -> Limits:
    """The thresholds in force, without those that are off. Of two values for one name, the later holds.

    >>> checked("fineweb", ["max_short_lines=off", "short_line_length=20"])
    {'min_punctuated_lines': 0.12, 'short_line_length': 20.0, 'max_repeated_line_chars': 0.01, \
'max_line_breaks_per_word': 0.3}
    """
    chosen = rule_sets(rules)
    values: dict[str, float | None] = {t.name: t.default for t in THRESHOLDS if t.rule_set in chosen}
    for given in as_list(thresholds):
        name, _, value = (part.strip() for part in given.partition("="))
        if name not in _BY_NAME:
            # The report shows reasons, so one of them may be taken for its threshold.
            known = {t.reason: t.name for t in THRESHOLDS if t.reason} | {each: each for each in _BY_NAME}
            way = _nearest(name, known) or f"The thresholds of these rules are: {', '.join(values)}."
            raise ParameterError(f"there is no threshold {shorten(name)}. {way}")
        if name not in values:
            raise ParameterError(
                f"the threshold {name} belongs to the rule set {_BY_NAME[name].rule_set}, which is not "
                "chosen. Add that rule set, or leave the threshold out."
            )
        values[name] = _value(_BY_NAME[name], value)
    limits = {name: value for name, value in values.items() if value is not None}
    for name, least in limits.items():
        if name.startswith("min_") and least > limits.get(most := f"max_{name[4:]}", inf):
            raise ParameterError(f"{name} is above {most}, so no row could stay. Change one of them.")
    if stop_words is not None:
        _check_stop_words(list(stop_words), chosen, limits)
    return limits


def rule_sets(rules: str | Iterable[str]) -> set[str]:
    """With `gopher` as its two halves."""
    names = [rules] if isinstance(rules, str) else list(rules)
    listed = f"The rule sets are: {', '.join(RULE_SETS)}."
    if not names:
        raise ParameterError(f"no quality rules are chosen. {listed}")
    for name in names:
        if name not in RULE_SETS:
            way = _nearest(name, {each: each for each in RULE_SETS}) or listed
            raise ParameterError(f"there is no quality rule set {shorten(name)}. {way}")
    return {each for name in names for each in ((_REPETITION, _QUALITY) if name == "gopher" else (name,))}


def as_list(thresholds: str | Iterable[str] | Mapping[str, Any]) -> list[str]:
    """
    >>> as_list({"min_words": 20, "max_words": None, "policy": False})
    ['min_words=20', 'max_words=off', 'policy=off']
    """
    if not isinstance(thresholds, Mapping):
        return [thresholds] if isinstance(thresholds, str) else list(thresholds)
    words = {"None": "off", "False": "off", "True": "on"}
    return [f"{name}={words.get(str(value), value)}" for name, value in thresholds.items()]


def _value(threshold: Threshold, text: str) -> float | None:
    if text.lower() in ("off", "false"):
        return None
    if threshold.kind == "switch":
        number = 0 if text.lower() in ("on", "true") else nan
    else:
        try:
            number = float(text)
        except ValueError:
            number = nan
    if not 0 <= number <= (1 if threshold.kind == "share" else inf):
        example = "off" if threshold.kind == "switch" else threshold.default
        raise ParameterError(
            f"the threshold {threshold.name} must be {_ALLOWED[threshold.kind]}, not {shorten(text)}. "
            f"For example: {threshold.name}={example}."
        )
    return number


def _check_stop_words(words: list[str], chosen: set[str], limits: Limits) -> None:
    if _QUALITY not in chosen:
        raise ParameterError(f"only the rule set {_QUALITY} uses stop words. Add it, or leave them out.")
    for word in words:
        if word.split() != [word]:
            raise ParameterError(f"a stop word must be one word without spaces, not {shorten(word)}.")
    if len(set(words)) < limits.get("min_stop_words", 0):
        raise ParameterError(
            f"a row needs {limits['min_stop_words']:g} different stop words, but the list has "
            f"{len(set(words))}. Give more, or lower the threshold min_stop_words."
        )


def _nearest(name: str, known: Mapping[str, str]) -> str:
    close = get_close_matches(str(name).lower(), known, 1)
    return f"Did you mean {known[close[0]]}?" if close else ""
