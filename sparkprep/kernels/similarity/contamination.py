"""Drop the rows that repeat a part of a benchmark's item.

>>> items = BenchmarkItems.of([(pa.array([""]), [pa.array(["What is the capital of Peru?"])])], 4, 4)
>>> batch = Batch({"text": pa.array(["Lima is the capital of Peru.", "Peru has a capital."])}, 2)
>>> Decontaminate(input_col="text", items=items).run(batch).repeats.tolist()
[0, 1]
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa  # noqa: F401 (for the example)

from sparkprep.columnar.ragged import whole
from sparkprep.kernels.base import Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.similarity.benchmark_items import BenchmarkItems
from sparkprep.kernels.text_steps import TextReader

_DETAILS = 3  # The report shows no more examples of a reason.


@dataclass(frozen=True, kw_only=True)
class Decontaminate(TextReader):
    name = "Decontaminator"
    training_only = True

    items: BenchmarkItems

    @property
    def changes_rows(self) -> bool:
        return True

    @property
    def sees_held_out(self) -> bool:
        return False  # The held-out rows may be the benchmark itself.

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect_text(columns)
        return {}

    def run(self, batch: Batch) -> Result:
        rows, items = self.items.matches(self.text(batch))
        if not len(rows):
            return Result({}, [])
        hit, names = np.bincount(rows, minlength=batch.size) > 0, whole(self.items.table["name"].take(items))
        firsts = np.flatnonzero(np.diff(rows, prepend=-1))[:_DETAILS].tolist()
        details = {int(rows[place]): f"matches {names[place].as_py()}" for place in firsts}
        return Result({}, [], 1 - hit, {"contaminated": hit}, tallies={"items": (names, 1)}, details=details)
