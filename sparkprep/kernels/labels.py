"""Classes, tags and numbers to predict."""

from __future__ import annotations

import ast
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.choices import HandleInvalid
from sparkprep.columnar.lookup import MISSING, Lookup
from sparkprep.columnar.ragged import Bools, Ragged, from_numpy, is_list, is_string, offsets_of, to_numpy
from sparkprep.errors import RowError, shorten
from sparkprep.kernels.base import Kernel, Kind, Schema, list_of
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.options import setting

NoLabel = str | int | None
_NO_LABEL = "A placeholder, such as -1, that means that a row has no label."
WIDTH = "of "  # Starts the token that counts the rows with so many flags.

_OFF, _ON = ("0", "false", "no"), ("1", "true", "yes")
_VALUE = (
    r"""'(?:[^'\\\x1f]|\\.)*'|"(?:[^"\\\x1f]|\\.)*"|-?\d+(?:\.\d*)?(?:e[-+]?\d+)?"""
    "|[Tt]rue|[Ff]alse|None|null|nan"
)
_ITEM = rf"(?:np\.\w+\()?({_VALUE})\)?"  # In a list, numpy 2 prints a scalar as np.int64(1).
_LIST = rf"^\s*\[\s*(?:{_ITEM}(?:[,\s]+{_ITEM})*)?\s*\]\s*$"


@dataclass(frozen=True)
class Reading:
    """Labels as people store them, read into one form: a list of canonical strings for each row.

    The fields are those of `LabelIndexer`.

    >>> column = pa.array(["['soup', 'salt']", "1.0, salt", "-1"])
    >>> Reading("multilabel", no_label=-1, parse_lists=True).rows(column).to_arrow().to_pylist()
    [['soup', 'salt'], ['1', 'salt'], None]
    """

    kind: str
    separator: str = ","
    no_label: NoLabel = None
    parse_lists: bool = False

    def rows(self, labels: pa.Array) -> Ragged:
        """A row with no label is null, and so is a tag that stands for none. Flags are booleans."""
        if self.kind == "class":
            values = canonical(labels)
            present = to_numpy(values.is_valid()) & ~is_no_label(values, self.no_label)
            return Ragged(
                values.filter(pa.array(present)), offsets_of(present), None if present.all() else present
            )
        rows = Ragged.of(labels if is_list(labels.type) else self._split(labels))
        rows = rows.with_values(values := canonical(rows.values))
        given, none = to_numpy(values.is_valid()), is_no_label(values, self.no_label)
        if self.kind == "tags":
            if not given.all():
                row = rows.row_of(int(given.argmin()))
                raise RowError("a tag is empty. Give every token a tag, such as O.", row)
            return rows.with_values(pc.if_else(none, None, values)) if none.any() else rows
        if self.kind == "flags":
            on = flags(values, none, "the list", rows.row_of)
            return _nulled(rows.with_values(pa.array(on)), _has(rows, none) | ~_has(rows, given))
        kept = rows.filter(given & ~none)
        return _nulled(kept, _has(rows, none) & (kept.lengths == 0)) if none.any() else kept

    def counted(self, labels: pa.Array) -> pa.Array:
        """What an estimator counts. Of flags: the positions that are on, and each row's width."""
        rows = self.rows(labels)
        if self.kind != "flags":
            return rows.values.drop_null()
        widths = from_numpy(rows.lengths[rows.lengths > 0]).cast(pa.string())
        on = positions(rows).values.cast(pa.string())
        return pa.concat_arrays([on, pc.binary_join_element_wise(WIDTH, widths, "")])

    def _split(self, text: pa.Array) -> pa.Array:
        text = text.cast(pa.string())
        split = pc.split_pattern(text, self.separator)
        if not self.parse_lists:
            return split
        listed = to_numpy(pc.match_substring_regex(text, _LIST).fill_null(False))
        if not listed.any():
            return split
        places = np.where(listed, len(text) + np.cumsum(listed) - 1, np.arange(len(text)))
        return pa.concat_arrays([split, _parsed(text.filter(pa.array(listed)))]).take(from_numpy(places))


