"""Run a costly step once for each row, in a job that takes several passes.

It is a corpus stage with nothing to decide. Its keys are the step's own results, and later passes replay them.
"""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Ragged, as_arrow, offsets_of, to_numpy
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import Batch, Columns, Result, rows_by_reason
from sparkprep.kernels.column import Column
from sparkprep.kernels.corpus import CorpusKernel, Wrapper

MADE = "made_"
_FACTS = {"repeats": pa.int64(), "reason": pa.string(), "notes": pa.string(), "follows_tokens": pa.bool_()}


@dataclass(frozen=True, kw_only=True)
class Once(Wrapper, CorpusKernel):
    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        bound = self.whole.bind(columns, unlabelled)
        return bound and replace(self, whole=bound)

    def describe(self, columns: Schema) -> dict[str, Column]:
        return self.whole.describe(columns)

    def describe_keys(self, columns: Schema) -> dict[str, Column]:
        made = {MADE + name: pa.list_(column.type) for name, column in self.describe(columns).items()}
        return {name: Column(type_) for name, type_ in (_FACTS | made).items()}

    def keys(self, batch: Batch) -> Columns:
        """The notes of a batch go with its first row. A result that holds more than these has null `repeats`."""
        result = self.whole.run(batch)
        can_replay = not (result.flows or result.more or result.tallies or result.details)
        repeats = np.ones(batch.size, np.int64) if result.repeats is None else result.repeats.astype(np.int64)
        reasons = np.full(batch.size, None, object)
        for reason, rows in result.dropped.items():
            reasons[rows] = reason
        notes = json.dumps({note: int(amount) for note, amount in result.notes.items()})
        keys: Columns = {
            "repeats": pa.array(repeats, mask=np.full(batch.size, not can_replay)),
            "reason": pa.array(reasons, pa.string()),
            "notes": pa.concat_arrays([pa.array([notes]), pa.nulls(batch.size - 1, pa.string())]),
            "follows_tokens": pa.repeat(result.flows is None, batch.size),
        }
        offsets = offsets_of(repeats)
        return keys | {MADE + name: Ragged(as_arrow(made), offsets) for name, made in result.columns.items()}

    def apply(self, batch: Batch, decisions: Batch) -> Result:
        if decisions["repeats"].null_count:
            return self.whole.run(batch)
        made = [name for name in decisions.columns if name.startswith(MADE)]
        repeats, notes = to_numpy(decisions["repeats"]), Counter[str]()
        for each in decisions["notes"].drop_null().to_pylist():
            notes.update(json.loads(each))
        return Result(
            {name.removeprefix(MADE): decisions[name].flatten() for name in made},
            None if decisions["follows_tokens"].true_count else [],
            None if (repeats == 1).all() else repeats,
            rows_by_reason(decisions["reason"]),
            dict(notes),
        )
