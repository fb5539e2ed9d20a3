"""Features for linear models: n-grams, and vectors of counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkprep.assets.frequencies import DocumentFrequencies
from sparkprep.assets.vocabulary import MAX_ID
from sparkprep.choices import MAX_NGRAM
from sparkprep.columnar.counter import count_in_rows
from sparkprep.columnar.ragged import (
    Ints,
    Ragged,
    from_numpy,
    is_list,
    offsets_of,
    ranges,
    string_bytes,
    to_numpy,
)
from sparkprep.columnar.sparse import VECTOR, SparseRows
from sparkprep.errors import RowError
from sparkprep.kernels.base import IDS, WORDS, Kernel, Kind, Schema, list_of
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import Column
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class NGrams(Kernel):
    """Join neighbouring words into n-grams, the shortest first.

    >>> step = NGrams(input_col="words", output_col="terms")
    >>> step.run(Batch({"words": pa.array([["a", "b", "c"]])}, 1)).columns["terms"].to_arrow().to_pylist()
    [['a', 'b', 'c', 'a b', 'b c']]
    """

    name = "NGramGenerator"
    cheap_to_rerun = True

    input_col: str = setting("Column of words.")
    output_col: str = setting("Output column of n-grams.")
    min_n: int = setting(
        "Fewest words in an n-gram. With 1, the words themselves are included.",
        1,
        at_least=1,
        at_most=MAX_NGRAM,
    )
    max_n: int = setting("Most words in an n-gram.", 2, at_least=1, at_most=MAX_NGRAM)
    separator: str = setting("Separator between the words of an n-gram.", " ")

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, WORDS)
        if self.min_n > self.max_n:
            self.refuse(f"minN={self.min_n} is above maxN={self.max_n}. Raise maxN.")
        return {self.output_col: Column(pa.list_(pa.string()))}

    def row_bytes(self, batch: Batch) -> Ints:
        rows = batch.ragged(self.input_col)
        text = np.diff(string_bytes(rows.values)[1][rows.offsets]) + rows.lengths * len(self.separator)
        return 3 * text * sum(self._sizes) + 32 * rows.lengths * len(self._sizes)

    def run(self, batch: Batch) -> Result:
        rows = batch.ragged(self.input_col)
        words = rows.values.cast(pa.string())
        # All of the batch's words are joined as one row, and the n-grams that span two rows are left unused.
        joined = [self._joined(words, size) for size in self._sizes]
        starts = rows.offsets[:-1, None] + offsets_of(np.array([*map(len, joined)]))[:-1]
        counts = np.maximum(rows.lengths[:, None] + 1 - np.array(self._sizes), 0)
        ngrams = pa.concat_arrays(joined).take(from_numpy(ranges(starts.ravel(), counts.ravel())))
        # In the ledger, each of the shortest n-grams stands for its first word, and the longer ones are added.
        flow = Flow(self.input_col, self.output_col, stop=counts[:, 0], reason="starts_no_ngram")
        return Result({self.output_col: Ragged(ngrams, offsets_of(counts.sum(axis=1)), rows.valid)}, [flow])

    @property
    def _sizes(self) -> range:
        return range(self.min_n, self.max_n + 1)

    def _joined(self, words: pa.Array, size: int) -> pa.Array:
        if size == 1 or size > len(words):
            return words if size == 1 else words.slice(0, 0)
        shifted = (words.slice(place, len(words) + 1 - size) for place in range(size))
        return pc.binary_join_element_wise(*shifted, self.separator)


@dataclass(frozen=True, kw_only=True)
class Bag(Kernel):
    """Count each row's ids into a sparse vector.

    >>> step = Bag(input_col="ids", size=5)
    >>> step.run(Batch({"ids": pa.array([[3, 1, 3]])}, 1)).columns["features"].to_pylist()
    [{'type': 0, 'size': 5, 'indices': [1, 3], 'values': [1.0, 2.0]}]
    """

    name = "BagOfWords"
    reads = ("input_col", "feature_cols")
    cheap_to_rerun = True

    input_col: str = setting("Column of ids.")
    output_col: str = setting("Output column of MLlib vectors.", "features")
    weighting: Literal["counts", "presence", "tfidf"] = setting(
        "The value of an id: its count in the row, 1 if it is present, or its count times its inverse "
        "document frequency.",
        "counts",
    )
    size: int | None = setting(
        "Length of each vector. By default, the size of the column's vocabulary.",
        None,
        at_least=1,
        at_most=MAX_ID,
    )
    min_doc_freq: int = setting(
        "With 'tfidf', an id in fewer training rows than this gets the weight 0.", 0, at_least=0
    )
    norm: Literal["l1", "l2"] | None = setting("Scale each vector to a length of 1 in this norm.", None)
    feature_cols: Sequence[str] = setting(
        "Outputs of NumberScaler and CategoryIndexer to put after the words, in this order. A category is "
        "one-hot. Neither is weighted or normalized.",
        (),
    )
    frequencies: DocumentFrequencies | None = None
    feature_sizes: Sequence[int] = ()

    def describe(self, columns: Schema) -> dict[str, Column]:
        ids = self.expect(columns, self.input_col, IDS)
        if ids.width is not None and ids.pad_id is not None:
            self.refuse(
                f"column {self.input_col!r} is padded, and its padding would count as words. Give this "
                "stage the ids from before they are padded, or set padSide='none' in the stage that pads "
                "them."
            )
        if not self.size:
            self.refuse(
                f"size is not set, and no WordIndexer made {self.input_col!r}. Set it to the number of ids."
            )
        known = len(ids.vocabulary or ())
        if known > self.size:
            self.refuse(
                f"size={self.size:,} has no place for some of the {known:,} ids of {self.input_col!r}. Fit it "
                "without size, or limit the vocabulary with maxWords."
            )
        if self.weighting == "tfidf" and len(self.frequencies or ()) != self.size:
            self.refuse(
                f"weighting='tfidf' needs the document frequencies of {self.size:,} ids. Fit a BagOfWords with "
                "that weighting."
            )
        for name, size in zip_longest(self.feature_cols, self.feature_sizes):
            given = self.expect(columns, name, _FEATURE)
            if not size or feature_size(given) not in (0, size):
                self.refuse(
                    f"featureCols: {name!r} must come from the NumberScaler or CategoryIndexer of its fit."
                )
        names = ids.vocabulary if known == self.size and not self.feature_cols else None
        size = self.size + sum(self.feature_sizes)
        return {self.output_col: Column(VECTOR, vocabulary=names, vector_size=size)}

    def row_bytes(self, batch: Batch) -> Ints:
        return batch.ragged(self.input_col).lengths * 48

    def run(self, batch: Batch) -> Result:
        assert self.size
        rows = batch.ragged(self.input_col)
        ids = to_numpy(rows.values)
        if len(ids) and not 0 <= ids.min() <= ids.max() < self.size:
            place = int(((ids < 0) | (ids >= self.size)).argmax())
            raise RowError(
                f"id {ids[place]} is outside size={self.size}, which allows 0 to {self.size - 1}.",
                rows.row_of(place),
            )
        indices, counts, offsets = count_in_rows(rows, self.size)
        values = np.ones(len(counts)) if self.weighting == "presence" else counts.astype(np.float64)
        if self.weighting == "tfidf":
            values *= self._idf[indices]
        if self.norm:
            values /= _norms(values, offsets, self.norm)
        vectors = SparseRows(values, indices, offsets, np.full(batch.size, self.size), rows.valid)
        for name, size in zip(self.feature_cols, self.feature_sizes, strict=True):
            vectors = _with_feature(vectors, batch[name], size)
        flow = Flow(self.input_col, self.output_col, size=rows.lengths)
        return Result({self.output_col: vectors.to_arrow()}, [flow])

    @cached_property
    def _idf(self) -> NDArray[np.float64]:
        assert self.frequencies is not None
        return self.frequencies.idf * (self.frequencies.counts >= self.min_doc_freq)


_FEATURE = Kind(
    "numbers or a category's id", lambda t: pa.types.is_integer(t) or list_of(pa.types.is_floating)(t)
)


def feature_size(column: Column) -> int:
    """The places that it takes in a vector, or 0 if that is not known."""
    return column.width or len(column.vocabulary or ())


def _with_feature(vectors: SparseRows, feature: pa.Array, size: int) -> SparseRows:
    """With `size` more places, which hold each row's numbers, or 1 at its id."""
    if is_list(feature.type):
        rows = Ragged.of(feature)
        values, places, lengths = to_numpy(rows.values), ranges(0, rows.lengths), rows.lengths
        wrong = lengths != size
    else:
        places = to_numpy(feature.fill_null(-1))
        values, lengths = np.ones(len(places)), np.ones(len(places), np.int64)
        wrong = (places < 0) | (places >= size)
    if wrong.any():
        raise RowError(
            f"a value in featureCols is null, or does not fit its {size} places.", int(wrong.argmax())
        )
    ends = np.repeat(vectors.offsets[1:], lengths)
    indices = np.insert(vectors.indices.astype(np.int64), ends, places + np.repeat(vectors.sizes, lengths))
    offsets = vectors.offsets + offsets_of(lengths)
    return SparseRows(
        np.insert(vectors.values, ends, values), indices, offsets, vectors.sizes + size, vectors.valid
    )


def _norms(values: NDArray[np.float64], offsets: Ints, norm: str) -> NDArray[np.float64]:
    """For each value, its row's norm, or 1 where that is 0. No sum spans two rows, so the batch changes no bit."""
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    sums = np.bincount(rows, values) if norm == "l1" else np.sqrt(np.bincount(rows, values**2))
    return np.where(sums > 0, sums, 1)[rows]
