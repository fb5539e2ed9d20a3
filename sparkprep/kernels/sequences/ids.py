"""What the kernels that shape, shift and pack rows of ids have in common."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Bools, Ints, Ragged, is_string, offsets_of


def id_list_type(type_: pa.DataType) -> pa.DataType:
    """The output type for a column of lists of ids: int64 is kept, and other integers become int32."""
    return pa.list_(pa.int64() if type_.value_type == pa.int64() else pa.int32())


def widened(rows: Ragged) -> Ragged:
    """The rows with their values as int32, int64 or string."""
    type_ = rows.values.type
    if type_ in (pa.int32(), pa.int64(), pa.string()):
        return rows
    return rows.with_values(rows.values.cast(pa.string() if is_string(type_) else pa.int32()))


def with_bos_eos(
    values: Ints, offsets: Ints, bos: int | None, eos: int | None, valid: Bools | None = None
) -> tuple[Ints, Ints]:
    """The values and offsets once `bos` is put before, and `eos` after, each row that is not null.

    >>> [each.tolist() for each in with_bos_eos(np.array([5, 6, 7]), np.array([0, 2, 3]), None, 0)]
    [[5, 6, 0, 7, 0], [0, 3, 5]]
    """
    rows = slice(None) if valid is None else valid
    for id_, edge in ((bos, slice(None, -1)), (eos, slice(1, None))):
        if id_ is not None:
            values = np.insert(values, offsets[edge][rows], id_)
            offsets = offsets + (np.arange(len(offsets)) if valid is None else offsets_of(valid))
    return values, offsets
