"""Join text fields. A null one counts as empty.

>>> batch = Batch({"subject": pa.array(["Hi", None]), "body": pa.array(["there", "alone"])}, 2)
>>> Join(input_cols=["subject", "body"], output_col="text").run(batch).columns["text"].to_pylist()
['Hi there', 'alone']
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.kernels.base import TEXT, Kernel, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class Join(Kernel):
    name = "TextJoiner"
    reads = ("input_cols",)
    takes_nulls = True

    input_cols: Sequence[str] = setting("Columns of text to join, in order.")
    output_col: str = setting("Output column of the joined text.")
    separator: str = setting("Separator to put between fields. Empty fields are skipped.", " ")

    @property
    def texts(self) -> list[str]:
        return self.inputs

    def describe(self, columns: Schema) -> dict[str, Column]:
        if not self.input_cols:
            self.refuse("inputCols is empty. Name the columns to join.")
        for name in self.input_cols:
            self.expect(columns, name, TEXT)
        return {self.output_col: Column(pa.string())}

    def run(self, batch: Batch) -> Result:
        return Result({self.output_col: join([batch[name] for name in self.input_cols], self.separator)})


def join(fields: Sequence[pa.Array], separator: str = " ") -> pa.Array:
    """An empty field brings no separator."""
    joined, *others = (field.cast(pa.string()).fill_null("") for field in fields)
    for field in others:
        both = pc.and_(pc.not_equal(joined, ""), pc.not_equal(field, ""))
        joined = pc.binary_join_element_wise(joined, field, pc.if_else(both, separator, ""))
    return joined
