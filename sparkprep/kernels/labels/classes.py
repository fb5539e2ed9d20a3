"""Replace class labels or tags with their ids.

>>> canonical(pa.array([" spam ", "1.0", "1", "", None])).to_pylist()
['spam', '1', '1', None, None]
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.choices import UnknownLabel
from sparkprep.columnar.lookup import MISSING, Lookup
from sparkprep.columnar.ragged import Ragged, from_numpy, is_list, is_string, offsets_of, to_numpy
from sparkprep.errors import RowError, shorten
from sparkprep.kernels.base import Kernel, Kind, Schema, list_of
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.options import setting


def _is_label(type_: pa.DataType) -> bool:
    types = pa.types
    return is_string(type_) or types.is_integer(type_) or types.is_floating(type_) or types.is_boolean(type_)


KINDS = {
    "class": Kind("one class a row (for lists, set kind to 'multilabel' or 'tags')", _is_label),
    "multilabel": Kind("lists of classes", lambda type_: is_string(type_) or list_of(_is_label)(type_)),
    "tags": Kind("lists of tags", list_of(_is_label)),
}


@dataclass(frozen=True, kw_only=True)
class IndexLabels(Kernel):
    name = "LabelIndexer"
    takes_nulls = True
    in_place = True

    input_col: str = setting("Column of labels: strings, numbers or booleans.")
    output_col: str = setting("Column of ids to add. It may be the input column.")
    vocabulary: Vocabulary
    kind: str = setting(
        "One class a row, several classes a row, or a tag for each token.", "class", one_of=tuple(KINDS)
    )
    separator: str = setting("What parts several classes in one string.", ",")
    handle_unknown: UnknownLabel = setting("What becomes of a row with a new label.", "error")

    @property
    def changes_rows(self) -> bool:
        return self.handle_unknown == "drop"

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        # Like MLlib's StringIndexerModel, it lets rows with no label column pass, for prediction.
        return self if self.input_col in columns else None

    @property
    def texts(self) -> list[str]:
        return []

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, KINDS[self.kind])
        if self.kind == "class":
            return {self.output_col: Column(pa.int32(), "label", self.vocabulary)}
        role = "targets" if self.kind == "tags" else "multilabel"
        return {self.output_col: Column(pa.list_(pa.int32()), role, self.vocabulary)}  # type: ignore[arg-type]

    def run(self, batch: Batch) -> Result:
        rows = label_rows(batch[self.input_col], self.kind, self.separator)
        ids = self._lookup(rows.values)
        unknown = np.flatnonzero(ids == MISSING)
        if len(unknown) and self.handle_unknown == "error":
            what = "tag" if self.kind == "tags" else "label"
            raise RowError(
                f"the {what} {shorten(rows.values[unknown[0]].as_py())} is not among the "
                f"{len(self.vocabulary):,} known. Add it (--extend, --tags), or drop such rows with "
                "handleUnknown='drop' (--new-labels drop).",
                rows.row_of(unknown[0]),
            )
        if self.kind == "class":
            indexed = np.full(len(rows), IGNORE, np.int32)
            indexed[rows.lengths > 0] = ids
            output = from_numpy(indexed)
        else:
            output = rows.with_values(ids)
        result = Result({self.output_col: output}, [], tallies={"labels": (rows.values, 1)})
        result.notes["rows_without_label"] = 0 if rows.valid is None else int((~rows.valid).sum())
        if len(unknown):
            new = np.diff(np.searchsorted(unknown, rows.offsets)) > 0
            result.repeats, result.dropped = 1 - new, {"new_label": new}
            result.columns = Batch(result.columns, len(rows)).take(np.flatnonzero(~new)).columns
        return result

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(canonical(self.vocabulary.words), self.vocabulary.word_ids)


def label_rows(labels: pa.Array, kind: str, separator: str) -> Ragged:
    """Each row's labels as canonical strings. A row with no label is null."""
    if kind == "class":
        values = canonical(labels)
        present = to_numpy(values.is_valid())
        return Ragged(values.drop_null(), offsets_of(present), None if present.all() else present)
    rows = Ragged.of(labels if is_list(labels.type) else pc.split_pattern(labels, separator))
    values = canonical(rows.values)
    if values.null_count and kind == "tags":
        row = rows.row_of(int(to_numpy(values.is_null()).argmax()))
        raise RowError("a tag is empty. Give every token a tag, such as O.", row)
    return rows.with_values(values).filter(to_numpy(values.is_valid()))


def canonical(labels: pa.Array) -> pa.Array:
    """Labels as text, without the stray spaces and `.0` that spreadsheets add. An empty one is null."""
    if pa.types.is_floating(labels.type):
        labels = pc.if_else(pc.is_nan(labels), None, labels)
    encoded = labels.dictionary_encode()
    text = pc.utf8_trim_whitespace(encoded.dictionary.cast(pa.string()))
    text = pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")
    return pc.if_else(pc.equal(text, ""), None, text).take(encoded.indices)


def comparable(labels: pa.Array, separator: str | None = None) -> pa.Array:
    """Labels that are equal where they would get the same ids. With `separator`, a text holds several.

    >>> comparable(pa.array(["1.0, b", "1,b"]), ",").to_pylist()
    [['1', 'b'], ['1', 'b']]
    """
    if KINDS["multilabel"].accepts(labels.type) and (separator or is_list(labels.type)):
        return label_rows(labels, "multilabel", separator or "").to_arrow()
    return canonical(labels) if _is_label(labels.type) else labels
