"""The key of each row, from which its random draws follow."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sparkprep.columnar.hashing import Hashes, hash_rows
from sparkprep.columnar.ragged import to_numpy
from sparkprep.errors import RowError
from sparkprep.kernels.batch import Batch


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
