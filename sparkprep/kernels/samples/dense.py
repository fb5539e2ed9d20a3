"""What the kernels that make large or floating-point rows share: exact casts and a limit on a row's size."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.columnar.ragged import Ints, Ragged, to_numpy
from sparkprep.errors import RowError, RowTooLarge
from sparkprep.kernels.column import IGNORE

DTYPES = ("float32", "float64", "int8", "int16", "int32", "int64")
MAX_ROW_BYTES = 64 << 20


def exact(rows: Ragged, dtype: str) -> Ragged:
    """The same numbers as `dtype`. An id is never rounded or wrapped."""
    values = to_numpy(rows.values)
    with np.errstate(invalid="ignore"):
        cast = values.astype(dtype, copy=False)
        changed = cast.astype(values.dtype, copy=False) != values
        if values.dtype.kind == "u":
            changed |= cast < 0
    if changed.any() and not (values.dtype.kind == "f" == cast.dtype.kind):
        place = int(changed.argmax())
        raise RowError(
            f"{values[place]} cannot be held exactly as {dtype}. Change dtype.", rows.row_of(place)
        )
    return rows.with_values(cast)


def oversize(positions: int, width: int, dtype: str) -> str | None:
    """Why a row of vectors is too large, if it is."""
    size = positions * width * np.dtype(dtype).itemsize
    if size <= MAX_ROW_BYTES:
        return None
    return (
        f"a row of {positions:,} × {width:,} {dtype} values takes {size / 2**20:,.0f} MiB, past the limit of "
        f"{MAX_ROW_BYTES >> 20} MiB. Store ids and let the loader expand them (one_hot=, embed=), or use "
        "shorter rows, fewer words or a narrower dtype."
    )


def check_ids(rows: Ragged, size: int, width: int, dtype: str, bound: str, ignore: bool = True) -> Ints:
    """The flat ids, once sure that each is below `size` and that no row will be too large."""
    if problem := oversize(int(rows.lengths.max(initial=0)), width, dtype):
        raise RowTooLarge(problem, int(rows.lengths.argmax()))
    ids = to_numpy(rows.values)
    outside = (ids >= size) | ((ids < 0) & ~(ignore & (ids == IGNORE)))
    if outside.any():
        place = int(outside.argmax())
        raise RowError(
            f"id {ids[place]} is outside {bound}, which allows 0 to {size - 1}.", rows.row_of(place)
        )
    return ids


def vector_type(dtype: str) -> pa.DataType:
    return pa.list_(pa.list_(pa.from_numpy_dtype(np.dtype(dtype))))


def vector_rows(rows: Ragged, matrix: NDArray[Any]) -> Ragged:
    """`rows` with each value replaced by its row of `matrix`."""
    return rows.with_values(Ragged.from_matrix(matrix).to_arrow())
