"""Dense samples: one-hot rows, vectors, and features beside their label."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkprep.assets.vectors import Vectors
from sparkprep.columnar.ragged import Bools, Ints, Ragged, from_numpy, is_list, offsets_of, ranges, to_numpy
from sparkprep.columnar.sparse import SparseRows, is_vector
from sparkprep.errors import RowError, RowTooLarge
from sparkprep.kernels.base import ANYTHING, IDS, Kernel, Kind, Schema, list_of
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.kernels.windows import MAX_LENGTH
from sparkprep.options import setting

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
        f"{MAX_ROW_BYTES >> 20} MiB. Store ids or sparse vectors, and let the loader expand them (one_hot=, "
        "embed=, dense=), or use shorter rows, fewer words or a narrower dtype."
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


@dataclass(frozen=True, kw_only=True)
class OneHot(Kernel):
    """Replace each id with a vector that is 1 at the id and 0 elsewhere. `IGNORE` gives all zeros.

    >>> one_hot(Ragged.of(pa.array([[2, -100]])), 3, "int8", "size").to_arrow().to_pylist()
    [[[0, 0, 1], [0, 0, 0]]]
    """

    name = "SequenceOneHotEncoder"

    input_col: str = setting("Column of ids.")
    output_col: str = setting("Output column of one-hot vectors.")
    size: int | None = setting(
        "Length of each vector. By default, the size of the column's vocabulary.", None, at_least=1
    )
    dtype: str = setting("Data type of the vectors.", "float32", one_of=DTYPES)

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        if not self.size and self.input_col in columns:
            return replace(self, size=len(columns[self.input_col].vocabulary or ()))
        return super().bind(columns, unlabelled)

    def describe(self, columns: Schema) -> dict[str, Column]:
        ids = self.expect(columns, self.input_col, IDS)
        if not self.size:
            self.refuse(
                f"size is not set, and no WordIndexer made {self.input_col!r}. Set it to the number of ids."
            )
        if problem := oversize(ids.width or 1, self.size, self.dtype):
            self.refuse(problem)
        return {self.output_col: Column(vector_type(self.dtype))}

    def row_bytes(self, batch: Batch) -> Ints:
        assert self.size
        return batch.ragged(self.input_col).lengths * (self.size * np.dtype(self.dtype).itemsize)

    def run(self, batch: Batch) -> Result:
        assert self.size
        return Result({self.output_col: one_hot(batch.ragged(self.input_col), self.size, self.dtype, "size")})


def one_hot(rows: Ragged, size: int, dtype: str, parameter: str, ignore: bool = True) -> Ragged:
    ids = check_ids(rows, size, size, dtype, f"{parameter}={size}", ignore)
    matrix = np.zeros((len(ids), size), dtype)
    places = np.flatnonzero(ids >= 0)
    matrix[places, ids[places]] = 1
    return vector_rows(rows, matrix)


@dataclass(frozen=True, kw_only=True)
class Embed(Kernel):
    """Replace each id with its pretrained vector. `IGNORE` gives all zeros.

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


_NUMBERS = list_of(pa.types.is_integer, pa.types.is_floating)
NUMBERS = Kind("word ids", _NUMBERS)
_FEATURES = Kind("word ids", lambda type_: _NUMBERS(type_) or list_of(_NUMBERS)(type_) or is_vector(type_))


