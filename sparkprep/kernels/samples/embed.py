"""Replace each id with its pretrained vector. `IGNORE` gives all zeros."""

from __future__ import annotations

from dataclasses import dataclass

from sparkprep.assets.vectors import Vectors
from sparkprep.columnar.ragged import Ints
from sparkprep.kernels.base import IDS, Kernel, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.samples.dense import check_ids, oversize, vector_rows, vector_type
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class Embed(Kernel):
    """
    >>> import pyarrow as pa
    >>> step = Embed(input_col="ids", output_col="x", vectors=Vectors([[0, 0], [1, 2]]))
    >>> step.run(Batch({"ids": pa.array([[1, 0]])}, 1)).columns["x"].to_arrow().to_pylist()
    [[[1.0, 2.0], [0.0, 0.0]]]
    """

    name = "EmbeddingLookup"

    input_col: str = setting("Column of ids.")
    output_col: str = setting("Output column of vectors.")
    vectors: Vectors

    def describe(self, columns: Schema) -> dict[str, Column]:
        ids = self.expect(columns, self.input_col, IDS)
        size, width = self.vectors.matrix.shape
        if ids.vocabulary is not None and len(ids.vocabulary) > size:
            self.refuse(
                f"there are {size:,} vectors for the {len(ids.vocabulary):,} ids of {self.input_col!r}. "
                "Index with the vocabulary that read_vectors gives."
            )
        if problem := oversize(ids.width or 1, width, "float32"):
            self.refuse(problem)
        return {self.output_col: Column(vector_type("float32"))}

    def row_bytes(self, batch: Batch) -> Ints:
        return batch.ragged(self.input_col).lengths * (4 * self.vectors.matrix.shape[1])

    def run(self, batch: Batch) -> Result:
        rows, matrix = batch.ragged(self.input_col), self.vectors.matrix
        ids = check_ids(rows, len(matrix), matrix.shape[1], "float32", "the matrix of vectors")
        vectors = matrix.take(ids, axis=0, mode="clip")
        vectors[ids < 0] = 0
        return Result({self.output_col: vector_rows(rows, vectors)})
