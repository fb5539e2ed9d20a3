"""Read the number to regress on.

>>> step = ParseNumber(input_col="stars", output_col="label")
>>> step.run(Batch({"stars": pa.array([" 4.5", ""])}, 2)).columns["label"].to_pylist()
[4.5, nan]
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import from_numpy, is_string, to_numpy
from sparkprep.errors import RowError, shorten
from sparkprep.kernels.base import Kernel, Kind, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.labels.classes import KINDS
from sparkprep.kernels.labels.reading import canonical, is_no_label
from sparkprep.options import setting

_NUMBERS = Kind("numbers", lambda type_: KINDS["class"].accepts(type_) or pa.types.is_decimal(type_))


@dataclass(frozen=True, kw_only=True)
class ParseNumber(Kernel):
    name = "NumberParser"
    takes_nulls = True
    in_place = True

    input_col: str = setting("Column of numbers, or of strings such as '4.5'.")
    output_col: str = setting("Output column of numbers. It may be the input column.")
    no_label: str | int | None = setting(
        "A placeholder, such as -1 or NA, that means that the number is missing.", None
    )

    @property
    def texts(self) -> list[str]:
        return []

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, _NUMBERS)
        return {self.output_col: Column(pa.float32(), "number")}

    def run(self, batch: Batch) -> Result:
        values = batch[self.input_col]
        if self.no_label is not None:
            values = pc.if_else(is_no_label(canonical(values), self.no_label), None, values)
        if is_string(values.type):
            values = canonical(values)
            number = pc.match_substring_regex(values, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
            if (row := pc.index(number, False).as_py()) >= 0:
                raise RowError(
                    f"{shorten(values[row].as_py())} is not a number. Write it like 4.5. If it means that "
                    "the label is missing, set noLabel (--no-label) to it.",
                    row,
                )
        numbers = to_numpy(values.cast(pa.float64(), safe=False).cast(pa.float32()))
        if (huge := np.isinf(numbers)).any():
            raise RowError("the number is too large for float32. Scale the column.", int(huge.argmax()))
        notes = {"rows_without_label": int(np.isnan(numbers).sum())}
        return Result({self.output_col: from_numpy(numbers)}, [], notes=notes)
