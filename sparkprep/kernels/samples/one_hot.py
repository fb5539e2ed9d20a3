"""Replace each id with a vector that is 1 at the id and 0 elsewhere. `IGNORE` gives all zeros.

>>> one_hot(Ragged.of(pa.array([[2, -100]])), 3, "int8", "size").to_arrow().to_pylist()
[[[0, 0, 1], [0, 0, 0]]]
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa  # noqa: F401 (for the example)

from sparkprep.columnar.ragged import Ints, Ragged
from sparkprep.kernels.base import IDS, Kernel, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.samples.dense import DTYPES, check_ids, oversize, vector_rows, vector_type
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class OneHot(Kernel):
    name = "SequenceOneHotEncoder"

    input_col: str = setting("Column of ids.")
    output_col: str = setting("Output column of one-hot vectors.")
    size: int | None = setting(
        "Length of each vector. By default, the size of the column's vocabulary.", None, at_least=1
    )
    dtype: str = setting("Data type of the vectors.", "float32", one_of=DTYPES)

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        if not self.size and self.input_col in columns:
            return replace(self, size=len(columns[self.input_col].vocabulary or ()))
        return super().bind(columns, unlabelled)

    def describe(self, columns: Schema) -> dict[str, Column]:
        ids = self.expect(columns, self.input_col, IDS)
        if not self.size:
            self.refuse(
                f"size is not set, and no WordIndexer made {self.input_col!r}. Set it to the number of ids."
            )
        if problem := oversize(ids.width or 1, self.size, self.dtype):
            self.refuse(problem)
        return {self.output_col: Column(vector_type(self.dtype))}

    def row_bytes(self, batch: Batch) -> Ints:
        assert self.size
        return batch.ragged(self.input_col).lengths * (self.size * np.dtype(self.dtype).itemsize)

    def run(self, batch: Batch) -> Result:
        assert self.size
        return Result({self.output_col: one_hot(batch.ragged(self.input_col), self.size, self.dtype, "size")})


def one_hot(rows: Ragged, size: int, dtype: str, parameter: str, ignore: bool = True) -> Ragged:
    ids = check_ids(rows, size, size, dtype, f"{parameter}={size}", ignore)
    matrix = np.zeros((len(ids), size), dtype)
    places = np.flatnonzero(ids >= 0)
    matrix[places, ids[places]] = 1
    return vector_rows(rows, matrix)
