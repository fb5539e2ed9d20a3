"""MLlib's vectors as Arrow holds them, and as the rows of a sparse matrix.

>>> vectors = pa.array([(0, 4, [1], [2.0]), None, (1, None, None, [5.0, 0.0])], VECTOR)
>>> rows = SparseRows.of(vectors)
>>> rows.values.tolist(), rows.indices.tolist(), rows.offsets.tolist(), rows.sizes.tolist()
([2.0, 5.0, 0.0], [1, 0, 1], [0, 1, 1, 3], [4, 0, 2])
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    Ragged,
    bitmap,
    from_numpy,
    ranges,
    small,
    to_numpy,
    validity,
)

VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
_SPARSE, _DENSE = range(2)  # A dense vector has only its values.


def is_vector(type_: pa.DataType) -> bool:
    """Whichever of its fields may be null."""
    if not pa.types.is_struct(type_):
        return False
    return [(field.name, _plain(small(field.type))) for field in type_] == [(f.name, f.type) for f in VECTOR]


def holds_vectors(type_: pa.DataType) -> bool:
    """At any depth of lists and structs."""
    if pa.types.is_struct(type_):
        return is_vector(type_) or any(holds_vectors(field.type) for field in type_)
    return pa.types.is_list(type_) and holds_vectors(type_.value_type)


def _plain(type_: pa.DataType) -> pa.DataType:
    return pa.list_(type_.value_type) if pa.types.is_list(type_) else type_


@dataclass(frozen=True)
class SparseRows:
    """Row `i` has `sizes[i]` places. From `offsets[i]` to `offsets[i + 1]` are its values and their indices."""

    values: NDArray[np.float64]
    indices: Ints
    offsets: Ints
    sizes: Ints
    valid: Bools | None = None

    @classmethod
    def of(cls, vectors: pa.Array) -> SparseRows:
        """From sparse and dense vectors in any mixture. A null one has no places."""
        kinds, sizes, listed, held = vectors.flatten()
        rows, dense = Ragged.of(held), to_numpy(kinds.fill_null(_SPARSE)) == _DENSE
        indices = to_numpy(Ragged.of(listed).values)
        if dense.any():
            sparse, indices = indices, ranges(0, rows.lengths).astype(np.int32)
            indices[np.repeat(~dense, rows.lengths)] = sparse
        sizes = np.where(dense, rows.lengths, to_numpy(sizes.fill_null(0)))
        return cls(to_numpy(rows.values), indices, rows.offsets, sizes, validity(vectors))

    def __len__(self) -> int:
        return len(self.sizes)

    def scattered(self, starts: Ints, size: int, dtype: Any, values: Any = None) -> NDArray[Any]:
        """A flat array of `size` in which each row, zeros and all, begins at its own of `starts`."""
        flat = np.zeros(size, dtype)
        flat[np.repeat(starts, np.diff(self.offsets)) + self.indices] = (
            self.values if values is None else values
        )
        return flat

    def to_arrow(self) -> pa.Array:
        fields = [
            from_numpy(np.full(len(self), _SPARSE, np.int8)),
            from_numpy(self.sizes.astype(np.int32)),
            Ragged(from_numpy(self.indices.astype(np.int32, copy=False)), self.offsets).to_arrow(),
            Ragged(from_numpy(self.values), self.offsets).to_arrow(),
        ]
        return pa.Array.from_buffers(VECTOR, len(self), [bitmap(self.valid)], children=fields)