def canonical(labels: pa.Array) -> pa.Array:
    """Labels as text, without the stray spaces and `.0` that spreadsheets add. An empty one is null.

    >>> canonical(pa.array([" spam ", "1.0", "1", "", None])).to_pylist()
    ['spam', '1', '1', None, None]
    """
    if pa.types.is_floating(labels.type):
        labels = pc.if_else(pc.is_nan(labels), None, labels)
    encoded = labels.dictionary_encode()
    text = pc.utf8_trim_whitespace(encoded.dictionary.cast(pa.string()))
    text = pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")
    return pc.if_else(pc.equal(text, ""), None, text).take(encoded.indices)


def spelled_alike(labels: Iterable[str]) -> list[str]:
    """The first group of labels that may be spellings of one."""
    spellings = defaultdict(list)
    for label in labels:
        spellings[_meaning(label)].append(label)
    return next((group for group in spellings.values() if len(group) > 1), [])


def _meaning(label: str) -> str | Decimal:
    """
    >>> _meaning("Card  lost.") == _meaning("card lost"), _meaning("１") == _meaning("1E+00")
    (True, True)
    """
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if re.fullmatch(r"[-+]?\d+(\.\d+)?e[-+]\d{1,3}|[-+]?\d+", text):
        return Decimal(text)
    return text.removesuffix(".") or text


def label_type_of(labels: pa.Array, no_label: NoLabel = None) -> str | None:
    """Whether these labels are lists of "flags", or lists of classes written as text ("multi").

    >>> [label_type_of(pa.array(each)) for each in ([[0, 1], [1, 1]], ["[1]", "[0, 1]"], [[1], [0, 1]], ["1"])]
    ['flags', 'multi', None, None]
    """
    as_text = is_string(labels.type) and pc.any(pc.match_substring_regex(labels, _LIST)).as_py()
    if not (as_text or list_of(_is_label)(labels.type)):
        return None
    rows = Reading("multilabel", parse_lists=True).rows(labels)
    widths = set(rows.lengths.tolist()) - {0}
    values = set(pc.ascii_lower(rows.values).unique().to_pylist()) - {"-1", "-100", str(no_label).lower()}
    # A list of three that has only two values repeats one, so it names no classes.
    if values <= {"0", "1", "true", "false"} and (widths == {2} or max(widths, default=0) > 2):
        return "flags"
    return "multi" if as_text else None


def is_no_label(values: pa.Array, no_label: NoLabel) -> Bools:
    """Which of these canonical labels stand for none."""
    if no_label is None:
        return np.zeros(len(values), bool)
    return to_numpy(pc.equal(values, canonical(pa.array([str(no_label)]))[0]).fill_null(False))


def flags(values: pa.Array, ignored: Bools, holder: str, row_of: Callable[[int], int] = int) -> Bools:
    """Which of these canonical values are on. An empty one is off."""
    lower = pc.ascii_lower(values).fill_null(_OFF[0])
    on, off = (to_numpy(pc.is_in(lower, pa.array(spellings))) for spellings in (_ON, _OFF))
    if len(wrong := np.flatnonzero(~(on | off | ignored))):
        raise RowError(
            f"{holder} holds {shorten(values[wrong[0]].as_py())}, not a flag such as 0 or 1. If it means "
            "that the label is missing, set noLabel (--no-label) to it.",
            row_of(int(wrong[0])),
        )
    return on


def positions(rows: Ragged) -> Ragged:
    """Where each row's flags are on.

    >>> positions(Ragged.of(pa.array([[False, True, True], [True, False, False]]))).to_arrow().to_pylist()
    [[1, 2], [0]]
    """
    on = np.flatnonzero(to_numpy(rows.values))
    offsets = np.searchsorted(on, rows.offsets)
    return Ragged(from_numpy(on - np.repeat(rows.offsets[:-1], np.diff(offsets))), offsets, rows.valid)


def _has(rows: Ragged, marked: Bools) -> Bools:
    return np.diff(np.searchsorted(np.flatnonzero(marked), rows.offsets)) > 0


def _nulled(rows: Ragged, null: Bools) -> Ragged:
    valid = ~null if rows.valid is None else rows.valid & ~null
    return replace(rows.filter(np.repeat(valid, rows.lengths)), valid=None if valid.all() else valid)