@dataclass(frozen=True, kw_only=True)
class ToSample(Kernel):
    """Put features and a label together as one sample.

    >>> step = ToSample(input_col="ids", label_col="y")
    >>> step.run(Batch({"ids": pa.array([[7, 8]]), "y": pa.array([1])}, 1)).columns["sample"].to_pylist()
    [{'features': [7.0, 8.0], 'label': 1}]
    """

    name = "TextFeatureToSample"
    reads = ("input_col", "label_col")

    input_col: str = setting("Column of ids, of a vector for each id, or of MLlib vectors.")
    label_col: str | None = setting("Column of labels.", None)
    output_col: str = setting("Output column of samples.", "sample")
    dtype: str = setting("Data type of the features.", "float32", one_of=DTYPES)

    def describe(self, columns: Schema) -> dict[str, Column]:
        given = self.expect(columns, self.input_col, _FEATURES)
        if problem := oversize(1, given.vector_size or 0, self.dtype):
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
        if problem := oversize(1, int(rows.sizes.max(initial=0)), self.dtype):
            raise RowTooLarge(problem, int(rows.sizes.argmax()))
        values = to_numpy(exact(Ragged(from_numpy(rows.values), rows.offsets), self.dtype).values)
        offsets = offsets_of(rows.sizes)
        return Ragged(
            from_numpy(rows.scattered(offsets[:-1], offsets[-1], self.dtype, values)), offsets, rows.valid
        )

    def _labelled(self, features: Ragged, batch: Batch) -> pa.Array:
        label = batch[self.label_col] if self.label_col else pa.nulls(batch.size, pa.float32())
        if pa.types.is_floating(label.type):
            label = pc.if_else(pc.is_nan(label), None, label)  # pandas cannot tell NaN from null.
        return sample(features.to_arrow(), label, features.valid)


def sample(features: pa.Array, label: pa.Array, valid: Bools | None) -> pa.Array:
    mask = None if valid is None else pa.array(np.logical_not(valid))
    return pa.StructArray.from_arrays([features, label], ["features", "label"], mask=mask)


