"""Replace class labels or tags with their ids.

>>> step = IndexLabels(input_col="y", output_col="y", vocabulary=Vocabulary(["ham", "spam"]), no_label=-1)
>>> step.run(Batch({"y": pa.array([" spam ", "-1", None])}, 3)).columns["y"].to_pylist()
[1, -100, -100]
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.lookup import MISSING, Lookup
from sparkprep.columnar.ragged import Ragged, from_numpy, is_list, is_string, to_numpy
from sparkprep.errors import RowError, shorten
from sparkprep.kernels.base import Kernel, Kind, Schema, list_of
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.kernels.labels.reading import NoLabel, Reading, canonical, is_no_label, positions
from sparkprep.options import setting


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
    name = "LabelIndexer"
    takes_nulls = True
    in_place = True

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
    no_label: str | int | None = setting(
        "A placeholder, such as -1, that means that a row has no label.", None
    )
    parse_lists: bool = setting(PARSE_LISTS, False)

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
        if len(unknown) and self.handle_unknown == "error":
            what, way = "label", "Add it to the vocabulary (--extend)"
            if self.kind == "tags":
                what, way = "tag", "List every tag in the vocabulary (--tags; with --pipeline, pass --extend)"
            raise RowError(
                f"the {what} {shorten(rows.values[unknown[0]].as_py())} is not among the "
                f"{len(self.vocabulary):,} known. {way}, or drop such rows with "
                "handleUnknown='drop' (--new-labels drop).",
                rows.row_of(unknown[0]),
            )
        kept = len(unknown) * (self.handle_unknown == "keep")
        if kept:
            ids, unknown = np.where(ids == MISSING, self._unknown_id, ids).astype(ids.dtype), unknown[:0]
        if self.kind == "class":
            indexed = np.full(len(rows), IGNORE, np.int32)
            indexed[rows.lengths > 0] = ids
            output = from_numpy(indexed)
        else:
            output = rows.with_values(ids)
        result = Result({self.output_col: output}, [], tallies={"labels": (labels, 1)})
        result.notes["rows_without_label"] = 0 if rows.valid is None else int((~rows.valid).sum())
        result.notes["new_labels_kept"] = kept
        if len(unknown):
            new = np.diff(np.searchsorted(unknown, rows.offsets)) > 0
            result.repeats, result.dropped = 1 - new, {"new_label": new}
            result.columns = Batch(result.columns, len(rows)).take(np.flatnonzero(~new)).columns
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
        known = self.vocabulary
        if self.handle_unknown != "keep":
            return known
        words = known.words.cast(pa.string())
        named = Vocabulary(words, ids=known.word_ids, counts=known.counts[known.word_ids])
        return (known if is_string(known.words.type) else named).extend(
            pa.array([UNKNOWN]), np.zeros(1, np.int64)
        )

    @cached_property
    def _unknown_id(self) -> int:
        return self._classes.tokens.index(UNKNOWN)

    @cached_property
    def _names(self) -> pa.Array:
        return canonical(self.vocabulary.words)

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self._names, self.vocabulary.word_ids)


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