def _parsed(lists: pa.Array) -> pa.Array:
    """The items of lists that Python, numpy or JSON wrote."""
    inner = pc.utf8_trim_whitespace(pc.utf8_trim(pc.utf8_trim_whitespace(lists), "[]"))
    ended = pc.replace_substring_regex(inner, rf"{_ITEM}[,\s]*", "\\1\x1f")
    rows = Ragged.of(pc.split_pattern(pc.utf8_rtrim(ended, "\x1f"), "\x1f"))
    encoded = rows.values.dictionary_encode()
    items = encoded.dictionary
    bare = pc.replace_substring_regex(items, r"^(?:None|null|nan|(-?\d+)\.)$", r"\1")
    bare = pc.replace_substring_regex(bare, r"""(?s)^['"](.*)['"]$""", r"\1")
    escaped = pc.match_substring(items, "\\")  # Rare, and each spelling is decoded once.
    decoded = pa.array([_unescaped(item) for item in items.filter(escaped).to_pylist()], pa.string())
    return rows.with_values(pc.replace_with_mask(bare, escaped, decoded).take(encoded.indices)).to_arrow()


def _unescaped(quoted: str) -> str:
    for decode in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return str(decode(quoted).encode().decode())  # Half a surrogate pair is no text.
    return quoted[1:-1]


def _is_label(type_: pa.DataType) -> bool:
    types = pa.types
    return is_string(type_) or types.is_integer(type_) or types.is_floating(type_) or types.is_boolean(type_)


def _is_several(type_: pa.DataType) -> bool:
    return is_string(type_) or list_of(_is_label)(type_)


KINDS = {
    "class": Kind("one class a row (for lists, set kind to 'multilabel' or 'tags')", _is_label),
    "multilabel": Kind("lists of classes", _is_several),
    "flags": Kind("lists of flags", _is_several),
    "tags": Kind("lists of tags", list_of(_is_label)),
}
UNKNOWN = "__unknown"  # As MLlib's StringIndexer names it.
PARSE_LISTS = "Whether to parse a string such as \"['a', 'b']\" as a list of labels."


