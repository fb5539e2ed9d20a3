"""The texts of passages, as retrieval datasets store them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ragged, is_list, is_string
from sparkprep.kernels.base import Kernel, Kind, Schema, list_of
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.options import setting


def _is_passage(type_: pa.DataType) -> bool:
    return is_string(type_) or (pa.types.is_struct(type_) and type_.get_field_index("text") >= 0)


_PASSAGES = Kind(
    "texts, objects with a text, or lists of either", lambda t: _is_passage(t) or list_of(_is_passage)(t)
)


@dataclass(frozen=True, kw_only=True)
class ReadPassages(Kernel):
    name = "PassageReader"
    changes_rows = True
    takes_nulls = True

    input_col: str = setting("Column of passages, one or a list in each row: texts, or objects with a text.")
    output_col: str = setting("Output column of their texts.")
    explode: bool = setting("Whether each passage of a list gets a row of its own.", False)

    def describe(self, columns: Schema) -> dict[str, Column]:
        listed = is_list(self.expect(columns, self.input_col, _PASSAGES).type) and not self.explode
        return {self.output_col: Column(pa.list_(pa.string()) if listed else pa.string())}

    def run(self, batch: Batch) -> Result:
        column = batch[self.input_col]
        if not is_list(column.type):
            return Result({self.output_col: _texts(column)}, [])
        rows = Ragged.of(column)
        texts = _texts(rows.values)
        if not self.explode:
            return Result({self.output_col: rows.with_values(texts).to_arrow()}, [])
        repeats = rows.lengths.astype(np.int64)
        return Result({self.output_col: texts}, [], repeats, {"empty_text": repeats == 0})


def _texts(passages: pa.Array) -> pa.Array:
    """A title goes before its text, as in Tevatron and BEIR."""
    if is_string(passages.type):
        return passages.cast(pa.string())
    names = [name for name in ("title", "text") if passages.type.get_field_index(name) >= 0]
    parts = [pc.struct_field(passages, name).cast(pa.string()).fill_null("") for name in names]
    return pc.utf8_trim_whitespace(pc.binary_join_element_wise(*parts, " "))
