"""Skip-grams in two steps, for `transform`: cut each row into parts, then pair the tokens of each part.

A UDF gives one value for each row, and all the pairs of a long document would not fit in one.

>>> cut = CutRows(whole=SkipGrams(input_col="words", min_skips=1, max_skips=1), size=2)
>>> parts = cut.run(Batch({"words": pa.array([["a", "b", "c"]])}, 1)).columns
>>> parts[TOKENS].to_pylist(), parts[LEAD].to_pylist()
([['a', 'b', 'c'], ['b', 'c']], [0, 1])
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkprep.columnar.hashing import GOLDEN, mix
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, offsets_of, ranges, to_numpy
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import Batch, Columns, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.skipgram.row_keys import row_keys
from sparkprep.kernels.skipgram.skip_grams import SkipGrams

# A part's tokens, with those around it that its windows reach; how many of these come first; each own token's
# contexts before and after it; and the key of the part's first pair.
TOKENS, LEAD, BEFORE, AFTER, KEY = (f"_part_{name}" for name in ("tokens", "lead", "before", "after", "key"))


@dataclass(frozen=True, kw_only=True)
class _Half(Kernel):
    whole: SkipGrams

    def __post_init__(self) -> None:
        vars(self).update(name=self.whole.name)

    @property
    def changes_rows(self) -> bool:
        return True

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        return self


@dataclass(frozen=True, kw_only=True)
class CutRows(_Half):
    size: int = 2048

    @property
    def inputs(self) -> list[str]:
        return self.whole.inputs

    def describe(self, columns: Schema) -> dict[str, Column]:
        reach = Column(pa.list_(pa.int8() if self.whole.max_skips < 128 else pa.int32()))
        made = {TOKENS: columns[self.whole.input_col], LEAD: Column(pa.int32()), BEFORE: reach, AFTER: reach}
        return made | ({KEY: Column(pa.int64())} if self.whole.pair_key_col else {})

    def row_bytes(self, batch: Batch) -> Ints:
        return self.whole.row_bytes(batch)

    def run(self, batch: Batch) -> Result:
        step = self.whole
        rows, keys = batch.ragged(step.input_col), row_keys(batch, step.key_col, [step.input_col])
        if step.start or step.limit >= 0:
            rows = rows.filter(step.inside(rows))
        before, after = step.reach(rows, keys)
        repeats = -(-rows.lengths // self.size)
        row = np.repeat(np.arange(len(rows)), repeats)
        starts, ends = rows.offsets[row], rows.offsets[row + 1]
        first = starts + ranges(0, repeats) * self.size
        last = np.minimum(first + self.size, ends)
        low, high = np.maximum(first - step.max_skips, starts), np.minimum(last + step.max_skips, ends)
        tokens = Ragged(rows.values.take(from_numpy(ranges(low, high - low))), offsets_of(high - low))
        columns: Columns = {TOKENS: tokens.to_arrow(), LEAD: from_numpy((first - low).astype(np.int32))}
        for name, reach in ((BEFORE, before), (AFTER, after)):
            columns[name] = Ragged(from_numpy(reach), offsets_of(last - first))
        if step.pair_key_col:
            pairs = offsets_of(before.astype(np.int64) + after + step.emit_self_as_target)
            numbers = (pairs[first] - pairs[starts]).view(np.uint64)
            columns[KEY] = from_numpy((mix(keys[row]) + numbers * GOLDEN).view(np.int64))
        return Result(columns, [], repeats)


@dataclass(frozen=True, kw_only=True)
class PairParts(_Half):
    made: dict[str, Column]  # What the whole step describes.

    @property
    def inputs(self) -> list[str]:
        return [TOKENS, LEAD, BEFORE, AFTER, *[KEY] * bool(self.whole.pair_key_col)]

    def describe(self, columns: Schema) -> dict[str, Column]:
        return self.made

    def row_bytes(self, batch: Batch) -> Ints:
        widest = np.minimum(batch.ragged(TOKENS).lengths, 2 * self.whole.max_skips + 1)
        return batch.ragged(BEFORE).lengths * widest * 48

    def run(self, batch: Batch) -> Result:
        step, tokens, own = self.whole, batch.ragged(TOKENS), batch.ragged(BEFORE)
        before, after = (to_numpy(batch.ragged(name).values).astype(np.int64) for name in (BEFORE, AFTER))
        places = ranges(tokens.offsets[:-1] + to_numpy(batch[LEAD]), own.lengths)
        counts = before + after + step.emit_self_as_target
        centres, contexts = np.repeat(places, counts), ranges(places - before, counts)
        if not step.emit_self_as_target:
            contexts += contexts >= centres
        repeats = np.diff(offsets_of(counts)[own.offsets])
        columns: Columns = {
            step.token_col: tokens.values.take(from_numpy(centres)),
            step.context_col: tokens.values.take(from_numpy(contexts)),
        }
        if step.pair_key_col:
            keys = np.repeat(to_numpy(batch[KEY]).view(np.uint64), repeats)
            numbers = ranges(0, repeats).view(np.uint64)
            columns[step.pair_key_col] = from_numpy((keys + numbers * GOLDEN).view(np.int64))
        return Result(columns, [], repeats)
