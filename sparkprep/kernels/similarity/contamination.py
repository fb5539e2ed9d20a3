"""Drop the rows that repeat a part of a benchmark's item.

>>> items = BenchmarkItems.of([(pa.array([""]), [pa.array(["What is the capital of Peru?"])])], 4, 4)
>>> batch = Batch({"text": pa.array(["Lima is the capital of Peru.", "Peru has a capital."])}, 2)
>>> Decontaminate(input_col="text", items=items).run(batch).repeats.tolist()
[0, 1]
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.assets.base import Asset
from sparkprep.columnar.hashing import GOLDEN, Hashes, mix
from sparkprep.columnar.nested_text import has_text, whole_text
from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    Ragged,
    from_numpy,
    is_list,
    offsets_of,
    ranges,
    to_numpy,
    whole,
)
from sparkprep.errors import InputError
from sparkprep.kernels.base import Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.similarity.shingles import longer, word_hashes
from sparkprep.kernels.text_steps import TextReader

LEAST_WORDS = 3
MAX_RUNS = 20_000_000
_ITEMS_A_RUN = 8  # A run that many items share counts for the first few.
_STOCK_TEXTS = 3  # A run that so many different texts of the benchmarks share is a stock phrase.
_STOCK_COPIES = (10, 50)  # So is a whole text that half the items have, but within these bounds.
_GAP = 4  # So many words, such as "The answer is", may stand between a short text and another of its item.
_OPENING = 3  # That other text is known by its first words.
_NEIGHBOURS = 8  # It is among the item's nearest so many texts.
_SCHEMA = pa.schema({"name": pa.string(), "runs": pa.list_(pa.uint64())})


class BenchmarkItems(Asset):
    """The benchmark texts that a `DecontaminatorModel` looks for: each item's name and its hashed n-grams."""

    # Each text in each column of a row is matched separately, by a rule that depends on its number of words:
    #   `ngram` or more       any `ngram` consecutive words of it that are not mostly a stock phrase
    #   `min_words` or more   all of it, anywhere in a text
    #   three or more         all of it, in a text that has no other word or goes on with another text of the item
    kind = "items"

    @classmethod
    def of(
        cls, batches: Iterable[tuple[pa.Array, list[pa.Array]]], ngram: int, min_words: int
    ) -> BenchmarkItems:
        """Hash a benchmark's n-grams. Each batch is a pair: a prefix for each item's name, and the text columns."""
        min_words, names = min(min_words, ngram), [pa.array([], pa.string())]
        none = np.zeros(0, np.int64)
        parts, count, total = [(none.view(np.uint64), none, none)], 0, 0
        for places, columns in batches:
            for rows, texts in (part for column in columns for part in _texts(column)):
                words, offsets = word_hashes(texts)
                parts.append((words, np.diff(offsets), count + rows))
                total += len(words)
            if total > MAX_RUNS:
                raise InputError(
                    f"The benchmark texts have over {MAX_RUNS:,} words. Name only the benchmarks' own files."
                )
            start = pc.utf8_slice_codeunits(whole_text(columns, in_json=True), 0, 101)
            start = pc.replace_substring_regex(start, r"(?s)^(.{100}).$", r"\1…")
            names.append(pc.binary_join_element_wise(places, start, ""))
            count += len(places)
        words, lengths, items = map(np.concatenate, zip(*parts, strict=True))
        runs, owners, sizes = _evidence(words, lengths, items, ngram, min_words)
        values = from_numpy(runs[np.argsort(owners, kind="stable")])
        lists = Ragged(values, offsets_of(np.bincount(owners, minlength=count))).to_arrow()
        table = pa.table([pa.concat_arrays(names), lists], schema=_SCHEMA).sort_by("name")
        return cls.from_table(table, sizes=sizes, min_words=min_words)

    @property
    def too_short(self) -> int:
        """The number of items that are too short to match any text."""
        return int(np.count_nonzero(Ragged.of(self.table["runs"]).lengths == 0))

    def matches(self, texts: pa.Array) -> tuple[Ints, Ints]:
        """Return two arrays that pair the index of a text with that of an item it matches, sorted by text."""
        (known, owners, marks), sizes = self._index, self.facts["sizes"]
        words, offsets = word_hashes(texts)
        pairs = [np.zeros(0, np.int64)]

        def look_up(hashes: Hashes, rows: Ints) -> None:
            first, stop = (np.searchsorted(known, hashes, side) for side in ("left", "right"))
            counts = np.minimum(stop - first, _ITEMS_A_RUN)
            pairs.append(np.repeat(rows, counts) * len(self.table) + owners[ranges(first, counts)])

        for size, hashes in _runs(words, max(sizes, default=0)):
            if size not in sizes:
                continue
            places = np.flatnonzero(marks[_slots(hashes, len(marks))])
            rows = np.searchsorted(offsets, places, "right") - 1
            found, room = hashes[places], offsets[rows + 1] - places - size
            if size >= self.facts["min_words"]:
                look_up(found[room >= 0], rows[room >= 0])
                continue
            is_all = (room == 0) & (places == offsets[rows])
            look_up(found[is_all], rows[is_all])
            for gap, length in product(range(_GAP + 1), range(1, _OPENING + 1)):
                fits = room >= gap + length
                look_up(_followed(found[fits], words, places[fits] + size + gap, length), rows[fits])
        rows, items = np.divmod(np.unique(np.concatenate(pairs)), max(1, len(self.table)))
        return rows, items

    @cached_property
    def _index(self) -> tuple[Hashes, Ints, Ints]:
        """The runs in order, each one's item, and a bitmap that rejects most other runs without a search."""
        rows = Ragged.of(self.table["runs"])
        runs = to_numpy(whole(rows.values))
        order = np.argsort(runs, kind="stable")
        marks = np.zeros(1 << min(27, len(runs).bit_length() + 5), bool)
        marks[_slots(runs, len(marks))] = True
        return runs[order], np.repeat(np.arange(len(rows), dtype=np.int32), rows.lengths)[order], marks


