"""Pair each token with those in a window around it, as TensorFlow's SkipGramGenerateCandidates did.

>>> step = SkipGrams(input_col="words", min_skips=1, max_skips=1)
>>> result = step.run(Batch({"words": pa.array([["a", "b", "c"]])}, 1))
>>> [pairs.to_pylist() for pairs in result.columns.values()]
[['a', 'b', 'b', 'c'], ['b', 'a', 'c', 'b']]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sparkprep.columnar.hashing import GOLDEN, Hashes, mix
from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    Ragged,
    cuts,
    from_numpy,
    is_string,
    offsets_of,
    ranges,
    to_numpy,
)
from sparkprep.columnar.random import philox
from sparkprep.kernels.base import ANYTHING, TOKENS, Kernel, Schema
from sparkprep.kernels.batch import Batch, Columns, Flow, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.word_sampling import row_keys
from sparkprep.options import setting

_PAIRS = 1 << 17  # Pairs made at a time. More would not fit in the processor's cache.
_BLOCKS = 1 << 13


@dataclass(frozen=True, kw_only=True)
class SkipGrams(Kernel):
    name = "SkipGramExploder"
    reads = ("input_col", "key_col")
    changes_rows = True

    input_col: str = setting("Column of words or integer ids. The output columns have the same type.")
    token_col: str = setting("Output column of each pair's centre token.", "token")
    context_col: str = setting("Output column of each pair's context token.", "context")
    min_skips: int = setting(
        "Minimum window size, in tokens on each side of the centre.", 1, at_least=0, at_most=2**31 - 1
    )
    max_skips: int = setting(
        "Maximum window size, in tokens on each side of the centre.", 5, at_least=0, at_most=2**31 - 1
    )
    start: int = setting(
        "Position in each row to start from, counted from 0.", 0, at_least=0, at_most=2**31 - 1
    )
    limit: int = setting("Number of positions to use, from start. A negative number means all the rest.", -1)
    emit_self_as_target: bool = setting("Whether each token is also paired with itself.", False)
    seed: int = setting("Random seed for the window sizes. It is TensorFlow's `seed`.", 0)
    key_col: str | None = setting(
        "Column that identifies each row and seeds its windows, as TensorFlow's `seed2` does. Without it, "
        "equal rows get equal windows.",
        None,
    )
    pair_key_col: str | None = setting(
        "Output column of a key for each pair, to pass to NegativeSampler as keyCol.", None
    )
    keep_cols: Sequence[str] | None = setting(
        "Columns to copy to each pair. By default, all except inputCol.", None
    )

    def carries(self, name: str) -> bool:
        return name != self.input_col if self.keep_cols is None else name in self.keep_cols

    def describe(self, columns: Schema) -> dict[str, Column]:
        for parameter, value in (("minSkips", self.min_skips), ("start", self.start)):
            if value < 0:
                self.refuse(f"{parameter}={value} is negative. Use 0 or more.")
        if self.min_skips > self.max_skips:
            self.refuse(f"minSkips={self.min_skips} is more than maxSkips={self.max_skips}. Swap them.")
        self.check_distinct(self.token_col, self.context_col, self.pair_key_col)
        tokens = self.expect(columns, self.input_col, TOKENS)
        for name in [*self.inputs[1:], *(self.keep_cols or ())]:
            self.expect(columns, name, ANYTHING)
        item = tokens.type.value_type
        column = Column(item, "other" if is_string(item) else "ids", tokens.vocabulary, tokens.vectors)
        key = {self.pair_key_col: Column(pa.int64())} if self.pair_key_col else {}
        return {self.token_col: column, self.context_col: column, **key}

    def row_bytes(self, batch: Batch) -> Ints:
        return batch.ragged(self.input_col).lengths * 128

    def run(self, batch: Batch) -> Result:
        rows, removed = batch.ragged(self.input_col), {}
        keys = row_keys(batch, self.key_col, [self.input_col])
        if self.start or self.limit >= 0:
            inside = self.inside(rows)
            removed["outside_range"], rows = np.flatnonzero(~inside), rows.filter(inside)
        before, after = self.reach(rows, keys)
        ends = np.zeros(len(before) + 1, np.int64)
        ends[1:] = before + after + self.emit_self_as_target
        np.cumsum(ends, out=ends)
        bare = np.diff(ends[rows.offsets]) == 0
        if not self.min_skips and not self.emit_self_as_target:
            alone = _unpaired(before, after)
            removed["no_pairs"] = np.flatnonzero(inside)[alone] if removed else alone
        pieces = self._pairs(rows, keys, before, ends)
        flows = [Flow(self.input_col, None, removed)]
        return replace(next(pieces), flows=flows, dropped={"no_pairs": bare}, more=pieces)

    def inside(self, rows: Ragged) -> Bools:
        """Which tokens lie within `start` and `limit`."""
        place = ranges(-self.start, rows.lengths)
        return (place >= 0) & ((place < self.limit) | (self.limit < 0))

    def reach(self, rows: Ragged, keys: Hashes) -> tuple[Ints, Ints]:
        """How many tokens each position is paired with, before it and after it."""
        lengths = rows.lengths
        place = np.arange(rows.offsets[-1], dtype=np.int32)
        place -= np.repeat(rows.offsets[:-1].astype(np.int32), lengths)
        windows = self._windows(lengths, keys, place) if self.min_skips < self.max_skips else self.min_skips
        left = np.repeat(lengths.astype(np.int32) - 1, lengths) - place
        return np.minimum(place, windows, out=place), np.minimum(left, windows, out=left)

    def _windows(self, lengths: Ints, keys: Hashes, place: Ints) -> Ints:
        """Each position's window. A row's draws come four to a block, from its block 0 on."""
        counts = (lengths + 3) // 4
        blocks, block_keys = ranges(0, counts), np.repeat(keys, counts)
        draws, span = np.empty((len(blocks), 4), np.int32), np.uint32(self.max_skips - self.min_skips + 1)
        for at in range(0, len(blocks), _BLOCKS):
            numbers = philox(self.seed, block_keys[at : at + _BLOCKS], blocks[at : at + _BLOCKS])
            # Numpy divides by a constant much faster than it takes a remainder.
            draws[at : at + _BLOCKS] = numbers - numbers // span * span + self.min_skips
        return draws.reshape(-1)[np.repeat(4 * offsets_of(counts)[:-1].astype(np.int32), lengths) + place]

    def _pairs(self, rows: Ragged, keys: Hashes, before: Ints, ends: Ints) -> Iterator[Result]:
        row_ends, own = ends[rows.offsets], self.emit_self_as_target
        strings = is_string(rows.values.type)
        budget = (
            max(1, _PAIRS * 32 // max(32, rows.values.nbytes // max(1, len(before)))) if strings else _PAIRS
        )
        for first, last in cuts(ends, budget):
            counts = np.diff(ends[first : last + 1])
            pairs = _paired(rows.values, np.arange(first, last), before[first:last], counts, own)
            columns = dict(zip((self.token_col, self.context_col), pairs, strict=True))
            bounds = np.clip(row_ends, ends[first], ends[last])
            repeats = np.diff(bounds)
            if self.pair_key_col:
                numbers = ranges(bounds[:-1] - row_ends[:-1], repeats).view(np.uint64)
                pair_keys = np.repeat(mix(keys.copy()), repeats) + numbers * GOLDEN
                columns[self.pair_key_col] = from_numpy(pair_keys.view(np.int64))
            yield Result(columns, repeats=repeats)


def _paired(tokens: pa.Array, places: Ints, before: Ints, counts: Ints, own: bool) -> list[pa.Array]:
    """The token at each place, `counts` times, and as many contexts, which start `before` tokens back."""
    centres, contexts = np.repeat(places, counts), ranges(places - before, counts)
    if not own:
        contexts += contexts >= centres
    return [tokens.take(from_numpy(centres)), tokens.take(from_numpy(contexts))]


def _unpaired(before: Ints, after: Ints) -> Ints:
    """The positions that drew an empty window and lie in no other's."""
    places = np.flatnonzero(before + after)
    size = len(before) + 1
    opened = np.bincount(places - before[places], minlength=size)
    closed = np.bincount(places + after[places] + 1, minlength=size)
    return np.flatnonzero(np.cumsum(opened - closed)[:-1] == 0)