@dataclass(frozen=True, kw_only=True)
class IndexLabels(Kernel):
    """Replace class labels or tags with their ids.

    >>> step = IndexLabels(input_col="y", output_col="y", vocabulary=Vocabulary(["ham", "spam"]), no_label=-1)
    >>> step.run(Batch({"y": pa.array([" spam ", "-1", None])}, 3)).columns["y"].to_pylist()
    [1, -100, -100]
    """

    name = "LabelIndexer"
    takes_nulls = True
    in_place = True
    texts = ()

    input_col: str = setting("Column of labels: strings, numbers or booleans.")
    output_col: str = setting("Output column of label ids. It may be the input column.")
    vocabulary: Vocabulary
    kind: str = setting(
        "What a row holds: one class ('class'), several classes ('multilabel'), a list with 0 or 1 for each "
        "class ('flags'), or a tag for each token ('tags').",
        "class",
        one_of=tuple(KINDS),
    )
    separator: str = setting("Separator between labels in one field, such as ','.", ",")
    handle_unknown: Literal["error", "drop", "keep"] = setting(
        "Whether a label that is not in the vocabulary raises an error, drops its row, or is kept as "
        "__unknown, with the id after the known labels.",
        "error",
    )
    handle_invalid: HandleInvalid | None = setting(
        "As in MLlib, in place of handleUnknown: whether an unknown or missing label raises an error, drops its "
        "row, or is kept as __unknown. If unset, a missing label becomes -100.",
        None,
    )
    no_label: str | int | None = setting(_NO_LABEL, None)
    parse_lists: bool = setting(PARSE_LISTS, False)

    @property
    def _handling(self) -> str:
        return "drop" if self.handle_invalid == "skip" else self.handle_invalid or self.handle_unknown

    @property
    def changes_rows(self) -> bool:
        return self._handling == "drop"

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        # Like MLlib's StringIndexerModel, it lets rows with no label column pass, for prediction.
        return self if self.input_col in columns else None

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, KINDS[self.kind])
        if self.handle_unknown not in ("error", self._handling):
            self.refuse("handleInvalid and handleUnknown disagree. Set only one of them.")
        if self.kind == "class":
            return {self.output_col: Column(pa.int32(), "label", self._classes)}
        role = "targets" if self.kind == "tags" else "multilabel"
        return {self.output_col: Column(pa.list_(pa.int32()), role, self._classes)}  # type: ignore[arg-type]

    def run(self, batch: Batch) -> Result:
        rows = Reading(self.kind, self.separator, self.no_label, self.parse_lists).rows(batch[self.input_col])
        if self.kind == "flags":
            rows = self._named(rows)
        labels = rows.values.drop_null()
        ids = self._lookup(labels)
        if rows.values.null_count:
            ids, found = np.full(len(rows.values), IGNORE, ids.dtype), ids
            ids[to_numpy(rows.values.is_valid())] = found
        unknown = np.flatnonzero(ids == MISSING)
        unlabelled = np.zeros(len(rows), bool) if rows.valid is None else ~rows.valid
        if self.handle_invalid == "error" and unlabelled.any():
            raise RowError(
                "the label is missing. Set handleInvalid to 'skip' or 'keep'.", int(unlabelled.argmax())
            )
        if len(unknown) and self._handling == "error":
            what, way = "label", "Add it to the vocabulary (--extend)"
            if self.kind == "tags":
                what, way = "tag", "List every tag in the vocabulary (--tags; with --pipeline, pass --extend)"
            raise RowError(
                f"the {what} {shorten(rows.values[unknown[0]].as_py())} is not among the "
                f"{len(self.vocabulary):,} known. {way}, or drop such rows with "
                "handleUnknown='drop' (--new-labels drop).",
                rows.row_of(unknown[0]),
            )
        kept = len(unknown) if self._handling == "keep" else 0
        if kept:
            ids, unknown = np.where(ids == MISSING, self._unknown_id, ids).astype(ids.dtype), unknown[:0]
        if self.kind == "class":
            indexed = np.full(
                len(rows), self._unknown_id if self.handle_invalid == "keep" else IGNORE, np.int32
            )
            indexed[rows.lengths > 0] = ids
            output = from_numpy(indexed)
        else:
            output = rows.with_values(ids)
        result = Result({self.output_col: output}, [], tallies={"labels": (labels, 1)})
        skipped = unlabelled & (self.handle_invalid == "skip")
        result.notes = {"rows_without_label": int((unlabelled & ~skipped).sum()), "new_labels_kept": kept}
        if len(unknown) or skipped.any():
            new = _has(rows, ids == MISSING)
            result.repeats, result.dropped = 1 - (new | skipped), {"new_label": new, "no_label": skipped}
            result.columns = Batch(result.columns, len(rows)).take(np.flatnonzero(result.repeats)).columns
        return result

    def _named(self, flags: Ragged) -> Ragged:
        """The classes whose flags are on."""
        classes = len(self._names)
        if len(wrong := np.flatnonzero((flags.lengths != classes) & (flags.lengths > 0))):
            raise RowError(
                f"the list has {flags.lengths[wrong[0]]:,} flags for {classes:,} classes. Give each class a flag. "
                "If the lists name classes, set kind to 'multilabel' (--label-type multi).",
                int(wrong[0]),
            )
        on = positions(flags)
        return on.with_values(self._names.take(on.values))

    @cached_property
    def _classes(self) -> Vocabulary:
        """What the ids stand for."""
        if self._handling != "keep":
            return self.vocabulary
        return named(self.vocabulary).extend(pa.array([UNKNOWN]), np.zeros(1, np.int64))

    @cached_property
    def _unknown_id(self) -> int:
        return self._classes.tokens.index(UNKNOWN)

    @cached_property
    def _names(self) -> pa.Array:
        return canonical(self.vocabulary.words)

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self._names, self.vocabulary.word_ids)


def named(known: Vocabulary) -> Vocabulary:
    """The same ids, with each label as text."""
    if is_string(known.words.type):
        return known
    return Vocabulary(known.words.cast(pa.string()), ids=known.word_ids, counts=known.counts[known.word_ids])


def comparable(labels: pa.Array, separator: str | None = None, no_label: NoLabel = None) -> pa.Array:
    """Labels that are equal where they would get the same ids. With `separator`, a text holds several.

    >>> comparable(pa.array(["1.0, b", "[1, 'b']", "-1"]), ",", -1).to_pylist()
    [['1', 'b'], ['1', 'b'], None]
    """
    if _is_several(labels.type) and (separator or is_list(labels.type)):
        rows = Reading("multilabel", separator or "", parse_lists=True).rows(labels)
        # Among other labels it stays, since it may hold the place of a tag or a flag.
        none = rows.filter(is_no_label(rows.values, no_label)).lengths
        return rows.to_arrow().take(pa.array(np.arange(len(rows)), mask=(none > 0) & (none == rows.lengths)))
    if not _is_label(labels.type):
        return labels
    values = canonical(labels)
    return pc.if_else(is_no_label(values, no_label), None, values)


