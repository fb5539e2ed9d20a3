"""The options that every task has. One declaration serves Python, the command line, files and the manual."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeVar

from sparkprep import options
from sparkprep.choices import UnknownLabel
from sparkprep.errors import ParameterError, shorten
from sparkprep.options import Setting, settings_of
from sparkprep.options import flag as flag

T = TypeVar("T", bound="Options")

# Where an option belongs. Those of the pipeline are frozen by --pipeline; those of columns are inherited.
GROUPS = ("Columns", "Samples", "Curation", "Splits", "Input", "Run")
COLUMNS, PIPELINE, CURATION, SPLITS, INPUT, RUN = GROUPS

_NEEDS = {
    "similarity": "near_dedupe",
    "decontaminate_ngram": "decontaminate",
    "threshold": "quality",
    "quality_stop_words": "quality",
}


def setting(group: str, help: str, default: Any = None, value: str | None = None, **limits: Any) -> Any:
    """As a kernel's, but no task's option is required."""
    return options.setting(help, default, group=group, value=value, **limits)


def changed(owner: type[Options], name: str, default: Any) -> Any:
    """An inherited option with another default."""
    return dataclasses.field(default=default, metadata=owner.__dataclass_fields__[name].metadata)


@dataclass(frozen=True, kw_only=True)
class Options:
    keep_col: Sequence[str] = setting(COLUMNS, "Carry this column into the dataset. May repeat.", (), "NAME")

    validation: Any = setting(
        SPLITS, "A fraction of the input to hold out, or a path.", None, "FRACTION|PATH"
    )
    test: Any = setting(SPLITS, "A fraction of the input to hold out, or a path.", None, "FRACTION|PATH")
    split_by: str | None = setting(
        SPLITS, "Keep rows that share this column's value in one split.", None, "NAME"
    )
    split_col: str | None = setting(SPLITS, "This column says train, validation or test.", None, "NAME")
    named_splits: bool = setting(
        SPLITS, "Whether files and folders named for train, validation and test become those splits.", True
    )

    clean: bool = setting(
        CURATION, "Mend Unicode, control characters, spacing, entities and mojibake.", False
    )
    language: Sequence[str] = setting(
        CURATION, "Keep only this language, such as en. May repeat.", (), "CODE"
    )
    quality: Sequence[str] = setting(
        CURATION, "Apply these rules: gopher, c4 or fineweb. May repeat.", (), "NAME"
    )
    threshold: Sequence[str] = setting(
        CURATION, "Change a quality rule's limit. May repeat.", (), "NAME=VALUE"
    )
    quality_stop_words: Sequence[str] = setting(
        CURATION, "Common words for Gopher's rule, in place of the English ones.", (), "WORD,WORD"
    )
    mask_pii: bool = setting(
        CURATION,
        "Mask e-mail and IP addresses, and phone, card and IBAN numbers. Names are not found.",
        False,
    )
    decontaminate: Sequence[str] = setting(
        CURATION, "Drop training rows that repeat a text in these files. May repeat.", (), "PATH"
    )
    decontaminate_ngram: int = setting(
        CURATION, "How many words in a row count as such a repeat.", 13, at_least=1, at_most=100
    )
    dedupe: bool = setting(CURATION, "Drop rows whose text and labels repeat another's.", False)
    near_dedupe: bool = setting(CURATION, "Drop rows whose text is nearly that of an earlier one.", False)
    similarity: float = setting(
        CURATION,
        "For --near-dedupe: the least Jaccard similarity of word 5-grams.",
        0.8,
        at_least=0.1,
        at_most=1,
    )
    save_dropped: bool = setting(
        CURATION, "Write each dropped row, with its reason, to OUTPUT/dropped.", False
    )

    format: str | None = setting(
        INPUT,
        "csv, tsv, jsonl, parquet, arrow, text, fasttext, folders or a Spark source. By default, from the names.",
        None,
        "NAME",
    )
    encoding: str = setting(INPUT, "Encoding of files that have no byte-order mark.", "utf-8", "NAME")
    header: bool = setting(INPUT, "Whether CSV and TSV have a header. Without, name columns 0, 1, ...", True)
    separator: str | None = setting(
        INPUT, "Between CSV fields. By default, from the first lines.", None, "CHAR"
    )
    on_bad_row: str = setting(INPUT, "Stop at a bad row, or count it.", "error", one_of=("error", "skip"))
    where: str | None = setting(INPUT, "Use only the rows that meet this condition.", None, "SQL")
    option: Sequence[str] = setting(INPUT, "An option of the Spark source. May repeat.", (), "KEY=VALUE")

    seed: int = setting(PIPELINE, "Seed of splits and of every random draw.", 0)

    pipeline: str | None = setting(RUN, "Use this dataset's pipeline, frozen, and fit nothing.", None, "OLD")
    extend: bool = setting(RUN, "With --pipeline: give new words and labels ids after the old ones.", False)
    new_labels: UnknownLabel = setting(RUN, "What becomes of a row with a new label.", "error")
    preview: bool = setting(RUN, "Try the first rows, show samples and findings, and write nothing.", False)
    overwrite: bool = setting(RUN, "Replace a dataset at OUTPUT, once the new one is whole.", False)
    shuffle: bool = setting(
        RUN, "Write the samples in a seeded order that is the same on any cluster.", False
    )
    partitions: int | None = setting(
        RUN, "How many tasks read. By default, enough for the cores.", at_least=1
    )
    io: str = setting(
        RUN, "Who reads and writes files: pyarrow, or Spark.", "arrow", one_of=("arrow", "spark")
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
                raise ParameterError(f"{cls.__name__.lower()} has no option {shorten(name)}. {way}")
            if value is not None:
                values[name] = _plain(settings[name], value)
        return values

    def __post_init__(self) -> None:
        fractions = [share for share in (self.validation, self.test) if isinstance(share, float)]
        if sum(fractions) >= 1:
            raise ParameterError(
                f"--validation and --test take {sum(fractions):g} of the rows. Leave some to train on."
            )
        if self.split_col and (self.split_by or self.validation is not None or self.test is not None):
            raise ParameterError(
                "--split-col gives every split. Leave out --split-by, --validation and --test."
            )
        if self.split_by and not fractions:
            raise ParameterError("--split-by needs a fraction to hold out, such as --validation 0.1.")
        for name, needed in _NEEDS.items():
            if getattr(self, name) not in (self.settings()[name].default, []) and not getattr(self, needed):
                raise ParameterError(
                    f"{flag(name)} has no use without {flag(needed)}. Add that, or leave it out."
                )
        if self.shuffle and self.io == "spark":
            raise ParameterError(
                "--shuffle writes through pyarrow, and --io spark does not. Leave one of them out."
            )
        if self.extend and not self.pipeline:
            raise ParameterError("--extend needs --pipeline, the dataset whose ids to keep.")
        if wrong := [pair for pair in self.option if "=" not in pair]:
            raise ParameterError(f"--option must be KEY=VALUE, not {shorten(wrong[0])}.")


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
    if setting.name in ("option", "threshold") and isinstance(value, Mapping):
        value = [f"{key}={each}" for key, each in value.items()]
    if setting.repeats and isinstance(value, str | int):
        value = [value]
    if setting.name == "decontaminate" and isinstance(value, list | tuple):
        value = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in value]
    if setting.name in ("language", "quality", "quality_stop_words") and isinstance(value, list | tuple):
        value = [part.strip() for each in value for part in str(each).split(",")]
    if setting.group == COLUMNS or setting.name in ("split_by", "split_col"):  # A position is a name too.
        value = [*map(_name, value)] if isinstance(value, list | tuple) else _name(value)
    return setting.rule.check(setting.flag, value)


def _name(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _held_out(flag: str, value: Any) -> Any:
    """A fraction as a float; a path or a DataFrame as it is."""
    try:
        share = float(value)
    except (TypeError, ValueError):
        return value
    if not 0 <= share < 1:
        raise ParameterError(
            f"{flag} must be a path, or a fraction below 1 such as 0.1, not {shorten(value)}."
        )
    return share or None
