"""Keys that are equal for rows that are the same.

>>> batch = Batch({"text": pa.array(["a", "a", "a"]), "label": pa.array(["1", "1.0", "2"])}, 3)
>>> keys = Deduplicate(input_cols=["text"], label_cols=["label"]).keys(batch)["hash"].to_pylist()
>>> [key == keys[0] for key in keys]
[True, True, False]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import from_numpy
from sparkprep.kernels.base import Schema
from sparkprep.kernels.batch import Batch, Columns
from sparkprep.kernels.column import Column
from sparkprep.kernels.corpus import CorpusKernel
from sparkprep.kernels.labels import comparable
from sparkprep.kernels.text_steps import expect_content
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class Deduplicate(CorpusKernel):
    name = "Deduplicator"
    reads = ("input_cols", "label_cols")
    takes_nulls = True

    input_cols: Sequence[str] = setting(
        "Columns that must be exactly equal in duplicates. Name the text column first."
    )
    label_cols: Sequence[str] = setting(
        "Label columns that must also be equal in duplicates. 1 and 1.0 count as the same label.", ()
    )
    label_separator: str | None = setting("Separator between labels in one field, such as ','.", None)
    no_label: str | int | None = setting(
        "A placeholder, such as -1, that is compared as a missing label.", None
    )

    def describe_keys(self, columns: Schema) -> dict[str, Column]:
        expect_content(self, columns)
        # Two hashes, because 64 bits would give false duplicates among ten billion rows.
        return {"hash": Column(pa.int64()), "check": Column(pa.int64())}

    def keys(self, batch: Batch) -> Columns:
        values = [batch[name] for name in self.input_cols]
        values += [comparable(batch[name], self.label_separator, self.no_label) for name in self.label_cols]
        return {
            name: from_numpy(hash_rows(values, salt).view(np.int64))
            for salt, name in enumerate(("hash", "check"))
        }
