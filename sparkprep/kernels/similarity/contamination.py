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

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.assets.base import Asset
from sparkprep.columnar.hashing import Hashes
from sparkprep.columnar.nested_text import has_text, whole_text
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, is_list, offsets_of, ranges, to_numpy, whole
from sparkprep.errors import InputError
from sparkprep.kernels.base import Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.similarity.shingles import longer, word_hashes
from sparkprep.kernels.text_steps import TextReader

LEAST_WORDS = 3
MAX_RUNS = 20_000_000
_ITEMS_A_RUN = 8  # A run that many items share counts for the first few.
_SCHEMA = pa.schema({"name": pa.string(), "runs": pa.list_(pa.uint64())})


class BenchmarkItems(Asset):
    """The benchmark texts that a `DecontaminatorModel` looks for: each item's name and its hashed n-grams."""

    # Each text in each column of a row is matched separately, by a rule that depends on its number of words:
    #   `ngram` or more       any `ngram` consecutive words of it, anywhere in a text
    #   `min_words` or more   all of it, anywhere in a text
    #   three or more         all of it, in a text that has no other word
    kind = "items"

    @classmethod
    def of(
        cls, batches: Iterable[tuple[pa.Array, list[pa.Array]]], ngram: int, min_words: int
    ) -> BenchmarkItems:
        """Hash a benchmark's n-grams. Each batch is a pair: a prefix for each item's name, and the text columns."""
        tables, sizes, total = [], set(), 0
        for places, columns in batches:
            owners, runs = [np.zeros(0, np.int64)], [np.zeros(0, np.uint64)]
            for rows, texts in (part for column in columns for part in _texts(column)):
                words, offsets = word_hashes(texts)
                lengths = np.diff(offsets)
                for size, hashes in _runs(words, ngram):
                    own = np.flatnonzero(np.minimum(lengths, ngram) == size)
                    if size >= min(LEAST_WORDS, min_words, ngram) and len(own):
                        counts = lengths[own] - size + 1
                        runs.append(hashes[ranges(offsets[own], counts)])
                        owners.append(np.repeat(rows[own], counts))
                        sizes.add(size)
            if (total := total + sum(map(len, runs))) > MAX_RUNS:
                raise InputError(
                    f"The benchmark texts have over {MAX_RUNS:,} words. Name only the benchmarks' own files."
                )
            owner = np.concatenate(owners)
            values = from_numpy(np.concatenate(runs)[np.argsort(owner, kind="stable")])
            lists = Ragged(values, offsets_of(np.bincount(owner, minlength=len(places)))).to_arrow()
            start = pc.utf8_slice_codeunits(whole_text(columns, in_json=True), 0, 101)
            start = pc.replace_substring_regex(start, r"(?s)^(.{100}).$", r"\1…")
            names = pc.binary_join_element_wise(places, start, "")
            tables.append(pa.table([names, lists], schema=_SCHEMA))
        table = pa.concat_tables([_SCHEMA.empty_table(), *tables]).sort_by("name")
        return cls.from_table(table, sizes=sorted(sizes), min_words=min(min_words, ngram))

    @property
    def too_short(self) -> int:
        """The number of items that are too short to match any text."""
        return int(np.count_nonzero(Ragged.of(self.table["runs"]).lengths == 0))

    def matches(self, texts: pa.Array) -> tuple[Ints, Ints]:
        """Return two arrays that pair the index of a text with that of an item it matches, sorted by text."""
        (known, owners, marks), sizes = self._index, self.facts["sizes"]
        words, offsets = word_hashes(texts)
        pairs = [np.zeros(0, np.int64)]
        for size, hashes in _runs(words, max(sizes, default=0)):
            if size not in sizes:
                continue
            if size < self.facts["min_words"]:
                places = offsets[:-1][np.diff(offsets) == size]
            else:
                places = np.flatnonzero(marks[_slots(hashes, len(marks))])
            rows = np.searchsorted(offsets, places, "right") - 1
            first, stop = (np.searchsorted(known, hashes[places], side) for side in ("left", "right"))
            counts = np.minimum(stop - first, _ITEMS_A_RUN) * (places + size <= offsets[rows + 1])
            pairs.append(np.repeat(rows, counts) * len(self.table) + owners[ranges(first, counts)])
        rows, items = np.divmod(np.unique(np.concatenate(pairs)), max(1, len(self.table)))
        return rows, items

    @cached_property
    def _index(self) -> tuple[Hashes, Ints, Ints]:
        """The runs in order, each one's item, and a bitmap that rejects most other runs without a search."""
        rows = Ragged.of(self.table["runs"])
        runs = to_numpy(whole(rows.values))
        order, marks = (
            np.argsort(runs, kind="stable"),
            np.zeros(1 << min(27, len(runs).bit_length() + 5), bool),
        )
        marks[_slots(runs, len(marks))] = True
        return runs[order], np.repeat(np.arange(len(rows), dtype=np.int32), rows.lengths)[order], marks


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
