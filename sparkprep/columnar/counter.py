"""Count tokens in bounded memory.

>>> counter = Counter()
>>> counter.add(pa.array(["b", "a", "b"]))
>>> sorted(counter.drain().to_pylist(), key=str)
[{'token': 'a', 'count': 1}, {'token': 'b', 'count': 2}]
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar import compiled
from sparkprep.columnar.lookup import MISSING, Lookup
from sparkprep.columnar.ragged import Ints, Ragged, as_arrow, from_numpy, is_string, to_numpy
from sparkprep.columnar.spans import LongWords, Words
from sparkprep.columnar.word_table import WordTable

_COMMON = 1 << 17  # Words in the table.
_WAITING_BYTES = 16 << 20
_TABLE_WORDS = 5 << 18  # With compiled loops, all words are counted in one table, of up to this many.
_CHUNK = 1 << 19  # Tokens at a time, so that a huge row's first tokens make the table for the rest.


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
    """Common tokens are counted by id, in a table made of the first ones seen. The rest wait for Arrow."""

    def __init__(self) -> None:
        self._common: pa.Array | None = None
        self._counts = np.zeros(0, np.int64)
        self._waiting: list[pa.Array] = []
        self._waiting_bytes = 0
        self._learn_at = 1 << 20
        self._table: WordTable | None = None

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
            return
        if len(values) and is_string(values.type) and (loops := compiled.loops()):
            self._table = self._table or WordTable(loops)
            self._table.add(Words.of(values))
            values = pa.array([], pa.string())
            if self._waiting:
                return
        for start in range(0, max(1, len(values)), _CHUNK):
            self._add(values.slice(start, _CHUNK))

    def _add(self, values: pa.Array | Words) -> None:
        if self._common is not None:
            ids = self._lookup(values)
            self._counts += np.bincount(ids + 1, minlength=len(self._counts) + 1)[1:]
            values = values.take(from_numpy(np.flatnonzero(ids == MISSING)))
        self._waiting.append(as_arrow(values))
        self._waiting_bytes += self._waiting[-1].nbytes
        if len(self._counts) < _COMMON and self._waiting_bytes >= self._learn_at:
            self._learn()

    def drain(self) -> pa.RecordBatch:
        """The counts since the last call, as the columns `token` and `count`. Needs one `add` before it."""
        tokens, counts = self._count_waiting()
        if self._common is not None:
            seen = np.flatnonzero(self._counts)
            tokens = pa.concat_arrays([self._common.take(from_numpy(seen)), tokens])
            counts = np.concatenate([self._counts[seen], counts])
            self._counts[:] = 0
        if self._table:
            self._table.add(Words.of(tokens), counts)  # What was counted before the compiled loops took over.
            (tokens, counts), self._table = self._table.items(), None
        return pa.RecordBatch.from_arrays([tokens, from_numpy(counts)], ["token", "count"])

    def _learn(self) -> None:
        tokens, counts = self._count_waiting()
        if self._common is not None:
            tokens, counts = pa.concat_arrays([self._common, tokens]), np.concatenate([self._counts, counts])
        order = np.argsort(-counts)
        self._common, self._counts = tokens.take(from_numpy(order)), counts[order]
        self._lookup = Lookup(self._common, np.arange(len(order)))
        self._learn_at = min(2 * self._learn_at, _WAITING_BYTES // 2)

    def _count_waiting(self) -> tuple[pa.Array, np.ndarray]:
        counted = pc.value_counts(pa.chunked_array(self._waiting))
        self._waiting, self._waiting_bytes = [counted.field("values").slice(0, 0)], 0
        return counted.field("values"), to_numpy(counted.field("counts"))