# A part's tokens, with those around it that its windows reach; how many of these come first; each own token's
# contexts before and after it; and the key of the part's first pair.
PART_TOKENS, LEAD, BEFORE, AFTER, KEY = (
    f"_part_{name}" for name in ("tokens", "lead", "before", "after", "key")
)


@dataclass(frozen=True, kw_only=True)
class _Half(Kernel):
    changes_rows = True

    whole: SkipGrams

    def __post_init__(self) -> None:
        vars(self).update(name=self.whole.name)

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        return self


@dataclass(frozen=True, kw_only=True)
class CutRows(_Half):
    """Skip-grams in two steps, for `transform`: cut each row into parts, then pair the tokens of each part.

    A UDF gives one value for each row, and all the pairs of a long document would not fit in one.

    >>> cut = CutRows(whole=SkipGrams(input_col="words", min_skips=1, max_skips=1), size=2)
    >>> parts = cut.run(Batch({"words": pa.array([["a", "b", "c"]])}, 1)).columns
    >>> parts[PART_TOKENS].to_pylist(), parts[LEAD].to_pylist()
    ([['a', 'b', 'c'], ['b', 'c']], [0, 1])
    """

    size: int = 2048

    @property
    def inputs(self) -> list[str]:
        return self.whole.inputs

    def describe(self, columns: Schema) -> dict[str, Column]:
        reach = Column(pa.list_(pa.int8() if self.whole.max_skips < 128 else pa.int32()))
        made = {
            PART_TOKENS: columns[self.whole.input_col],
            LEAD: Column(pa.int32()),
            BEFORE: reach,
            AFTER: reach,
        }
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
        columns: Columns = {PART_TOKENS: tokens.to_arrow(), LEAD: from_numpy((first - low).astype(np.int32))}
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
        names = [PART_TOKENS, LEAD, BEFORE, AFTER]
        return [*names, KEY] if self.whole.pair_key_col else names

    def describe(self, columns: Schema) -> dict[str, Column]:
        return self.made

    def row_bytes(self, batch: Batch) -> Ints:
        widest = np.minimum(batch.ragged(PART_TOKENS).lengths, 2 * self.whole.max_skips + 1)
        return batch.ragged(BEFORE).lengths * widest * 48

    def run(self, batch: Batch) -> Result:
        step, tokens, own = self.whole, batch.ragged(PART_TOKENS), batch.ragged(BEFORE)
        before, after = (to_numpy(batch.ragged(name).values).astype(np.int64) for name in (BEFORE, AFTER))
        places = ranges(tokens.offsets[:-1] + to_numpy(batch[LEAD]), own.lengths)
        counts = before + after + step.emit_self_as_target
        repeats = np.diff(offsets_of(counts)[own.offsets])
        centres, contexts = _paired(tokens.values, places, before, counts, step.emit_self_as_target)
        columns: Columns = {step.token_col: centres, step.context_col: contexts}
        if step.pair_key_col:
            keys = np.repeat(to_numpy(batch[KEY]).view(np.uint64), repeats)
            numbers = ranges(0, repeats).view(np.uint64)
            columns[step.pair_key_col] = from_numpy((keys + numbers * GOLDEN).view(np.int64))
        return Result(columns, [], repeats)
