"""Keys for finding texts that come more than once: in two splits, or with different labels.

>>> keys = CompareTexts(input_cols=["text"]).keys(Batch({"text": pa.array(["Lost  card", "lost card"])}, 2))
>>> len(keys["text"].unique()), keys["example"][0].as_py()
(1, 'Lost  card')
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import from_numpy, is_string
from sparkprep.kernels.base import Schema
from sparkprep.kernels.batch import Batch, Columns
from sparkprep.kernels.column import Column
from sparkprep.kernels.corpus import CorpusKernel
from sparkprep.kernels.curation.splitting import text_hashes, words_as_text
from sparkprep.kernels.labels import comparable
from sparkprep.kernels.text_steps import expect_content
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class CompareTexts(CorpusKernel):
    name = "OverlapCheck"
    reads = ("input_cols", "label_cols")
    takes_nulls = True
    applies = False
    shown_keys = ("example",)

    input_cols: Sequence[str] = setting("Columns of text to compare, ignoring case and spacing.")
    label_cols: Sequence[str] = setting("Label columns. Equal texts with different labels are reported.", ())
    most_repeats: float | None = setting(
        "Warn when more than this fraction of the training rows are duplicates.", None, at_least=0, at_most=1
    )

    def describe_keys(self, columns: Schema) -> dict[str, Column]:
        expect_content(self, columns)
        return {"text": Column(pa.int64()), "label": Column(pa.int64()), "example": Column(pa.string())}

    def keys(self, batch: Batch) -> Columns:
        texts, label = [batch[name] for name in self.input_cols], pa.nulls(batch.size, pa.int64())
        if labels := [comparable(batch[name]) for name in self.label_cols]:
            label = pc.if_else(labels[0].is_null(), None, from_numpy(hash_rows(labels).view(np.int64)))
        return {
            "text": from_numpy(text_hashes(texts).view(np.int64)),
            "label": label,
            "example": _start(texts[0]),
        }


def _start(text: pa.Array) -> pa.Array:
    text = words_as_text(text)
    return pc.utf8_slice_codeunits(text, 0, 80) if is_string(text.type) else pa.nulls(len(text), pa.string())