@dataclass(frozen=True, kw_only=True)
class LabeledSentence(Kernel):
    """Make a language model's sample of data and labels, by BigDL's rules unless told otherwise.

    >>> batch = Batch({"data": pa.array([[0, 2]]), "label": pa.array([[2, 1]])}, 1)
    >>> LabeledSentence(vocab_length=3, dtype="int32").run(batch).columns["sample"].to_pylist()
    [{'features': [[1, 0, 0], [0, 0, 1]], 'label': [3, 2]}]
    """

    name = "LabeledSentenceToSample"
    reads = ("data_col", "label_col")

    data_col: str = setting("Column of input ids.", "data")
    label_col: str = setting("Column of ids to predict.", "label")
    output_col: str = setting("Output column of samples.", "sample")
    one_hot: bool = setting("Whether the features are one-hot vectors. If False, they are ids.", True)
    vocab_length: int | None = setting(
        "Length of each one-hot vector. By default, the size of the column's vocabulary.", None, at_least=1
    )
    fix_data_length: int | None = setting(
        "Fixed length of the features. By default, each row keeps its own length.",
        None,
        at_least=1,
        at_most=MAX_LENGTH,
    )
    fix_label_length: int | None = setting(
        "Fixed length of the label. By default, each row keeps its own length.",
        None,
        at_least=1,
        at_most=MAX_LENGTH,
    )
    label_base: int = setting(
        "Number added to each label when oneHot is True. BigDL counts classes from 1.",
        1,
        at_least=0,
        at_most=1,
    )
    pad_id: int | None = setting(
        "Id that pads the data; -100 gives zero vectors. If unset, one-hot data is padded with the row's "
        "last label, and with oneHot=False a short row is an error.",
        None,
    )
    label_pad_id: int | None = setting(
        "Value that pads the label. If unset, it is the row's first data id plus labelBase, and with "
        "oneHot=False a short row is an error.",
        None,
    )
    dtype: str = setting("Data type of the features.", "float32", one_of=DTYPES)
    label_dtype: str | None = setting(
        "Data type of the label. By default, the same as dtype.", None, one_of=DTYPES
    )

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        if not self.vocab_length and self.data_col in columns:
            return replace(self, vocab_length=len(columns[self.data_col].vocabulary or ()))
        return self

    def describe(self, columns: Schema) -> dict[str, Column]:
        data = self.expect(columns, self.data_col, NUMBERS)
        self.expect(columns, self.label_col, NUMBERS)
        features = vector_type(self.dtype)
        if self.one_hot:
            if not self.vocab_length:
                self.refuse("oneHot=True needs vocabLength. Set it to the number of ids.")
            if problem := oversize(self.fix_data_length or data.width or 1, self.vocab_length, self.dtype):
                self.refuse(problem)
            if self.pad_id is not None and self.pad_id >= self.vocab_length:
                self.refuse(f"padId={self.pad_id} is outside vocabLength={self.vocab_length}. Lower it.")
        label = vector_type(self.label_dtype or self.dtype).value_type
        type_ = pa.struct({"features": features if self.one_hot else features.value_type, "label": label})
        return {self.output_col: Column(type_)}

    def row_bytes(self, batch: Batch) -> Ints | int:
        positions = self.fix_data_length or batch.ragged(self.data_col).lengths
        return positions * ((self.vocab_length or 0) * np.dtype(self.dtype).itemsize if self.one_hot else 32)

    def run(self, batch: Batch) -> Result:
        data, label = (exact(batch.ragged(name), "int64") for name in (self.data_col, self.label_col))
        valid = np.ones(batch.size, bool)
        for rows in (data, label):
            valid &= True if rows.valid is None else rows.valid
        data_pad: Ints | int | None = self.pad_id
        label_pad: Ints | int | None = self.label_pad_id
        if self.one_hot:
            data_pad, label_pad = self._pads(data, label, valid)
            labels = to_numpy(label.values)
            label = label.with_values(np.where(labels == IGNORE, IGNORE, labels + self.label_base))
        features = self._fix(data, valid, self.fix_data_length, data_pad, "fixDataLength", "padId")
        targets = self._fix(label, valid, self.fix_label_length, label_pad, "fixLabelLength", "labelPadId")
        flow = Flow(self.data_col, self.output_col, size=features.lengths, reason="truncated")
        flows = [flow, replace(flow, source=self.label_col, size=targets.lengths, aligned=True)]
        if self.one_hot:
            assert self.vocab_length
            features = one_hot(features, self.vocab_length, self.dtype, "vocabLength", self.pad_id == IGNORE)
        else:
            features = exact(features, self.dtype)
        targets = exact(targets, self.label_dtype or self.dtype)
        return Result({self.output_col: sample(features.to_arrow(), targets.to_arrow(), valid)}, flows)

    def _pads(self, data: Ragged, label: Ragged, valid: Bools) -> tuple[Ints | int, Ints | int]:
        """BigDL takes the first id for a sentence's start token, and the last label for its end token."""
        if self.pad_id is None or self.label_pad_id is None:
            empty = valid & ((data.lengths == 0) | ((label.lengths == 0) & (self.fix_label_length != 1)))
            if empty.any():
                raise RowError(
                    f"{self.data_col!r} or {self.label_col!r} is empty, so it gives no id to pad with. "
                    "Set padId and labelPadId, or filter such rows out.",
                    int(empty.argmax()),
                )
        first = np.append(to_numpy(data.values), 0)[data.offsets[:-1]]
        last = np.append(to_numpy(label.values), 0)[label.offsets[1:] - 1]
        last = np.where((self.fix_label_length or label.lengths) == 1, 0, last)
        return (
            last if self.pad_id is None else self.pad_id,
            first + self.label_base if self.label_pad_id is None else self.label_pad_id,
        )

    def _fix(
        self, rows: Ragged, valid: Bools, length: int | None, pad: Ints | int | None, fixed: str, padding: str
    ) -> Ragged:
        lengths = rows.lengths * valid
        widths = lengths if length is None else length * valid
        for wrong, way in (
            ((lengths > widths) & self.one_hot, "Raise it, or cut rows with a SequenceShaper."),
            ((lengths < widths) & (pad is None), f"Lower it, or set {padding}."),
        ):
            if wrong.any():
                raise RowError(
                    f"the row has {lengths[wrong][0]} ids, but {fixed}={length}. {way}", int(wrong.argmax())
                )
        offsets, kept = offsets_of(widths), np.minimum(lengths, widths)
        values = np.repeat(np.broadcast_to(0 if pad is None else pad, len(rows)).astype(np.int64), widths)
        values[ranges(offsets[:-1], kept)] = to_numpy(rows.values)[ranges(rows.offsets[:-1], kept)]
        return Ragged(from_numpy(values), offsets, valid)
