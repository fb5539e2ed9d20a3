"""What the kernels share that judge a row by its text, and those that change the text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.characters import check_utf8
from sparkprep.columnar.nested_text import Edit, edited, has_text, whole_text
from sparkprep.columnar.ragged import Ints, is_list, is_string, string_bytes, strings_from, validity
from sparkprep.errors import RowTooLarge
from sparkprep.kernels.base import ANYTHING, Kernel, Kind, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.options import setting

MAX_ROW_BYTES = 32 << 20  # These steps may need tens of times a row's size in memory.
ANY_TEXT = Kind("text, or lists or structs of it", has_text)
ONE_VALUE = Kind("one value a row", lambda type_: not pa.types.is_nested(type_))
_CONTENT = Kind(
    "text, words or ids", lambda type_: is_string(type_) or is_list(type_) or pa.types.is_integer(type_)
)


def expect_content(step: Kernel, columns: Schema) -> None:
    """Check the inputs of a step that compares rows. The first must be text, words or ids; others may be anything."""
    if not step.inputs:
        step.refuse("inputCols is empty. Name the columns that hold the text.")
    for place, name in enumerate(step.inputs):
        step.expect(columns, name, ANYTHING if place else _CONTENT)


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
    reads: ClassVar[tuple[str, ...]] = ("input_col", "other_cols")

    other_cols: Sequence[str] = setting(
        "Further columns to read along with inputCol, as more lines of the same text.", ()
    )

    def expect_text(self, columns: Schema) -> None:
        self.expect(columns, self.input_col, ANY_TEXT)
        for name in self.other_cols:
            self.expect(columns, name, ANYTHING)

    def text(self, batch: Batch) -> pa.Array:
        """A string of valid UTF-8 for each row. A null is empty."""
        return _checked(whole_text([batch[name] for name in self.inputs], self.in_json))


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
        _checked(whole_text([batch[self.input_col]]))
        made = edited(batch[self.input_col], lambda texts: self.edit(texts, notes), self.in_json)
        return Result({self.output_col: made}, [], notes=dict(notes))

    def edit(self, texts: pa.Array, notes: Counter[str]) -> pa.Array:
        """As many strings, with a null for each null. Count what was done in `notes`, for the ledger."""
        raise NotImplementedError


def _checked(texts: pa.Array) -> pa.Array:
    if (large := np.diff(string_bytes(texts)[1]) > MAX_ROW_BYTES).any():
        problem = f"the text is over {MAX_ROW_BYTES >> 20} MiB, too much to curate at once."
        raise RowTooLarge(f"{problem} Split it into shorter rows.", int(large.argmax()))
    check_utf8(texts)
    return texts


def matches(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, pattern).fill_null(False)


def count_true(flags: pa.Array) -> int:
    """`true_count` crashes pyarrow 15 on the result of a comparison."""
    return int(pc.sum(flags, min_count=0).as_py())


def where(texts: pa.Array, chosen: pa.Array, edit: Edit) -> pa.Array:
    if not (count := count_true(chosen)):
        return texts
    if count == len(texts):
        return edit(texts)
    return pc.replace_with_mask(texts, chosen, edit(texts.filter(chosen)))


def on_rows(texts: pa.Array, pattern: str, edit: Edit) -> pa.Array:
    return where(texts, matches(texts, pattern), edit)


def on_lines(texts: pa.Array, pattern: str, edit: Edit) -> pa.Array:
    """Edit only the lines that match a fast pattern. Each comes with the line breaks that follow it.

    >>> on_lines(pa.array(["a\\nb 1\\nc", "d", None]), r"\\d", pc.utf8_upper).to_pylist()
    ['a\\nB 1\\nc', 'd', None]
    """

    def by_line(rows: pa.Array) -> pa.Array:
        data, offsets = string_bytes(rows)
        breaks = data == ord("\n")
        starts = np.zeros(len(data) + 1, bool)
        np.greater(breaks[:-1], breaks[1:], out=starts[1:-1])
        starts[offsets] = True
        bounds = np.flatnonzero(starts)
        data, new_bounds = string_bytes(on_rows(strings_from(data, bounds), pattern, edit))
        return strings_from(data, new_bounds[np.searchsorted(bounds, offsets)], validity(rows))

    return on_rows(texts, pattern, by_line)


def each(function: Callable[[str], str]) -> Edit:
    """An edit that calls a Python function on each text. It is slow, so narrow the texts down first."""
    return lambda texts: pa.array(map(function, texts.to_pylist()), pa.string(), size=len(texts))
