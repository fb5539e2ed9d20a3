"""Turn a column of flags for each class into one column of the classes' names.

>>> batch = Batch({"rude": pa.array([1, 0, None]), "spam": pa.array([True, False, None])}, 3)
>>> step = JoinLabels(input_cols=["rude", "spam"], output_col="labels")
>>> step.run(batch).columns["labels"].to_arrow().to_pylist()
[['rude', 'spam'], [], None]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Ragged, from_numpy, offsets_of, to_numpy
from sparkprep.kernels.base import Kernel, Kind, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.labels.classes import KINDS
from sparkprep.kernels.labels.reading import canonical, flags, is_no_label
from sparkprep.options import setting

_FLAGS = Kind("a flag in each row", KINDS["class"].accepts)


@dataclass(frozen=True, kw_only=True)
class JoinLabels(Kernel):
    name = "LabelJoiner"
    reads = ("input_cols",)
    takes_nulls = True

    input_cols: Sequence[str] = setting(
        "One column for each class, holding 0 or 1, true or false, or yes or no."
    )
    output_col: str = setting("Output column that lists the names of the input columns that are true.")
    no_label: str | int | None = setting(
        "A placeholder, such as -1, that means that a row has no label.", None
    )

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
