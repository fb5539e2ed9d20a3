"""Draw words that are not a pair's context, each in proportion to its count to the power 0.75."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.hashing import GOLDEN, mix
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, is_string, offsets_of, to_numpy, validity
from sparkprep.columnar.random import NEGATIVES, streams
from sparkprep.errors import RowError
from sparkprep.kernels.base import ANYTHING, Kernel, Kind, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.skipgram.row_keys import row_keys
from sparkprep.options import setting

WORD = Kind("one word or id a row", lambda type_: is_string(type_) or pa.types.is_integer(type_))


@dataclass(frozen=True, kw_only=True)
class Negatives(Kernel):
    """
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
    indexed: bool = setting(
        "Whether the input holds ids instead of tokens. It applies when you pass a vocabulary.", False
    )
    count: int = setting("Number of negative samples for each pair.", 5, at_least=1, at_most=10_000)
    seed: int = setting("Random seed.", 0)
    key_col: str | None = setting(
        "Column that identifies each row and seeds its random draws. Without it, equal rows get equal draws.",
        None,
    )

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
