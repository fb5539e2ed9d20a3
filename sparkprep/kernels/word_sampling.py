"""Word2vec's random draws, of the words to keep and of negative samples. They follow from each row's key."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.hashing import GOLDEN, Hashes, hash_rows, mix
from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    Ragged,
    from_numpy,
    is_string,
    offsets_of,
    to_numpy,
    validity,
)
from sparkprep.columnar.random import NEGATIVES, SUBSAMPLING, streams
from sparkprep.errors import RowError
from sparkprep.kernels.base import ANYTHING, IDS, TEXT, TOKENS, Kernel, Kind, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import Column
from sparkprep.options import setting

_INDEXED = "Whether the input holds ids instead of tokens. It applies when you pass a vocabulary."
_KEY_COL = (
    "Column that identifies each row and seeds its random draws. Without it, equal rows get equal draws."
)


@dataclass(frozen=True, kw_only=True)
class KeyByPlace(Kernel):
    """
    >>> batch = Batch({"_file": pa.array(["a.txt", "a.txt"]), "_offset": pa.array([0, 12])}, 2)
    >>> len(KeyByPlace().run(batch).columns["_key"].unique())
    2
    """

    name = "RowKeyGenerator"
    reads = ("input_col", "offset_col")
    takes_nulls = True
    training_only = True
    texts = ()

    input_col: str = setting("Column of each row's file name.", "_file")
    offset_col: str = setting("Column of each row's offset in its file.", "_offset")
    output_col: str = setting("Output column of keys.", "_key")

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, TEXT)
        self.expect(columns, self.offset_col, ANYTHING)
        return {self.output_col: Column(pa.int64())}

    def run(self, batch: Batch) -> Result:
        files = batch[self.input_col].dictionary_encode("encode")
        names = hash_rows([files.dictionary]).view(np.int64)[to_numpy(files.indices)]
        keys = hash_rows([from_numpy(names), batch[self.offset_col]])
        return Result({self.output_col: from_numpy(keys.view(np.int64))}, [])


def row_keys(batch: Batch, key_col: str | None, inputs: Sequence[str]) -> Hashes:
    """An integer key as it is, the hash of any other, or with no key column the hash of the inputs."""
    if key_col is None:
        return hash_rows([batch[name] for name in inputs])
    keys = batch[key_col]
    if keys.null_count:
        raise RowError(
            f"the key {key_col!r} is null. Give every row a key.", int(to_numpy(keys.is_null()).argmax())
        )
    if pa.types.is_integer(keys.type):
        return to_numpy(keys).astype(np.int64).view(np.uint64)
    return hash_rows([keys])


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
    """Thin out frequent words, as word2vec does before it draws windows."""

    name = "FrequentWordSubsampler"
    reads = ("input_col", "key_col")

    input_col: str = setting("Column of words or ids.")
    output_col: str = setting("Output column of the words or ids that are kept.")
    vocabulary: Vocabulary
    indexed: bool = setting(_INDEXED, False)
    threshold: float = setting(
        "Word2vec's subsampling threshold, as a fraction of the corpus. A lower one removes more; 0 keeps "
        "every word.",
        1e-3,
        at_least=0,
        at_most=1,
    )
    seed: int = setting("Random seed.", 0)
    key_col: str | None = setting(_KEY_COL, None)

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


WORD = Kind("one word or id a row", lambda type_: is_string(type_) or pa.types.is_integer(type_))


@dataclass(frozen=True, kw_only=True)
class Negatives(Kernel):
    """Draw words that are not a pair's context, each in proportion to its count to the power 0.75.

    >>> step = Negatives(vocabulary=Vocabulary(["a", "b"], counts=[9, 1]), token_col=None, count=3)
    >>> step.run(Batch({"context": pa.array(["a"])}, 1)).columns["negatives"].to_arrow().to_pylist()
    [['b', 'b', 'b']]
    """

    name = "NegativeSampler"
    reads = ("input_col", "token_col", "key_col")

    input_col: str = setting(
        "Column of each pair's context word, which is never drawn as its negative.", "context"
    )
    token_col: str | None = setting(
        "Column of each pair's centre word. It is part of the seed of that pair's draws.", "token"
    )
    output_col: str = setting("Output column of negative samples.", "negatives")
    vocabulary: Vocabulary
    indexed: bool = setting(_INDEXED, False)
    count: int = setting("Number of negative samples for each pair.", 5, at_least=1, at_most=10_000)
    seed: int = setting("Random seed.", 0)
    key_col: str | None = setting(_KEY_COL, None)

    def describe(self, columns: Schema) -> dict[str, Column]:
        context = self.expect(columns, self.input_col, WORD)
        self.check_tokens(
            self.input_col, context.type, pa.int32() if self.indexed else self.vocabulary.words.type
        )
        for name in self.inputs[1:]:
            self.expect(columns, name, ANYTHING)
        return {
            self.output_col: Column(
                pa.list_(context.type), context.role, context.vocabulary, width=self.count
            )
        }

    def row_bytes(self, batch: Batch) -> int:
        return 256 * self.count

    def run(self, batch: Batch) -> Result:
        contexts, valid = batch[self.input_col].drop_null(), validity(batch[self.input_col])
        starts = streams(row_keys(batch, self.key_col, self.inputs), self.seed, NEGATIVES)
        ids = to_numpy(contexts) if self.indexed else self.vocabulary.lookup(contexts)
        # Each word owns an interval as wide as its weight. A draw skips the context word's interval.
        bounds = self._bounds
        low, high = bounds.take(ids, mode="clip")[:, None], bounds.take(ids + 1, mode="clip")[:, None]
        rest = bounds[-1] - (high - low)
        if not rest.all():
            raise RowError(
                "there is no other word to draw as a negative sample. Lower minCount (--min-count), or add text."
            )
        steps = np.arange(self.count, dtype=np.uint64) * GOLDEN
        draws = mix((starts if valid is None else starts[valid])[:, None] + steps)
        points = ((draws >> np.uint64(11)).view(np.int64) * (rest * 2.0**-53)).astype(np.int64)
        points += (points >= low) * (high - low)
        drawn = self._owners(points.reshape(-1))
        if self.indexed:
            values = from_numpy(drawn)
        else:
            values = self.vocabulary.words.take(from_numpy(np.searchsorted(self.vocabulary.word_ids, drawn)))
        offsets = np.arange(batch.size + 1) if valid is None else offsets_of(valid)
        return Result({self.output_col: Ragged(values.cast(contexts.type), offsets * self.count, valid)}, [])

    def _owners(self, points: Ints) -> Ints:
        shift, guide = self._guide
        owners = guide.take(points >> shift, mode="clip")
        unsure = np.flatnonzero(owners < 0)
        owners[unsure] = np.searchsorted(self._bounds, points[unsure], "right") - 1
        return owners

    @cached_property
    def _bounds(self) -> Ints:
        counts = self.vocabulary.counts
        # Square roots are exact on every machine; a power is not.
        return offsets_of((np.sqrt(counts * np.sqrt(counts)) * 1024).astype(np.int64))

    @cached_property
    def _guide(self) -> tuple[int, Ints]:
        """The word that owns each equal-width cell, or -1 if several share it. It avoids most binary searches."""
        total = int(self._bounds[-1])
        shift = max(0, total.bit_length() - min(23, len(self._bounds).bit_length() + 4))
        owners = np.searchsorted(self._bounds, np.arange((total >> shift) + 2) << shift, "right") - 1
        return shift, np.where(owners[1:] == owners[:-1], owners[:-1], -1).astype(np.int32)