_FLAGS = Kind("a flag in each row", _is_label)
CATEGORIES = Kind("one value in each row", _is_label)


@dataclass(frozen=True, kw_only=True)
class JoinLabels(Kernel):
    """Turn a column of flags for each class into one column of the classes' names.

    >>> batch = Batch({"rude": pa.array([1, 0, None]), "spam": pa.array([True, False, None])}, 3)
    >>> step = JoinLabels(input_cols=["rude", "spam"], output_col="labels")
    >>> step.run(batch).columns["labels"].to_arrow().to_pylist()
    [['rude', 'spam'], [], None]
    """

    name = "LabelJoiner"
    reads = ("input_cols",)
    takes_nulls = True

    input_cols: Sequence[str] = setting(
        "One column for each class, holding 0 or 1, true or false, or yes or no."
    )
    output_col: str = setting("Output column that lists the names of the input columns that are true.")
    no_label: str | int | None = setting(_NO_LABEL, None)

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        return None if self.input_cols and not set(self.input_cols) & set(columns) else self

    def describe(self, columns: Schema) -> dict[str, Column]:
        if not self.input_cols:
            self.refuse("inputCols is empty. Name a column for each class.")
        for name in self.input_cols:
            self.expect(columns, name, _FLAGS)
        return {self.output_col: Column(pa.list_(pa.string()))}

    def run(self, batch: Batch) -> Result:
        on, given, none = np.empty((3, batch.size, len(self.input_cols)), bool)
        for place, name in enumerate(self.input_cols):
            values = canonical(batch[name])
            given[:, place], none[:, place] = to_numpy(values.is_valid()), is_no_label(values, self.no_label)
            on[:, place] = flags(values, none[:, place], f"column {name!r}")
        valid = np.asarray(given.any(axis=1) & ~none.any(axis=1))
        on &= valid[:, None]
        names = pa.array(self.input_cols, pa.string()).take(from_numpy(on.nonzero()[1]))
        rows = Ragged(names, offsets_of(on.sum(axis=1)), None if valid.all() else valid)
        return Result({self.output_col: rows}, [])


NUMERIC = Kind("numbers", lambda type_: KINDS["class"].accepts(type_) or pa.types.is_decimal(type_))


@dataclass(frozen=True, kw_only=True)
class ParseNumber(Kernel):
    """Read the number to regress on.

    >>> step = ParseNumber(input_col="stars", output_col="label")
    >>> step.run(Batch({"stars": pa.array([" 4.5", ""])}, 2)).columns["label"].to_pylist()
    [4.5, nan]
    """

    name = "NumberParser"
    takes_nulls = True
    in_place = True
    texts = ()

    input_col: str = setting("Column of numbers, or of strings such as '4.5'.")
    output_col: str = setting("Output column of numbers. It may be the input column.")
    no_label: str | int | None = setting(
        "A placeholder, such as -1 or NA, that means that the number is missing.", None
    )

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, NUMERIC)
        return {self.output_col: Column(pa.float32(), "number")}

    def run(self, batch: Batch) -> Result:
        values = batch[self.input_col]
        if self.no_label is not None:
            values = pc.if_else(is_no_label(canonical(values), self.no_label), None, values)
        way = "If it means that the label is missing, set noLabel (--no-label) to it."
        numbers = to_numpy(as_numbers(values, way).cast(pa.float32()))
        if (huge := np.isinf(numbers)).any():
            raise RowError("the number is too large for float32. Scale the column.", int(huge.argmax()))
        notes = {"rows_without_label": int(np.isnan(numbers).sum())}
        return Result({self.output_col: from_numpy(numbers)}, [], notes=notes)


def nulled_if_missing(values: pa.Array) -> pa.Array:
    """For numbers and dates, in which a text such as NA can mean nothing else."""
    if not is_string(values.type):
        return values
    return pc.if_else(pc.match_substring_regex(values, r"(?i)^\s*(n/?a|na[nt]|null|none)\s*$"), None, values)


def as_numbers(values: pa.Array, way: str) -> pa.Array:
    """As float64, also from text. `way` is the advice for a text that is no number."""
    if is_string(values.type):
        values = canonical(values)
        number = pc.match_substring_regex(values, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
        if (row := pc.index(number, False).as_py()) >= 0:
            raise RowError(f"{shorten(values[row].as_py())} is not a number. Write it like 4.5. {way}", row)
    return values.cast(pa.float64(), safe=False)
