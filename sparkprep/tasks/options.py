"""The options that every task has. One declaration serves Python, the command line, files and the manual."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from difflib import get_close_matches
from functools import cache
from numbers import Real
from typing import Any, ClassVar, TypeVar

from sparkprep import options
from sparkprep.choices import UnknownLabel
from sparkprep.errors import ParameterError, shorten
from sparkprep.options import Setting, settings_of
from sparkprep.options import flag as flag

T = TypeVar("T", bound="Options")

# Where an option belongs. Those of the pipeline are frozen by --pipeline; those of columns are inherited.
GROUPS = ("Columns", "Samples", "Curation", "Splits", "Input", "Run")
COLUMNS, PIPELINE, CURATION, SPLITS, INPUT, RUN = GROUPS

_PAIRS = ("option", "threshold", "score", "at_least", "top", "cap")  # Their values are KEY=VALUE.
COLUMN_NAMES = ("split_by", "split_col", "split_time", "prefer", "by")  # Beside the group COLUMNS.
_HELD_OUT = "Hold out this fraction for {}, such as 0.1, or read it from this path."
_NEEDS = {
    "similarity": "near_dedupe",
    "decontaminate_ngram": "decontaminate",
    "threshold": "quality",
    "quality_stop_words": "quality",
    "extend": "pipeline",
    "unmasked": "mask_pii",
}
# An option, those that it cannot be given with, and why.
_EXCLUDES = (
    ("split_time", "split_by split_col stratify", "the time alone gives the splits"),
    ("split_col", "stratify", "the shares would count the rows that the column holds out"),
    ("append", "overwrite", "one keeps the dataset, and the other replaces it"),
    ("append", "top", "the share of the new rows would not be the top of all the rows"),
    ("tokens_col", "text_col prefix", "the column is already split into tokens"),
    ("token_pattern", "tokenizer", "both say how to split"),
    ("vectors", "ngrams", "the vectors' words are the vocabulary"),
    ("shared_vocab", "source_vocab target_vocab", "to share a file, give it for both sides"),
    ("messages_col", "prompt_col context_col completion_col history_col", "it names whole conversations"),
)


def setting(group: str, help: str, default: Any = None, value: str | None = None, **limits: Any) -> Any:
    """As a kernel's, but no task's option is required."""
    return options.setting(help, default, group=group, value=value, **limits)


def switch(group: str, help: str) -> Any:
    return setting(group, help, False)


def named(group: str, help: str) -> Any:
    return setting(group, help, None, "NAME")


def repeated(group: str, value: str, help: str) -> Any:
    return setting(group, f"{help} Can be repeated.", (), value)


def changed(owner: type[Options], name: str, default: Any) -> Any:
    """An inherited option with another default."""
    return dataclasses.field(default=default, metadata=owner.__dataclass_fields__[name].metadata)


@dataclass(frozen=True, kw_only=True)
class Options:
    name: ClassVar[str]

    keep_col: Sequence[str] = repeated(COLUMNS, "NAME", "Copy this input column into the dataset.")

    validation: Any = setting(SPLITS, _HELD_OUT.format("validation"), None, "FRACTION|PATH")
    test: Any = setting(SPLITS, _HELD_OUT.format("test"), None, "FRACTION|PATH")
    split_by: str | None = named(
        SPLITS, "Put all rows with the same value in this column, such as a customer id, in the same split."
    )
    split_col: str | None = named(
        SPLITS,
        "Column that already names each row's split: train, validation or test. A fraction is taken of its train.",
    )
    split_time: str | None = named(
        SPLITS,
        "Hold out the latest rows by this column. --validation and --test are then fractions, or the dates at"
        " which they start, in UTC.",
    )
    named_splits: bool = setting(
        SPLITS,
        "Whether to take splits from the names of files and folders, such as train.csv and test.csv. On by "
        "default.",
        True,
    )

    clean: bool = switch(
        CURATION,
        "Repair the text. This covers Unicode form, control characters, spacing, HTML entities and mojibake.",
    )
    language: Sequence[str] = repeated(CURATION, "CODE", "Keep only rows in this language, such as en.")
    quality: Sequence[str] = repeated(
        CURATION, "NAME", "Drop low-quality documents by a set of rules: gopher, c4 or fineweb."
    )
    threshold: Sequence[str] = repeated(
        CURATION, "NAME=VALUE", "Change a threshold of the --quality rules, such as min_words=20."
    )
    quality_stop_words: Sequence[str] = setting(
        CURATION,
        "Stop words that the gopher rules look for. Set this for text that is not English.",
        (),
        "WORD,WORD",
    )
    mask_pii: bool = switch(
        CURATION,
        "Mask personal data and secrets. These are e-mail and IP addresses, phone and card numbers, IBANs, "
        "API keys and private keys, but not people's names.",
    )
    unmasked: Sequence[str] = repeated(
        CURATION, "NAME", "With --mask-pii, store this kept column or label as it is."
    )
    decontaminate: Sequence[str] = repeated(
        CURATION, "PATH", "Drop training rows that overlap with a text in these files, such as a benchmark."
    )
    decontaminate_ngram: int = setting(
        CURATION,
        "Number of consecutive words that a row must share with such a text to be dropped.",
        13,
        at_least=1,
        at_most=100,
    )
    dedupe: bool = switch(
        CURATION, "Remove exact duplicates: of rows with the same text and labels, keep one."
    )
    near_dedupe: bool = switch(CURATION, "Drop the rows whose text is very similar to an earlier row's.")
    similarity: float = setting(
        CURATION,
        "Threshold for --near-dedupe: the minimum Jaccard similarity between two rows' word 5-grams.",
        0.8,
        at_least=0.1,
        at_most=1,
    )
    score: Sequence[str] = repeated(
        CURATION,
        "NAME=MODEL[:LABEL]",
        "Add a column with each text's score from a sequence classifier or a fastText model.",
    )
    at_least: Sequence[str] = repeated(CURATION, "COL=X", "Drop the rows with a lower number in this column.")
    top: Sequence[str] = repeated(
        CURATION,
        "COL=SHARE",
        "Keep only this share of the rows: those with the highest number in this column.",
    )
    prefer: str | None = setting(
        CURATION,
        "Of exact or near duplicates, keep the one with the highest number or the latest date in this column.",
        None,
        "COL",
    )
    repeated_lines: int | None = setting(
        CURATION,
        "Remove the lines that N or more documents have, such as menus and footers.",
        None,
        "N",
        at_least=2,
    )
    cap: Sequence[str] = repeated(
        CURATION, "COL=N", "Keep at most N rows for each value of this column, chosen by the seed."
    )
    by: str | None = setting(
        CURATION, "Also count the rows read, kept and dropped for each value of this column.", None, "COL"
    )
    save_dropped: bool = switch(
        CURATION, "Write each dropped row, with the reason it was dropped, to OUTPUT/dropped."
    )

    format: str | None = named(
        INPUT,
        "Input format: csv, tsv, jsonl, parquet, arrow, text, fasttext, folders, or the name of a Spark data "
        "source. By default, it is inferred from the file names.",
    )
    encoding: str = setting(
        INPUT, "Text encoding of the input. A byte-order mark in a file overrides it.", "utf-8", "NAME"
    )
    header: bool | None = setting(
        INPUT,
        "Whether CSV and TSV files have a header row. With --no-header, refer to columns by position: 0, 1, "
        "... By default, the job asks if the first row may be data.",
    )
    separator: str | None = setting(
        INPUT, "Separator between CSV fields. By default, it is detected from the first lines.", None, "CHAR"
    )
    on_bad_row: str = setting(
        INPUT,
        "What to do with a row that cannot be read: stop with an error, or skip it and count it as dropped.",
        "error",
        one_of=("error", "skip"),
    )
    where: str | None = setting(
        INPUT, 'Use only the rows that meet this SQL condition, such as "year >= 2020".', None, "SQL"
    )
    option: Sequence[str] = setting(
        INPUT,
        "Pass an option to the reader or the Spark data source, such as versionAsOf=12 for an earlier version of "
        "a table. Can be repeated.",
        (),
        "KEY=VALUE",
    )

    seed: int = setting(PIPELINE, "Random seed for splitting, shuffling and sampling.", 0)

    pipeline: str | None = setting(
        RUN,
        "Reuse the fitted pipeline of the dataset OLD, so that words and labels keep their ids.",
        None,
        "OLD",
    )
    extend: bool = switch(
        RUN, "With --pipeline, add new words and labels to the vocabularies. Existing ids do not change."
    )
    new_labels: UnknownLabel = setting(
        RUN,
        "What to do with a row whose label is not among the known labels: stop with an error, or drop the "
        "row.",
        "error",
    )
    fail_on: Sequence[str] = repeated(
        RUN,
        "serious|CODE",
        'Commit nothing on a serious finding, a code, or a bound such as "dropped>0.05". The exit status is then 3.',
    )
    preview: bool = switch(
        RUN, "Run on 2,000 rows from across the input, and show samples and warnings. Nothing is written."
    )
    overwrite: bool = switch(
        RUN, "Replace an existing dataset at OUTPUT. The old one stays until the new one is complete."
    )
    resume: bool = switch(
        RUN, "Reuse the work that a stopped run of this command finished. If there is none, just run."
    )
    append: bool = switch(
        RUN, "Add INPUT's new files or rows to the dataset at OUTPUT. They get its pipeline and splits."
    )
    shuffle: bool = switch(
        RUN, "Shuffle the samples before writing them. The same seed gives the same order on any cluster."
    )
    partitions: int | None = setting(
        RUN,
        "Number of tasks to read the input in. By default, enough to use all cores.",
        at_least=1,
    )
    io: str = setting(
        RUN,
        "Whether a URL in the input is opened by pyarrow, or by Spark with Hadoop's file systems and credentials.",
        "arrow",
        one_of=("arrow", "spark"),
    )

    @classmethod
    def settings(cls) -> dict[str, Setting]:
        return _settings(cls)  # type: ignore[arg-type]

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The given options as plain values. None stands for an option's default."""
        settings, values = cls.settings(), {}
        for name, value in given.items():
            if name not in settings:
                close = get_close_matches(name, settings, 1)
                way = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(settings)}."
                raise ParameterError(f"{cls.name} has no option {shorten(name)}. {way}")
            if value is not None:
                values[name] = _plain(settings[name], value)
        return values

    def pairs(self, name: str) -> dict[str, str]:
        """An option whose values are KEY=VALUE."""
        return dict(pair.split("=", 1) for pair in getattr(self, name))

    def has(self, name: str) -> bool:
        """Whether the task has this option, with another value than its default."""
        return name in self.settings() and getattr(self, name) not in (self.settings()[name].default, [], "")

    @property
    def cuts(self) -> dict[str, Any]:
        """The held-out splits that are taken from the input: each one's fraction, or the date at which it starts."""
        given = {"validation": self.validation, "test": self.test}
        return {split: cut for split, cut in given.items() if is_cut(cut, bool(self.split_time))}

    @property
    def held_out_inputs(self) -> dict[str, Any]:
        """The held-out splits that have a path or a DataFrame of their own."""
        given = {"validation": self.validation, "test": self.test}
        return {split: data for split, data in given.items() if data is not None and split not in self.cuts}

    def __post_init__(self) -> None:
        fractions = [cut for cut in self.cuts.values() if isinstance(cut, float)]
        if sum(fractions) >= 1:
            raise ParameterError(
                f"--validation and --test take {sum(fractions):g} of the rows. Leave some to train on."
            )
        for name in filter(self.has, ("split_by", "split_time", "stratify")):
            if not self.cuts:
                raise ParameterError(f"{flag(name)} needs a fraction to hold out, such as --validation 0.1.")
        if self.split_col and self.held_out_inputs:
            raise ParameterError(
                "With --split-col, --validation and --test take only a fraction, such as 0.1."
            )
        if self.split_time and self.append and fractions:
            raise ParameterError(
                "--append: new rows would change which are the latest, and old rows cannot move. Give --split-time "
                "dates, or run the task on all the files, with --overwrite."
            )
        for name, needed in _NEEDS.items():
            if self.has(name) and not self.has(needed):
                raise ParameterError(
                    f"{flag(name)} has no use without {flag(needed)}. Add that, or leave it out."
                )
        for name, others, why in _EXCLUDES:
            if self.has(name) and (other := next(filter(self.has, others.split()), None)):
                raise ParameterError(
                    f"{flag(other)} has no use with {flag(name)}: {why}. Leave one of them out."
                )
        if self.prefer and not (self.dedupe or self.near_dedupe):
            raise ParameterError(
                "--prefer has no use without --dedupe or --near-dedupe. Add one, or leave it out."
            )
        if wrong := [pair for pair in self.cap if not re.fullmatch(r".+=0*[1-9][0-9]*", pair)]:
            raise ParameterError(f"--cap must be COL=N, such as site=1000, not {shorten(wrong[0])}.")
        for name in _PAIRS:
            if wrong := [pair for pair in getattr(self, name) if "=" not in pair]:
                raise ParameterError(
                    f"{flag(name)} must be {self.settings()[name].value}, not {shorten(wrong[0])}."
                )
            keys = [pair.partition("=")[0] for pair in dict.fromkeys(getattr(self, name))]
            if twice := [key for key in keys if keys.count(key) > 1]:
                raise ParameterError(f"{flag(name)} {twice[0]} is given more than once. Give it one value.")


