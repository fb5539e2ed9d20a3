"""Follow tokens from column to column at the cost of a few numbers a row, not a token."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkprep.columnar.ragged import Bools, Ints, Ragged, offsets_of, to_numpy
from sparkprep.kernels.batch import Flow

_BLOCK = 1 << 22  # Ids searched at a time: a huge row may be all unknown words.


@dataclass(frozen=True)
class Stream:
    """In each row of `size` positions, those from `start` to `stop` hold the input's tokens.

    The rest were added: padding, special tokens, overlap. A token that is `ahead` of its row is kept in
    a neighbouring column, as a language model's first input is; it stays as long as the row's start does.
    """

    start: Ints
    stop: Ints
    size: Ints
    unknown: Ints
    counted: bool = True  # False once the tokens have moved on, so that a second reader is not counted again.
    ahead: Ints | int = 0
    unknown_ahead: Ints | int = 0  # Not among `unknown`.

    @classmethod
    def whole(cls, lengths: Ints, counted: bool = True) -> Stream:
        return cls(np.zeros_like(lengths), lengths, lengths, np.zeros_like(lengths), counted)

    @property
    def real(self) -> Ints:
        return self.stop - self.start + self.ahead

    @property
    def weight(self) -> Ints:
        return self.size + self.ahead

    def take(self, rows: Ints | slice) -> Stream:
        return Stream(**{name: _rows(value, rows) for name, value in vars(self).items()})

    def copied(self, parents: Ints) -> Stream:
        """Carried into several rows each. The copies after the first count as added."""
        taken, first = self.take(parents), np.diff(parents, prepend=-1) > 0
        emptied = replace(
            taken, start=taken.start * first, stop=taken.stop * first, unknown=taken.unknown * first
        )
        return emptied._ahead_where(first)

    def bounds(self) -> tuple[Ints, Ints]:
        """`start` and `stop` as indexes into the column's flat values."""
        offsets = offsets_of(self.size)[:-1]
        return offsets + self.start, offsets + self.stop

    def without(self, removed: Ints) -> Stream:
        """After the flat values at these rising indexes are gone."""
        edges = np.searchsorted(removed, offsets_of(self.size))
        if not self.start.any() and np.array_equal(self.stop, self.size):
            size = self.size - np.diff(edges)
            return replace(self, stop=size, size=size)
        before, within = (np.searchsorted(removed, bound) - edges[:-1] for bound in self.bounds())
        return replace(
            self, start=self.start - before, stop=self.stop - within, size=self.size - np.diff(edges)
        )

    def sliced(self, flow: Flow, size: Ints) -> tuple[Stream, Ints]:
        """Each row's part, in the source's positions, and the number of positions that the part holds."""
        stop = np.minimum(self.size, size) if flow.stop is None else flow.stop
        first = np.clip(self.start, flow.start, stop)
        part = replace(self, start=first, stop=np.clip(self.stop, first, stop))
        part = part._ahead_where(np.equal(flow.start, 0))
        return part, stop - flow.start + part.ahead

    def shifted(self, by: Ints, size: Ints) -> Stream:
        """In rows of a new `size`, with the tokens `by` places further on. Those before place 0 go ahead."""
        start, stop = np.maximum(self.start + by, 0), np.maximum(self.stop + by, 0)
        gone = (self.stop - self.start) - (stop - start)
        return replace(
            self, start=start, stop=stop, size=size, ahead=self.ahead + gone if gone.any() else self.ahead
        )

    def _ahead_where(self, kept: Bools) -> Stream:
        if not np.any(self.ahead):
            return self
        return replace(self, ahead=self.ahead * kept, unknown_ahead=self.unknown_ahead * kept)


Streams = dict[str, Stream]


def _rows(value: Any, rows: Ints | slice) -> Any:
    return value[rows] if isinstance(value, np.ndarray) else value


def take_streams(streams: Streams, rows: Ints | slice) -> Streams:
    return {name: stream.take(rows) for name, stream in streams.items()}


def count_id(rows: Ragged, id_: int, stream: Stream, parents: Ints | None = None) -> Ints:
    """How often `id_` is among each row's own tokens."""
    values, counts = to_numpy(rows.values), np.zeros_like(stream.start)
    for at in range(0, len(values), _BLOCK):
        if len(hits := np.flatnonzero(values[at : at + _BLOCK] == id_)):
            offsets = (rows.offsets[:-1] if parents is None else rows.offsets[parents]) - at
            counts = (
                counts
                + np.searchsorted(hits, offsets + stream.stop)
                - np.searchsorted(hits, offsets + stream.start)
            )
    return counts
