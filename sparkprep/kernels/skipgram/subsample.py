"""Thin out frequent words, as word2vec does before it draws windows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.hashing import GOLDEN, Hashes, mix
from sparkprep.columnar.ragged import Bools, Ints, to_numpy
from sparkprep.columnar.random import SUBSAMPLING, streams
from sparkprep.kernels.base import ANYTHING, IDS, TOKENS, Kernel, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.skipgram.row_keys import row_keys
from sparkprep.options import setting

_CHUNK = 1 << 15  # Draws at a time, so that the temporaries stay in the processor's cache.


def keep_probability(counts: Ints, threshold: float) -> np.ndarray:
    """(√(f/c) + 1) · c/f for a word of count f, where c is the threshold times the size of the corpus.

    >>> keep_probability(np.array([900, 90, 10]), 0.01).round(3).tolist()
    [0.117, 0.444, 1.0]
    """
    share = threshold * counts.sum() / np.maximum(counts, 1)
    return np.where((counts > 0) & (threshold > 0), np.minimum(np.sqrt(share) + share, 1), 1)


@dataclass(frozen=True, kw_only=True)
class Subsample(Kernel):
    name = "FrequentWordSubsampler"
    reads = ("input_col", "key_col")

    input_col: str = setting("Column of words or ids.")
    output_col: str = setting("Output column of the words or ids that are kept.")
    vocabulary: Vocabulary
    indexed: bool = setting(
        "Whether the input holds ids instead of tokens. It applies when you pass a vocabulary.", False
    )
    threshold: float = setting(
        "Word2vec's subsampling threshold, as a fraction of the corpus. A lower one removes more; 0 keeps "
        "every word.",
        1e-3,
        at_least=0,
        at_most=1,
    )
    seed: int = setting("Random seed.", 0)
    key_col: str | None = setting(
        "Column that identifies each row and seeds its random draws. Without it, equal rows get equal draws.",
        None,
    )

    def describe(self, columns: Schema) -> dict[str, Column]:
        if self.key_col:
            self.expect(columns, self.key_col, ANYTHING)
        tokens = self.expect(columns, self.input_col, IDS if self.indexed else TOKENS)
        if not self.indexed:
            self.check_tokens(self.input_col, tokens.type, self.vocabulary.words.type)
        return {self.output_col: replace(tokens, width=None, length_column=None)}

    def run(self, batch: Batch) -> Result:
        rows = batch.ragged(self.input_col)
        ids = to_numpy(rows.values) if self.indexed else self.vocabulary.lookup(rows.values)
        starts = streams(row_keys(batch, self.key_col, [self.input_col]), self.seed, SUBSAMPLING)
        keep = self._keep(ids, np.repeat(starts - rows.offsets[:-1].view(np.uint64) * GOLDEN, rows.lengths))
        flow = Flow(self.input_col, self.output_col, {"subsampled": np.flatnonzero(~keep)})
        return Result({self.output_col: rows.filter(keep)}, [flow])

    def _keep(self, ids: Ints, starts: Hashes) -> Bools:
        keep = np.empty(len(ids), bool)
        for at in range(0, len(ids), _CHUNK):
            part = slice(at, at + _CHUNK)
            draws = mix(starts[part] + np.arange(at, at + len(ids[part]), dtype=np.uint64) * GOLDEN)
            keep[part] = draws <= self._bounds.take(ids[part].astype(np.int64) + 1, mode="clip")
        return keep

    @cached_property
    def _bounds(self) -> Hashes:
        """The largest draw that keeps each id. An extra item at each end keeps the ids that were never counted."""
        chances = np.concatenate([[1], keep_probability(self.vocabulary.counts, self.threshold), [1]])
        return ((chances * (2**53 - 1)).astype(np.uint64) << np.uint64(11)) | np.uint64(2047)