@cache
def _settings(cls: type[Options]) -> dict[str, Setting]:
    found = [each for each in settings_of(cls) if each.help]
    common = Options.__dataclass_fields__
    return {
        each.name: each for each in sorted(found, key=lambda s: (GROUPS.index(s.group), s.name in common))
    }


def _plain(setting: Setting, value: Any) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if setting.name in ("validation", "test"):
        return _held_out(setting.flag, value)
    if setting.name in _PAIRS and isinstance(value, Mapping):
        value = [f"{key}={each}" for key, each in value.items()]
    if setting.repeats and isinstance(value, str | int):
        value = [value]
    if setting.repeats and isinstance(value, list | tuple):
        value = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in value]
    if setting.name == "tags" and isinstance(value, list | tuple):
        value = ",".join(value)
    if setting.name == "no_label" and isinstance(value, Real):
        value = str(value)
    if setting.name in ("language", "quality", "quality_stop_words") and isinstance(value, list | tuple):
        value = [part.strip() for each in value for part in str(each).split(",")]
    if setting.group == COLUMNS or setting.name in COLUMN_NAMES:  # Or a position.
        value = [*map(_name, value)] if isinstance(value, list | tuple) else _name(value)
    return setting.rule.check(setting.flag, value)


def is_cut(value: Any, by_time: bool) -> bool:
    """Whether this value of --validation or --test is a fraction or a date, and not an input."""
    is_date = isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d(-\d\d([T ][\d:.+Z-]+)?)?", value)
    return isinstance(value, float) or bool(by_time and is_date)


def _name(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _held_out(flag: str, value: Any) -> Any:
    """A fraction as a float, a date as text, and a path or a DataFrame as it is."""
    if isinstance(value, date):
        return value.isoformat()
    try:
        share = float(value)
    except (TypeError, ValueError):
        return value
    if not 0 <= share < 1:
        raise ParameterError(
            f"{flag} must be a path, or a fraction below 1 such as 0.1, not {shorten(value)}."
        )
    return share or None
