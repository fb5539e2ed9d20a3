"""Shift each sequence by one position, so that the label at each position is the next id.

>>> result = NextWord(input_col="ids", eos_id=9).run(Batch({"ids": pa.array([[1, 2, 3]])}, 1))
>>> [rows.to_arrow().to_pylist() for rows in result.columns.values()]
[[[1, 2, 3]], [[2, 3, 9]]]
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkprep.assets.vocabulary import MAX_ID
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, offsets_of, to_numpy
from sparkprep.kernels.base import IDS, Kernel, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.sequences.ids import id_list_type, with_bos_eos
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class NextWord(Kernel):
    name = "TextToLabeledSentence"

    input_col: str = setting("Column of ids.")
    data_col: str = setting("Output column of inputs: every id except the last.", "data")
    label_col: str = setting("Output column of targets: every id except the first.", "label")
    bos_id: int | None = setting(
        "Id to put before each row, before it is shifted.", None, at_least=0, at_most=MAX_ID
    )
    eos_id: int | None = setting(
        "Id to put after each row, before it is shifted.", None, at_least=0, at_most=MAX_ID
    )

    def describe(self, columns: Schema) -> dict[str, Column]:
        ids = self.expect(columns, self.input_col, IDS)
        if self.data_col == self.label_col:
            self.refuse(f"dataCol and labelCol are both {self.data_col!r}. Rename one.")
        type_ = id_list_type(ids.type)
        width = ids.width and ids.width - 1 + (self.bos_id is not None) + (self.eos_id is not None)
        return {
            self.data_col: Column(type_, "ids", ids.vocabulary, width=width),
            self.label_col: Column(type_, "targets", ids.vocabulary, width=width),
        }

    def run(self, batch: Batch) -> Result:
        rows = batch.ragged(self.input_col)
        values = to_numpy(rows.values).astype(
            np.int64 if rows.values.type == pa.int64() else np.int32, copy=False
        )
        values, offsets = with_bos_eos(values, rows.offsets, self.bos_id, self.eos_id, rows.valid)
        filled = offsets[1:] > offsets[:-1]

        def without(places: Ints, rest: slice) -> Ragged:
            # A huge row comes alone, and is not copied.
            kept = values[rest] if len(rows) == 1 else np.delete(values, places[filled])
            return Ragged(from_numpy(kept), offsets - offsets_of(filled), rows.valid)

        columns = {
            self.data_col: without(offsets[1:] - 1, slice(None, -1)),
            self.label_col: without(offsets[:-1], slice(1, None)),
        }
        # The ledger follows the labels. With no BOS, the first token is kept too, just ahead of them.
        alone = (rows.lengths == 1) & (self.bos_id is None and self.eos_id is None)
        flow = Flow(
            self.input_col,
            self.label_col,
            {"no_next_word": rows.offsets[:-1][alone]},
            stop=rows.lengths - alone,
            lead=-1 if self.bos_id is None else 0,
        )
        return Result(columns, [flow])
