"""Drop pairs whose sides differ too much in length: they are seldom translations of each other.

>>> batch = Batch({"a": pa.array([[1], [1]]), "b": pa.array([[1, 2], [1, 2, 3]])}, 2)
>>> LengthRatio(input_col="a", other_col="b", max_ratio=2).run(batch).repeats.tolist()
[1, 0]
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa  # noqa: F401 (for the example)

from sparkprep.kernels.base import TOKENS, Kernel, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class LengthRatio(Kernel):
    name = "LengthRatioFilter"
    reads = ("input_col", "other_col")

    input_col: str = setting("Column of words or ids for one side of the pair.")
    other_col: str = setting("Column of words or ids for the other side.")
    max_ratio: float = setting(
        "Drop a pair if one side is more than this many times as long as the other.", at_least=1
    )

    @property
    def changes_rows(self) -> bool:
        return True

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
