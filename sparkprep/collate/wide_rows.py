"""A batch's ids and vectors as rows of floats. They can be hundreds of times larger, so their size has a limit."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.columnar.ragged import Ints, Ragged, to_numpy
from sparkprep.columnar.sparse import SparseRows
from sparkprep.errors import ParameterError
from sparkprep.kernels.column import IGNORE, Column

MAX_ARRAY_BYTES = 2 << 30


def check_size(what: str, shape: tuple[int, ...], way: str = "Use smaller batches, or trim=True.") -> None:
    if (size := 4 * np.prod(shape, dtype=float)) > MAX_ARRAY_BYTES:
        raise ParameterError(
            f"{what} would make {' × '.join(f'{n:,}' for n in shape)} floats, {size / 2**30:,.1f} GiB;"
            f" the limit is {MAX_ARRAY_BYTES >> 30} GiB a batch. {way}"
        )


def _check_ids(name: str, ids: Ints, count: int) -> None:
    if ids.size and ids.max() >= count:
        raise ParameterError(
            f"Column {name!r} holds the id {ids.max()}, but its vocabulary has {count:,} ids."
            " Give padding, BOS and EOS ids that are in the vocabulary."
        )


def _hot(name: str, shape: tuple[int, ...], places: Ints, ids: Ints, column: Column) -> NDArray[np.float32]:
    if column.vocabulary is None:
        raise ParameterError(f"one_hot: column {name!r} has no vocabulary, so the number of ids is unknown.")
    count = len(column.vocabulary)
    check_size(f"One-hot {name!r}", (*shape, count))
    _check_ids(name, ids, count)
    hot = np.zeros((*shape, count), np.float32)
    hot.reshape(-1)[(places * count + ids)[ids >= 0]] = 1
    return hot


def one_hot_rows(name: str, ids: Ints, column: Column) -> NDArray[np.float32]:
    return _hot(name, ids.shape, np.arange(ids.size), ids.reshape(-1), column)


def multi_hot_rows(name: str, rows: Ragged, column: Column) -> NDArray[np.float32]:
    places = np.repeat(np.arange(len(rows)), rows.lengths)
    return _hot(name, (len(rows),), places, to_numpy(rows.values.fill_null(IGNORE)), column)


def embedded_rows(name: str, ids: Ints, column: Column) -> NDArray[np.float32]:
    if column.vectors is None:
        raise ParameterError(f"embed: column {name!r} has no vectors. Prepare the dataset with --vectors.")
    matrix = column.vectors.matrix
    check_size(f"Embedded {name!r}", (*ids.shape, matrix.shape[1]))
    _check_ids(name, ids, len(matrix))
    vectors = matrix.take(ids, axis=0, mode="clip")
    vectors[ids < 0] = 0
    return vectors


def csr_arrays(name: str, vectors: pa.Array, column: Column, taken: Container[str] = ()) -> dict[str, Any]:
    """MLlib vectors as the arrays of a CSR matrix, under SciPy's names. A null vector is a row of zeros.

    >>> from sparkprep.columnar.sparse import VECTOR
    >>> vectors = pa.array([(0, 3, [2], [7.0]), None], VECTOR)
    >>> {name: array.tolist() for name, array in csr_arrays("x", vectors, Column(VECTOR)).items()}
    {'x_data': [7.0], 'x_indices': [2], 'x_indptr': [0, 1, 1], 'x_shape': [2, 3]}
    """
    rows = SparseRows.of(vectors)
    parts = rows.values, rows.indices, rows.offsets.astype(np.int32), np.array(_shape(rows, column))
    keys = [f"{name}_{part}" for part in ("data", "indices", "indptr", "shape")]
    if key := next((key for key in keys if key in taken), None):
        raise ParameterError(
            f"The vectors of {name!r} need the name {key!r}, which a column has. Pass dense=[{name!r}]."
        )
    return {key: np.require(array, requirements="W") for key, array in zip(keys, parts, strict=True)}


def dense_rows(name: str, vectors: pa.Array, column: Column) -> NDArray[np.float32]:
    rows = SparseRows.of(vectors)
    count, width = shape = _shape(rows, column)
    check_size(f"Dense {name!r}", shape, "Use smaller batches, or leave out dense.")
    return rows.scattered(np.arange(count) * width, count * width, np.float32).reshape(shape)


def _shape(rows: SparseRows, column: Column) -> tuple[int, int]:
    return len(rows), int(rows.sizes.max(initial=column.vector_size or 0))
