"""What the kernels share that judge a row by its text, and those that change the text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkprep.columnar.characters import check_utf8
from sparkprep.columnar.nested_text import edited, has_text, whole_text
from sparkprep.columnar.ragged import Ints, is_string, string_bytes
from sparkprep.kernels.base import ANYTHING, Kernel, Kind, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.options import setting

ANY_TEXT = Kind("text, or lists or structs of it", has_text)


@dataclass(frozen=True, kw_only=True)
class _OnText(Kernel):
    takes_nulls = True

    input_col: str = setting("Column of text, of lists of words, or of chat messages.")
    in_json: bool = setting(
        "Whether to parse text that is JSON, such as chat messages, and work on the strings inside it.", False
    )

    def row_bytes(self, batch: Batch) -> Ints | int:
        column = batch[self.input_col]
        if is_string(column.type):
            return np.diff(string_bytes(column)[1]) * 16
        return int(column.nbytes * 16 // max(1, batch.size))


@dataclass(frozen=True, kw_only=True)
class TextReader(_OnText):
    reads = ("input_col", "other_cols")

    other_cols: Sequence[str] = setting(
        "Further columns to read along with inputCol, as more lines of the same text.", ()
    )

    def expect_text(self, columns: Schema) -> None:
        self.expect(columns, self.input_col, ANY_TEXT)
        for name in self.other_cols:
            self.expect(columns, name, ANYTHING)

    def text(self, batch: Batch) -> pa.Array:
        """A string of valid UTF-8 for each row. A null is empty."""
        text = whole_text([batch[name] for name in self.inputs], self.in_json)
        check_utf8(text)
        return text


@dataclass(frozen=True, kw_only=True)
class TextEditor(_OnText):
    """Write `edit`. It is given all the texts of the column, also those inside lists and messages."""

    in_place = True

    output_col: str = setting("Output column. If it is the same as inputCol, it replaces that column.")

    @property
    def takes_nulls(self) -> bool:  # type: ignore[override]
        """In place, it leaves that to the steps that read the column next."""
        return self.output_col == self.input_col

    def describe(self, columns: Schema) -> dict[str, Column]:
        return {self.output_col: Column(self.expect(columns, self.input_col, ANY_TEXT).type)}

    def run(self, batch: Batch) -> Result:
        notes: Counter[str] = Counter()
        check_utf8(whole_text([batch[self.input_col]]))
        made = edited(batch[self.input_col], lambda texts: self.edit(texts, notes), self.in_json)
        return Result({self.output_col: made}, [], notes=dict(notes))

    def edit(self, texts: pa.Array, notes: Counter[str]) -> pa.Array:
        """As many strings, with a null for each null. Count what was done in `notes`, for the ledger."""
        raise NotImplementedError
