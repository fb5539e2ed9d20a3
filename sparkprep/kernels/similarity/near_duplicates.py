"""Keys for finding near-duplicates: MinHash bands, which similar texts tend to share, and the shingles.

>>> batch = Batch({"text": pa.array(["a b c d e f", "A, b c d e f!", "a b c d e g h"])}, 3)
>>> first, second, third = map(set, NearDeduplicate(input_col="text").keys(batch)["bands"].to_pylist())
>>> len(first & second), len(first & third)
(15, 0)
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.characters import check_utf8
from sparkprep.columnar.hashing import GOLDEN, Hashes, hash_rows, mix
from sparkprep.columnar.nested_text import has_text, system_apart, whole_text
from sparkprep.columnar.ragged import Ints, Ragged, offsets_of, to_numpy
from sparkprep.kernels.base import Schema
from sparkprep.kernels.batch import Batch, Columns, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.curation.duplicates import KeepsOneCopy
from sparkprep.kernels.similarity.shingles import shingles, word_hashes
from sparkprep.kernels.text_steps import TextReader
from sparkprep.options import setting

HASHES = 112
EXAMPLE_CHARACTERS = 300
_WEIGHTS = mix(np.arange(1, HASHES + 1, dtype=np.uint64) * GOLDEN) | np.uint64(1)


@dataclass(frozen=True, kw_only=True)
class NearDeduplicate(TextReader, KeepsOneCopy):
    name = "NearDeduplicator"
    reads = ("input_col", "other_cols", "prefer_col")
    always_recorded = False  # The shingles take more room than the text.

    threshold: float = setting(
        "Drop a row if the Jaccard similarity between its word n-grams and a kept row's is at least this.",
        0.8,
        at_least=0.1,
        at_most=1,
    )
    ngram: int = setting("Number of words in each n-gram (shingle).", 5, at_least=1, at_most=100)
    keep_held_out: bool = setting(
        "Whether to keep every row that an earlier stage assigned to validation or test.",
        False,
    )

    def describe_keys(self, columns: Schema) -> dict[str, Column]:
        self.expect_text(columns)
        return {
            "bands": Column(pa.list_(pa.int64())),
            "shingles": Column(pa.binary()),
            "example": Column(pa.string()),
        } | self.describe_preference(columns)

    def with_system_apart(self, batch: Batch) -> tuple[pa.Array, pa.Array]:
        """Each row's text without its system prompt, and that prompt."""
        texts, systems = [], []
        for name in (name for name in (self.input_col, *self.other_cols) if has_text(batch[name].type)):
            text, system = system_apart(batch[name], self.in_json)
            if name != self.input_col and name.lower().startswith("system"):
                system = text
            else:
                texts.append(text)
            systems.append(system)
        check_utf8(text := whole_text(texts))
        return text, pc.binary_join_element_wise(*systems, "")

    def keys(self, batch: Batch) -> Columns:
        text, system = self.with_system_apart(batch)
        values, offsets = shingles(*word_hashes(text, symbols=True), self.ngram)
        # A text with no words matches only its exact copies. A system prompt, however long, is one shingle.
        for rows, whole in ((np.diff(offsets) == 0, text), (to_numpy(pc.not_equal(system, "")), system)):
            if rows.any():
                values = np.insert(values, offsets[:-1][rows], hash_rows([whole.filter(pa.array(rows))]))
                offsets = offsets_of(np.diff(offsets) + rows)
        buffers = [None, pa.py_buffer((8 * offsets).astype(np.int32)), pa.py_buffer(values)]
        return {
            "bands": Ragged.from_matrix(bands(values, offsets, self.threshold).view(np.int64)).to_arrow(),
            "shingles": pa.Array.from_buffers(pa.binary(), batch.size, buffers),
            "example": pc.utf8_slice_codeunits(text, 0, EXAMPLE_CHARACTERS),
        } | self.preference(batch)

    def apply(self, batch: Batch, decisions: Batch) -> Result:
        result = Result.dropping(decisions["reason"])
        result.notes["undecided"] = pc.sum(decisions["undecided"]).as_py() or 0
        return result


def band_size(threshold: float) -> int:
    """The largest number of hashes per band at which similar texts are still likely to share a band.

    Likely means 90% of the pairs at the threshold, and 99.5% of those with a similarity of 0.9.

    >>> [band_size(threshold) for threshold in (0.5, 0.8, 0.9)]
    [3, 8, 9]
    """

    def missed(size: int, similarity: float) -> float:
        return (1 - similarity**size) ** (HASHES // size)

    sizes = range(HASHES, 0, -1)
    return next(n for n in sizes if missed(n, threshold) <= 0.1 and missed(n, max(threshold, 0.9)) <= 0.005)


def bands(values: Hashes, offsets: Ints, threshold: float) -> Hashes:
    """Each text's band hashes. The last band hashes all its shingles, so exact copies get a band of their own."""
    size, starts = band_size(threshold), offsets[:-1]
    found = np.zeros((HASHES // size + 1, len(starts)), np.uint64)
    low, permuted = values.astype(np.uint32), np.empty(len(values), np.uint32)
    for number, weight in enumerate(_WEIGHTS[: HASHES // size * size]):
        np.multiply(low, np.uint32(weight >> np.uint64(32)) | np.uint32(1), out=permuted)
        found[number // size] += np.minimum.reduceat(permuted, starts).astype(np.uint64) * weight
    found[-1] = np.add.reduceat(values, starts)
    return np.ascontiguousarray(found.T)
