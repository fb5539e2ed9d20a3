"""The rows at given positions of a mix.

Each source is an endless run of passes, every one in a new order. An epoch of the mix takes the next stretch
of each run, so no row comes twice before all the rows of its source have come once.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sparkprep.collate.arrays import Stored
from sparkprep.columnar.ragged import Ints
from sparkprep.dataset.shards import nullable
from sparkprep.kernels.column import Column
from sparkprep.loader.mixing.shares import interleave, taken
from sparkprep.loader.order import BUFFER_BYTES, Order
from sparkprep.loader.schedule import Spans
from sparkprep.loader.windows import Cursor, Source, arrange, concatenate, read_passes, within

WINDOW_BYTES = 2 << 20  # The sources have shuffled already, so a window only spreads the cost of a call.


@dataclass(frozen=True)
class MixedSource(Source):
    """`shards` are those of all the `parts`. Each part gives its count of samples an epoch, at least one."""

    parts: list[Source]
    counts: list[int]

    @property
    def rows(self) -> int:
        return sum(self.counts)

    @property
    def identity(self) -> list[tuple[int, str]]:
        pairs = zip(self.parts, self.counts, strict=True)
        return [mark for part, count in pairs for mark in (*part.identity, (count, "mixed"))]

    @property
    def stored_bytes(self) -> int:
        pairs = zip(self.parts, self.counts, strict=True)
        return sum(part.stored_bytes * count // part.rows for part, count in pairs)

    def stream(self, rows: int) -> Iterator[pa.Table]:
        """The first epoch, in the order that `batches` has by default."""
        plain = {name: Column(column.type) for name, column in self.columns.items()}  # These stay in Arrow.
        order = Order(True, 0, 0, BUFFER_BYTES, 0)
        for stored, indexes in self._read(plain, order, [(0, self.rows)]):
            table = pa.table(stored, nullable(self.schema)).take(indexes)
            yield from (table.slice(start, rows) for start in range(0, len(table), rows))

    def read(self, order: Order, spans: Spans) -> Iterator[tuple[Stored, Ints]]:
        return self._read(self.columns, order, spans)

    def _read(self, columns: dict[str, Column], order: Order, spans: Spans) -> Iterator[tuple[Stored, Ints]]:
        size = order.pool_rows or max(1, WINDOW_BYTES * self.rows // max(1, self.stored_bytes))
        runs = _whole_windows(spans, size, self.rows)
        bounds = [(taken(self.counts, start), taken(self.counts, stop)) for start, stop in runs]
        cursors = []
        for number, (part, count) in enumerate(zip(self.parts, self.counts, strict=True)):
            first = order.epoch * count if order.shuffle else 0
            own = replace(order, seed=order.seed * len(self.parts) + number, pool_rows=0)
            wanted = [(first + low[number], first + high[number]) for low, high in bounds]
            cursors.append(Cursor(read_passes(replace(part, columns=columns), own, wanted)))
        for low, high in runs:
            for start in range(low, high, size):
                stop = min(start + size, high)
                needed = np.subtract(taken(self.counts, stop), taken(self.counts, start)).tolist()
                stored = concatenate([c.take(rows) for c, rows in zip(cursors, needed, strict=True) if rows])
                indexes = interleave(self.counts, start, stop)
                yield stored, arrange(stored, indexes, within(spans, start, stop), order, columns)


def _whole_windows(spans: Spans, size: int, rows: int) -> Spans:
    """`spans` rounded out to windows, and joined where they then meet.

    >>> _whole_windows([(3, 12), (15, 22), (41, 43)], 10, 45)
    [(0, 30), (40, 45)]
    """
    runs: Spans = []
    for start, stop in spans:
        start, stop = start - start % size, min(rows, stop + -stop % size)
        runs.append((runs.pop()[0] if runs and runs[-1][1] >= start else start, stop))
    return runs
