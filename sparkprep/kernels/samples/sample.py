"""Put features and a label together as one sample.

>>> step = ToSample(input_col="ids", label_col="y")
>>> step.run(Batch({"ids": pa.array([[7, 8]]), "y": pa.array([1])}, 1)).columns["sample"].to_pylist()
[{'features': [7.0, 8.0], 'label': 1}]
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Bools, Ints, Ragged, from_numpy, is_list, offsets_of, to_numpy
from sparkprep.columnar.sparse import SparseRows, is_vector
from sparkprep.errors import RowTooLarge
from sparkprep.kernels.base import ANYTHING, Kernel, Kind, Schema, list_of
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.samples.dense import DTYPES, MAX_ROW_BYTES, exact, vector_type
from sparkprep.options import setting

_NUMBERS = list_of(pa.types.is_integer, pa.types.is_floating)
NUMBERS = Kind("word ids", _NUMBERS)
_FEATURES = Kind("word ids", lambda type_: _NUMBERS(type_) or list_of(_NUMBERS)(type_) or is_vector(type_))


@dataclass(frozen=True, kw_only=True)
class ToSample(Kernel):
    name = "TextFeatureToSample"
    reads = ("input_col", "label_col")

    input_col: str = setting("Column of ids, of a vector for each id, or of MLlib vectors.")
    label_col: str | None = setting("Column of labels.", None)
    output_col: str = setting("Output column of samples.", "sample")
    dtype: str = setting("Data type of the features.", "float32", one_of=DTYPES)

    def describe(self, columns: Schema) -> dict[str, Column]:
        given = self.expect(columns, self.input_col, _FEATURES)
        if problem := self._oversize(given.vector_size or 0):
            self.refuse(problem)
        nested = is_list(given.type) and is_list(given.type.value_type)
        features = vector_type(self.dtype) if nested else vector_type(self.dtype).value_type
        label = self.expect(columns, self.label_col, ANYTHING).type if self.label_col else pa.float32()
        return {self.output_col: Column(pa.struct({"features": features, "label": label}))}

    def row_bytes(self, batch: Batch) -> Ints | int:
        vectors = self._vectors(batch)
        return 0 if vectors is None else vectors.sizes.astype(np.int64) * np.dtype(self.dtype).itemsize

    def run(self, batch: Batch) -> Result:
        if (sparse := self._vectors(batch)) is not None:
            return Result({self.output_col: self._labelled(self._with_zeros(sparse), batch)}, [])
        rows = batch.ragged(self.input_col)
        if is_list(rows.values.type):
            vectors = Ragged.of(rows.values)
            # By the outer rows, so that an error names the right one.
            flat = Batch({self.input_col: Ragged(vectors.values, vectors.offsets[rows.offsets])}, batch.size)
            numbers = exact(flat.ragged(self.input_col), self.dtype).values
            features = rows.with_values(vectors.with_values(numbers).to_arrow())
        else:
            features = exact(rows, self.dtype)
        flow = Flow(self.input_col, self.output_col, size=rows.lengths)
        return Result({self.output_col: self._labelled(features, batch)}, [flow])

    def _vectors(self, batch: Batch) -> SparseRows | None:
        column = batch.columns[self.input_col]
        return SparseRows.of(column) if isinstance(column, pa.Array) and is_vector(column.type) else None

    def _with_zeros(self, rows: SparseRows) -> Ragged:
        if problem := self._oversize(int(rows.sizes.max(initial=0))):
            raise RowTooLarge(problem, int(rows.sizes.argmax()))
        values = to_numpy(exact(Ragged(from_numpy(rows.values), rows.offsets), self.dtype).values)
        offsets = offsets_of(rows.sizes)
        return Ragged(
            from_numpy(rows.scattered(offsets[:-1], offsets[-1], self.dtype, values)), offsets, rows.valid
        )

    def _oversize(self, size: int) -> str | None:
        if size * np.dtype(self.dtype).itemsize <= MAX_ROW_BYTES:
            return None
        return (
            f"a vector of {size:,} {self.dtype} values is past the limit of {MAX_ROW_BYTES >> 20} MiB a row. Write "
            "the column of vectors itself, which stays sparse."
        )

    def _labelled(self, features: Ragged, batch: Batch) -> pa.Array:
        label = batch[self.label_col] if self.label_col else pa.nulls(batch.size, pa.float32())
        if pa.types.is_floating(label.type):
            label = pc.if_else(pc.is_nan(label), None, label)  # pandas cannot tell NaN from null.
        return sample(features.to_arrow(), label, features.valid)


def sample(features: pa.Array, label: pa.Array, valid: Bools | None) -> pa.Array:
    mask = None if valid is None else pa.array(np.logical_not(valid))
    return pa.StructArray.from_arrays([features, label], ["features", "label"], mask=mask)