def _evidence(
    words: Hashes, lengths: Ints, items: Ints, ngram: int, min_words: int
) -> tuple[Hashes, Ints, list[int]]:
    """The hashes that give an item away, the item of each, and the lengths of the runs among them.

    `lengths` and `items` are those of the texts whose words lie end to end in `words`.
    """
    starts, least = offsets_of(lengths)[:-1], min(LEAST_WORDS, min_words)
    identity = np.diff(np.append(np.uint64(0), np.cumsum(words))[offsets_of(lengths)])
    _, same, copies = np.unique(identity, return_inverse=True, return_counts=True)
    # An instruction that many items have as a text of its own is no evidence. A passage that a few share is.
    telling = (lengths >= least) & (copies[same] < np.clip(items.max(initial=0) // 2, *_STOCK_COPIES))
    order = np.flatnonzero(lengths)[np.argsort(items[lengths > 0], kind="stable")]
    runs, owners, sizes = [words[:0]], [items[:0]], []
    for size, hashes in _runs(words, ngram):
        own = np.flatnonzero(telling & (np.minimum(lengths, ngram) == size))
        if not len(own):
            continue
        sizes.append(size)
        counts = lengths[own] - size + 1
        places, texts = ranges(starts[own], counts), np.repeat(own, counts)
        if size == ngram:
            is_own = _own_enough(hashes[places], places, same[texts], offsets_of(counts), ngram, min_words)
            places, texts = places[is_own], texts[is_own]
        runs.append(hashes[places])
        owners.append(items[texts])
        short = np.flatnonzero(np.isin(order, own)) if size < min_words else own[:0]
        for step, length in product(range(-_NEIGHBOURS, _NEIGHBOURS + 1), range(1, _OPENING + 1)):
            one, other = order[short], order.take(short + step, mode="clip")
            fits = (
                (items[one] == items[other])
                & (one != other)
                & (np.minimum(lengths[other], _OPENING) == length)
            )
            runs.append(_followed(hashes[starts[one[fits]]], words, starts[other[fits]], length))
            owners.append(items[one[fits]])
    return np.concatenate(runs), np.concatenate(owners), sizes


def _own_enough(runs: Hashes, places: Ints, texts: Ints, offsets: Ints, ngram: int, least: int) -> Bools:
    """Which runs have `least` words outside stock phrases, or as many as any run of their text, if that has some."""
    order = np.lexsort((texts, runs))
    is_first = np.append(True, runs[order][1:] != runs[order][:-1])
    in_new_text = is_first | np.append(True, np.diff(texts[order]) != 0)
    groups = np.cumsum(is_first) - 1
    stock = places[order[np.bincount(groups, in_new_text)[groups] >= _STOCK_TEXTS]]
    is_own = np.ones(places[-1] + ngram, bool)
    for step in range(ngram):
        is_own[stock + step] = False
    own = offsets_of(is_own)
    own = own[places + ngram] - own[places]
    best = np.repeat(np.maximum.reduceat(own, offsets[:-1]), np.diff(offsets))
    return own >= np.clip(best, 1, least)


def _followed(runs: Hashes, words: Hashes, places: Ints, length: int) -> Hashes:
    """The hash of each run with the `length` words at its place."""
    found = mix(runs.copy())
    for step in range(length):
        found = found * GOLDEN + words[places + step]
    return found


def _slots(hashes: Hashes, size: int) -> Ints:
    return (hashes >> np.uint64(65 - size.bit_length())).view(np.int64)


def _runs(words: Hashes, longest: int) -> Iterator[tuple[int, Hashes]]:
    """For each length, the hash of the run of words at each position."""
    runs = words
    for size in range(1, longest + 1):
        yield size, runs
        runs = longer(runs, words)


def _texts(column: pa.Array) -> Iterator[tuple[Ints, pa.Array]]:
    """The column's strings at any depth, with their rows. A list of strings may be words, so it is a text too."""
    every = np.arange(len(column))
    if pa.types.is_struct(column.type):
        yield from (part for field in column.flatten() for part in _texts(field))
    elif is_list(column.type):
        lists = Ragged.of(column)
        yield from ((np.repeat(every, lists.lengths)[rows], texts) for rows, texts in _texts(lists.values))
    if has_text(column.type) and not pa.types.is_struct(
        column.type.value_type if is_list(column.type) else column.type
    ):
        yield every, whole_text([column], in_json=not is_list(column.type))


_DETAILS = 3  # The report shows no more examples of a reason.


@dataclass(frozen=True, kw_only=True)
class Decontaminate(TextReader):
    name = "Decontaminator"
    training_only = True
    changes_rows = True

    items: BenchmarkItems

    @property
    def sees_held_out(self) -> bool:
        return False  # The held-out rows may be the benchmark itself.

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect_text(columns)
        return {}

    def run(self, batch: Batch) -> Result:
        rows, items = self.items.matches(self.text(batch))
        if not len(rows):
            return Result({}, [])
        hit, names = np.bincount(rows, minlength=batch.size) > 0, whole(self.items.table["name"].take(items))
        firsts = np.flatnonzero(np.diff(rows, prepend=-1))[:_DETAILS].tolist()
        details = {int(rows[place]): f"matches {names[place].as_py()}" for place in firsts}
        return Result({}, [], 1 - hit, {"contaminated": hit}, tallies={"items": (names, 1)}, details=details)
