"""Pretrained word vectors."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.assets.base import Asset
from sparkprep.columnar.ragged import from_numpy, to_numpy, whole
from sparkprep.errors import ParameterError


class Vectors(Asset):
    """A float32 matrix whose row `i` is the vector of id `i`.

    >>> Vectors([[0, 0], [1, 2]]).matrix[1].tolist()
    [1.0, 2.0]
    """

    kind = "vectors"

    def __init__(self, matrix: Any) -> None:
        matrix = np.asarray(matrix, np.float32)
        if matrix.ndim != 2 or not matrix.shape[1]:
            raise ParameterError(f"Vectors: expected a matrix of ids by width, not shape {matrix.shape}.")
        self.table = pa.table(
            {"vector": pa.FixedSizeListArray.from_arrays(from_numpy(matrix), matrix.shape[1])}
        )
        self.facts = {}

    @property
    def matrix(self) -> NDArray[np.float32]:
        """The vectors as a read-only numpy array. Copy it if you need to change it."""
        rows = whole(self.table["vector"])
        return to_numpy(rows.flatten()).reshape(len(rows), rows.type.list_size)
