"""The columns beside the text: numbers such as an amount, and categories such as a channel."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.choices import HandleInvalid
from sparkprep.columnar.lookup import MISSING
from sparkprep.columnar.ragged import Ragged, from_numpy, is_string, to_numpy
from sparkprep.errors import RowError, shorten
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.labels import CATEGORIES, NUMERIC, as_numbers, canonical, nulled_if_missing
from sparkprep.options import setting

_LARGEST = float(np.finfo(np.float32).max)


def numbers_of(batch: Batch, name: str) -> NDArray[np.float64]:
    """A missing number is NaN.

    >>> numbers_of(Batch({"x": pa.array(["4.5", "", "NA", None])}, 4), "x").tolist()
    [4.5, nan, nan, nan]
    """
    values = nulled_if_missing(batch[name])
    numbers = to_numpy(as_numbers(values, f"Mend it in column {name!r}, or leave it empty."))
    if (huge := np.abs(numbers) > _LARGEST).any():
        raise RowError(f"the number in {name!r} is too large for float32. Scale it.", int(huge.argmax()))
    return numbers


@dataclass(frozen=True, kw_only=True)
class ScaleNumbers(Kernel):
    """Standardize each column's numbers, and then flag those that are missing.

    >>> step = ScaleNumbers(input_cols=["amount"], means=[10], deviations=[4])
    >>> step.run(Batch({"amount": pa.array([18, None])}, 2)).columns["numbers"].to_arrow().to_pylist()
    [[2.0, 0.0], [0.0, 1.0]]
    """

    name = "NumberScaler"
    reads = ("input_cols",)
    takes_nulls = True
    cheap_to_rerun = True
    texts = ()

    input_cols: Sequence[str] = setting("Columns of numbers, or of strings such as '4.5'.")
    output_col: str = setting("Output column: each scaled number, then 1 for each missing one.", "numbers")
    means: Sequence[float]
    deviations: Sequence[float]

    def describe(self, columns: Schema) -> dict[str, Column]:
        if not 0 < len(self.input_cols) == len(self.means) == len(self.deviations):
            self.refuse("inputCols needs at least one column, and a mean and a deviation for each.")
        for name in self.input_cols:
            self.expect(columns, name, NUMERIC)
        width, scaling = 2 * len(self.input_cols), json.dumps([self.means, self.deviations])
        return {self.output_col: Column(pa.list_(pa.float32()), "feature", width=width, scaling=scaling)}

    def run(self, batch: Batch) -> Result:
        numbers = np.column_stack([numbers_of(batch, name) for name in self.input_cols])
        missing = np.isnan(numbers)
        # A column that never varied in training taught the model nothing, so it stays 0, as in MLlib.
        scaled = (numbers - self.means) / [deviation or inf for deviation in self.deviations]
        scaled = np.where(missing, 0, scaled).clip(-_LARGEST, _LARGEST)
        rows = Ragged.from_matrix(np.hstack([scaled, missing]).astype(np.float32))
        return Result({self.output_col: rows}, [], notes={"missing_numbers": int(missing.sum())})


@dataclass(frozen=True, kw_only=True)
class IndexCategories(Kernel):
    """Replace each category with its id. Rare, unseen and missing ones share the unknown id.

    >>> vocabulary = Vocabulary(["<UNK>", "web"])
    >>> step = IndexCategories(input_col="by", output_col="by", vocabulary=vocabulary)
    >>> step.run(Batch({"by": pa.array(["web", "fax", None])}, 3)).columns["by"].to_pylist()
    [1, 0, 0]
    """

    name = "CategoryIndexer"
    takes_nulls = True
    in_place = True
    texts = ()

    input_col: str = setting("Column of categories: strings, numbers or booleans.")
    output_col: str = setting("Output column of ids. It may be the input column.")
    vocabulary: Vocabulary
    handle_invalid: HandleInvalid = setting(
        "Whether a rare, unseen or missing value gets the unknown id (keep), drops its row, or raises an error.",
        "keep",
    )

    @property
    def changes_rows(self) -> bool:
        return self.handle_invalid == "skip"

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        return super().bind(columns)  # Unlike a label, a request must have it.

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, CATEGORIES)
        if self.vocabulary.unknown_id is None or not is_string(self.vocabulary.words.type):
            self.refuse("the vocabulary must hold strings, with an unknown token such as '<UNK>'.")
        return {self.output_col: Column(pa.int32(), "feature", self.vocabulary)}

    def run(self, batch: Batch) -> Result:
        values = canonical(batch[self.input_col])
        ids = self.vocabulary.lookup(values.fill_null(""))
        invalid = ids == MISSING
        if self.handle_invalid == "keep" or not invalid.any():
            ids = np.where(invalid, self.vocabulary.unknown_id or 0, ids).astype(np.int32)
            notes = {"unknown_categories": int(invalid.sum())}
            return Result({self.output_col: from_numpy(ids)}, [], notes=notes)
        if self.handle_invalid == "skip":
            columns = {self.output_col: from_numpy(ids[~invalid])}
            return Result(columns, [], 1 - invalid, {"unknown_category": invalid})
        row = int(invalid.argmax())
        raise RowError(
            f"{shorten(values[row].as_py())} is not a known category. Set handleInvalid to 'keep' or 'skip'.",
            row,
        )
