"""Drop rows that are blank, and pairs whose sides differ too much in length."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Bools, holding, is_list, is_string, string_bytes, to_numpy
from sparkprep.kernels.base import TOKENS, Kernel, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.text_steps import expect_content
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class DropBlanks(Kernel):
    """Drop rows that have no text.

    >>> DropBlanks(input_cols=["text"]).run(Batch({"text": pa.array(["a", " ", None])}, 3)).repeats.tolist()
    [1, 0, 0]
    """

    name = "BlankRowFilter"
    reads = ("input_cols",)
    takes_nulls = True
    training_only = True
    changes_rows = True

    input_cols: Sequence[str] = setting(
        "Columns of text or of lists. A row is dropped when all of them are blank."
    )

    def describe(self, columns: Schema) -> dict[str, Column]:
        expect_content(self, columns)
        return {}

    def run(self, batch: Batch) -> Result:
        blank = np.logical_and.reduce([is_blank(batch[name]) for name in self.input_cols])
        if not blank.any():
            return Result({}, [])
        null = np.logical_and.reduce([to_numpy(batch[name].is_null()) for name in self.input_cols])
        return Result({}, [], 1 - blank, {"null_text": null, "empty_text": blank & ~null})


def is_blank(column: pa.Array) -> Bools:
    """Null, empty or only whitespace.

    >>> is_blank(pa.array([" a", " \\t", "", None])).tolist()
    [False, True, True, True]
    """
    if is_list(column.type):
        return to_numpy(pc.list_value_length(column).fill_null(0)) == 0
    if not is_string(column.type):
        return to_numpy(column.is_null())
    data, offsets = string_bytes(column)
    blank = np.diff(offsets) == 0
    first = data[offsets[:-1][~blank]]
    # Only a row that starts with a space, or with the first byte of a Unicode one, needs a closer look.
    unsure = np.flatnonzero(~blank)[(first <= 32) | (first == 0xC2) | (first - 0xE1 < 3)]
    if len(unsure):
        blank[unsure] = holding(column.take(unsure), r"^[\t-\r\x1c-\x20\x{85}\pZ]*$")
    return blank


@dataclass(frozen=True, kw_only=True)
class LengthRatio(Kernel):
    """Drop pairs whose sides differ too much in length: they are seldom translations of each other.

    >>> batch = Batch({"a": pa.array([[1], [1]]), "b": pa.array([[1, 2], [1, 2, 3]])}, 2)
    >>> LengthRatio(input_col="a", other_col="b", max_ratio=2).run(batch).repeats.tolist()
    [1, 0]
    """

    name = "LengthRatioFilter"
    reads = ("input_col", "other_col")
    changes_rows = True

    input_col: str = setting("Column of words or ids for one side of the pair.")
    other_col: str = setting("Column of words or ids for the other side.")
    max_ratio: float = setting(
        "Drop a pair if one side is more than this many times as long as the other.", at_least=1
    )

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        one_sided = self.other_col not in columns and (unlabelled or self.other_col in self.optional_cols)
        return None if one_sided else super().bind(columns, unlabelled)

    def describe(self, columns: Schema) -> dict[str, Column]:
        for name in self.inputs:
            self.expect(columns, name, TOKENS)
        return {}

    def run(self, batch: Batch) -> Result:
        one, other = (batch.ragged(name, spans=True).lengths for name in self.inputs)
        uneven = np.maximum(one, other) > self.max_ratio * np.minimum(one, other)
        return Result({}, [], repeats=1 - uneven, dropped={"length_ratio": uneven})
