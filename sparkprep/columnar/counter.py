"""Count tokens in bounded memory.

>>> counter = Counter()
>>> counter.add(pa.array(["b", "a", "b"]))
>>> sorted(counter.drain().to_pylist(), key=str)
[{'token': 'a', 'count': 1}, {'token': 'b', 'count': 2}]
"""

from __future__ import annotations

import collections

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar import compiled
from sparkprep.columnar.lookup import WordTable
from sparkprep.columnar.ragged import Ints, Ragged, as_arrow, from_numpy, is_string, to_numpy
from sparkprep.columnar.spans import LongWords, Words

_WAITING_BYTES = 16 << 20
_TABLE_WORDS = 5 << 18  # With compiled loops, all words are counted in one table, of up to this many.


def count_in_rows(rows: Ragged, size: int) -> tuple[Ints, Ints, Ints]:
    """Each row's different ids in rising order, how often each comes, and the rows' offsets. Ids are below `size`.

    >>> [each.tolist() for each in count_in_rows(Ragged.of(pa.array([[3, 1, 3], [], [3]])), 4)]
    [[1, 3, 3], [1, 2, 1], [0, 2, 2, 3]]
    """
    bits = (size - 1).bit_length()
    dtype = np.uint32 if (len(rows) + 1) << bits <= 2**32 else np.uint64  # Narrow keys sort twice as fast.
    firsts = (np.arange(len(rows) + 1) << bits).astype(dtype)
    keys = np.repeat(firsts[:-1], rows.lengths)
    keys |= to_numpy(rows.values).astype(dtype)
    keys.sort()
    new = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=new[1:-1])
    edges = np.flatnonzero(new)
    keys = keys[edges[:-1]]
    return keys & dtype((1 << bits) - 1), np.diff(edges), np.searchsorted(keys, firsts)


class Counter:
    """Words go into a table if the compiled loops are in use. Other tokens wait for Arrow to count them."""

    def __init__(self) -> None:
        self._waiting: list[pa.Array] = []
        self._waiting_bytes = 0
        self._table: WordTable | None = None
        self._sums: collections.Counter[int] = collections.Counter()

    @property
    def full(self) -> bool:
        """Whether it is time to `drain`."""
        table = self._table
        return self._waiting_bytes >= _WAITING_BYTES or bool(
            table and (table.size >= _TABLE_WORDS or table.text_bytes >= 2 * _WAITING_BYTES)
        )

    def add(self, values: pa.Array | Words) -> None:
        if isinstance(values, LongWords):
            for part in values.parts():
                self.add(part)
        elif len(values) and is_string(values.type) and (loops := compiled.loops()):
            self._table = self._table or WordTable(loops)
            self._table.add(Words.of(values))
        else:
            self._waiting.append(as_arrow(values))
            self._waiting_bytes += self._waiting[-1].nbytes

    def add_counts(self, keys: Ints, counts: Ints) -> None:
        """In place of `add`, for the few integers that sum up a batch."""
        for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
            self._sums[key] += count

    def drain(self) -> pa.RecordBatch:
        """The counts since the last call, as the columns `token` and `count`. Needs one `add` before it."""
        if sums := self._sums:
            self._sums = collections.Counter()
            return pa.RecordBatch.from_pydict({"token": list(sums), "count": list(sums.values())})
        counted = pc.value_counts(pa.chunked_array(self._waiting or [pa.array([], pa.string())]))
        tokens, counts = counted.field("values"), to_numpy(counted.field("counts"))
        self._waiting, self._waiting_bytes = [tokens.slice(0, 0)], 0
        if self._table:
            self._table.add(Words.of(tokens), counts)  # What was counted before the compiled loops took over.
            (tokens, counts), self._table = self._table.items(), None
        return pa.RecordBatch.from_arrays([tokens, from_numpy(counts)], ["token", "count"])
