"""Labels as people store them, read into one form: a list of canonical strings for each row.

>>> column = pa.array(["['soup', 'salt']", "1.0, salt", "-1"])
>>> Reading("multilabel", no_label=-1, parse_lists=True).rows(column).to_arrow().to_pylist()
[['soup', 'salt'], ['1', 'salt'], None]
"""

from __future__ import annotations

import ast
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Bools, Ragged, from_numpy, is_list, offsets_of, to_numpy
from sparkprep.errors import RowError, shorten

NoLabel = str | int | None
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
    """How to read a column. The fields are those of `LabelIndexer`."""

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
