"""The key of each row, from which its random draws follow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkprep.columnar.hashing import Hashes, hash_rows
from sparkprep.columnar.ragged import from_numpy, to_numpy
from sparkprep.errors import RowError
from sparkprep.kernels.base import ANYTHING, TEXT, Kernel, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class KeyByPlace(Kernel):
    """
    >>> batch = Batch({"_file": pa.array(["a.txt", "a.txt"]), "_offset": pa.array([0, 12])}, 2)
    >>> len(KeyByPlace().run(batch).columns["_key"].unique())
    2
    """

    name = "RowKeyGenerator"
    reads = ("input_col", "offset_col")
    takes_nulls = True
    training_only = True

    input_col: str = setting("Column of each row's file name.", "_file")
    offset_col: str = setting("Column of each row's offset in its file.", "_offset")
    output_col: str = setting("Output column of keys.", "_key")

    @property
    def texts(self) -> list[str]:
        return []

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, TEXT)
        self.expect(columns, self.offset_col, ANYTHING)
        return {self.output_col: Column(pa.int64())}

    def run(self, batch: Batch) -> Result:
        files = batch[self.input_col].dictionary_encode("encode")
        names = hash_rows([files.dictionary]).view(np.int64)[to_numpy(files.indices)]
        keys = hash_rows([from_numpy(names), batch[self.offset_col]])
        return Result({self.output_col: from_numpy(keys.view(np.int64))}, [])


def row_keys(batch: Batch, key_col: str | None, inputs: Sequence[str]) -> Hashes:
    """An integer key as it is, the hash of any other, or with no key column the hash of the inputs."""
    if key_col is None:
        return hash_rows([batch[name] for name in inputs])
    keys = batch[key_col]
    if keys.null_count:
        raise RowError(
            f"the key {key_col!r} is null. Give every row a key.", int(to_numpy(keys.is_null()).argmax())
        )
    return (
        to_numpy(keys).astype(np.int64).view(np.uint64)
        if pa.types.is_integer(keys.type)
        else hash_rows([keys])
    )
