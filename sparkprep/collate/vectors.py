"""A column of MLlib vectors as the arrays of a CSR matrix, or as a dense one.

>>> vectors = pa.array([(0, 3, [2], [7.0]), None], VECTOR)
>>> {name: array.tolist() for name, array in csr_arrays("x", vectors, Column(VECTOR)).items()}
{'x_data': [7.0], 'x_indices': [2], 'x_indptr': [0, 1, 1], 'x_shape': [2, 3]}
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.collate.one_hot import check_size
from sparkprep.columnar.sparse import VECTOR, SparseRows  # noqa: F401 (for the example)
from sparkprep.kernels.column import Column

CSR_PARTS = ("data", "indices", "indptr", "shape")


def csr_arrays(name: str, vectors: pa.Array, column: Column) -> dict[str, NDArray[Any]]:
    """Under SciPy's names for them. A null vector is a row of zeros."""
    rows = SparseRows.of(vectors)
    parts = rows.values, rows.indices, rows.offsets.astype(np.int32), np.array(_shape(rows, column))
    return {
        f"{name}_{part}": np.require(array, requirements="W")
        for part, array in zip(CSR_PARTS, parts, strict=True)
    }


def dense_rows(name: str, vectors: pa.Array, column: Column) -> NDArray[np.float32]:
    rows = SparseRows.of(vectors)
    count, width = shape = _shape(rows, column)
    check_size(f"Dense {name!r}", shape, "Use smaller batches, or leave out dense.")
    return rows.scattered(np.arange(count) * width, count * width, np.float32).reshape(shape)


def _shape(rows: SparseRows, column: Column) -> tuple[int, int]:
    return len(rows), int(rows.sizes.max(initial=column.vector_size or 0))
