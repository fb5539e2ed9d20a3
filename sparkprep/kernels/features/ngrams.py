"""Join neighbouring words into n-grams, the shortest first.

>>> step = NGrams(input_col="words", output_col="terms")
>>> step.run(Batch({"words": pa.array([["a", "b", "c"]])}, 1)).columns["terms"].to_arrow().to_pylist()
[['a', 'b', 'c', 'a b', 'b c']]
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.choices import MAX_NGRAM
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, offsets_of, ranges, string_bytes
from sparkprep.kernels.base import WORDS, Kernel, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import Column
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class NGrams(Kernel):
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
