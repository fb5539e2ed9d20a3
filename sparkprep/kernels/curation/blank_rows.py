"""Drop rows that have no text.

>>> DropBlanks(input_cols=["text"]).run(Batch({"text": pa.array(["a", " ", None])}, 3)).repeats.tolist()
[1, 0, 0]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Bools, is_list, is_string, string_bytes, to_numpy
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.curation.text_identity import expect_content
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class DropBlanks(Kernel):
    name = "BlankRowFilter"
    reads = ("input_cols",)
    takes_nulls = True
    training_only = True

    input_cols: Sequence[str] = setting(
        "Columns of text or of lists. A row is dropped when all of them are blank."
    )

    @property
    def changes_rows(self) -> bool:
        return True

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
        blank[unsure] = to_numpy(
            pc.match_substring_regex(column.take(unsure), r"^[\t-\r\x1c-\x20\x{85}\pZ]*$")
        )
    return blank
