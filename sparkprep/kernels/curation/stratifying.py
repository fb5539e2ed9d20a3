"""Keys for holding out the same share of each label: a row's label, and its place in a seeded order of texts.

>>> batch = Batch({"text": pa.array(["a", "A ", "b"]), "y": pa.array(["1", "1.0", "2"])}, 3)
>>> keys = Stratify(input_cols=["text"], label_cols=["y"], test=0.5).keys(batch)
>>> [len(keys[name].unique()) for name in ("place", "label")]
[2, 2]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import from_numpy, to_numpy
from sparkprep.columnar.random import SPLITTING, streams
from sparkprep.kernels.base import Schema
from sparkprep.kernels.batch import Batch, Columns, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.corpus import CorpusKernel
from sparkprep.kernels.curation.splitting import HoldOut, assigned
from sparkprep.kernels.labels import comparable
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class Stratify(HoldOut, CorpusKernel):
    name = "StratifiedSplitter"
    always_recorded = False
    reads = ("input_cols", "label_cols", "group_col")

    label_cols: Sequence[str] = setting("Columns of labels. Each combination of them counts as one label.")
    label_separator: str | None = setting("Separator between labels in one field, such as ','.", None)
    no_label: str | int | None = setting("A placeholder, such as -1, that counts as a missing label.", None)

    def describe_keys(self, columns: Schema) -> dict[str, Column]:
        for name, given in (("inputCols", self.input_cols), ("labelCols", self.label_cols)):
            if not given:
                self.refuse(f"{name} is empty. Name the columns of text and of labels.")
        HoldOut.describe(self, columns)
        return {"label": Column(pa.int64()), "place": Column(pa.int64())}

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.describe_keys(columns)
        return HoldOut.describe(self, columns)

    def keys(self, batch: Batch) -> Columns:
        labels = [comparable(batch[name], self.label_separator, self.no_label) for name in self.label_cols]
        # A row with no text makes no sample, so it takes none of its label's share.
        labels.append(batch[self.input_cols[0]].is_null().cast(pa.int64()))
        hashes = {"label": hash_rows(labels), "place": self.hashes(batch)}
        return {
            name: from_numpy(streams(h, self.seed, SPLITTING).view(np.int64)) for name, h in hashes.items()
        }

    def apply(self, batch: Batch, decisions: Batch) -> Result:
        return assigned(self.output_col, to_numpy(decisions["goes_to"].fill_null(0)).astype(np.int8))
