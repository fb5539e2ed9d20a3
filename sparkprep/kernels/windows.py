"""Choose the parts of rows that fit a length, and lay them out between special tokens and padding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.columnar import compiled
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
from sparkprep.errors import RowError, RowTooLarge

MAX_LENGTH = 1 << 24
MAX_OVERLAP = 1 << 27  # A limit is needed because all the windows of a row are in memory at once.
_BLOCK = 1 << 22  # More tokens than this come from one huge row, and are laid out a block at a time.


@dataclass(frozen=True)
class Windows:
    """Output row `i` holds `size[i]` tokens of input row `parent[i]`, from `start[i]` on.

    >>> windows = Windows.of(np.array([5, 1]), room=3, too_long="window", stride=1)
    >>> windows.lay(Ragged.of(pa.array([[1, 2, 3, 4, 5], [6]])), suffix=[9], length=4).to_arrow().to_pylist()
    [[1, 2, 3, 9], [3, 4, 5, 9], [6, 9, 0, 0]]
    """

    parent: Ints
    start: Ints
    size: Ints
    overlap: Ints  # How many of its tokens are also in the previous window.
    repeats: Ints | None  # The number of windows of each input row, or None if each has one.
    long: Bools  # The input rows that did not fit.

    @classmethod
    def of(cls, lengths: Ints, room: int, too_long: str, stride: int = 0) -> Windows:
        """`room` is the length less the special tokens; `stride` is the overlap of neighbouring windows."""
        long = lengths > room
        parent, repeats = np.arange(len(lengths)), None
        start = overlap = np.zeros(len(lengths), np.int64)
        if too_long == "keep-tail":
            start = np.maximum(lengths - room, 0)
        elif too_long == "error" and long.any():
            raise RowError(
                f"{lengths[long][0]:,} tokens do not fit in {room:,}. Raise the length, or change tooLong "
                "(--too-long). If --pipeline fixes both, leave the row out with --where.",
                int(long.argmax()),
            )
        elif too_long in ("drop", "window") and long.any():
            repeats = 1 - long if too_long == "drop" else window_counts(lengths, room, stride)
            if int(repeats.max()) * stride > MAX_OVERLAP:
                raise RowTooLarge(
                    f"{repeats.max():,} windows that overlap by {stride:,} repeat more than {MAX_OVERLAP:,} "
                    "tokens of one row. Lower the stride, or split the row.",
                    int(repeats.argmax()),
                )
            parent = np.repeat(parent, repeats)
            start = ranges(0, repeats) * (room - stride)
            overlap = stride * (start > 0)
        return cls(parent, start, np.minimum(lengths[parent] - start, room), overlap, repeats, long)

    def valid(self, rows: Ragged) -> Bools | None:
        return None if rows.valid is None else rows.valid[self.parent]

    def lay(
        self,
        rows: Ragged,
        prefix: Sequence[int] = (),
        suffix: Sequence[int] = (),
        length: int | None = None,
        pad: int = 0,
        pad_left: bool = False,
        hide_overlap: bool = False,
    ) -> Ragged:
        """Each window of `rows` between `prefix` and `suffix`, padded if there is a `length`."""
        valid = self.valid(rows)
        real = slice(None) if valid is None else valid
        first, size = (rows.offsets[self.parent] + self.start)[real], self.size[real]
        filled = size + (len(prefix) + len(suffix))
        widths = filled if length is None else np.full(len(size), length)
        offsets = offsets_of(widths)
        lead = widths - filled if pad_left else 0
        is_bare = not (prefix or suffix or hide_overlap)
        if length is not None and (loops := compiled.loops()):
            leads = np.broadcast_to(lead + len(prefix), len(size)).astype(np.int64)
            values = loops.pad(to_numpy(rows.values), first, size, leads, length, pad)
        elif length is not None:
            values = _padded(to_numpy(rows.values), first - len(prefix) - lead, filled, length, pad, pad_left)
        elif is_bare and (offsets[-1] <= _BLOCK or is_string(rows.values.type)):
            values = rows.values.take(from_numpy(ranges(first, size)))
        else:
            source = to_numpy(rows.values)
            values = np.empty(offsets[-1], source.dtype)
            _copy(source, first, values, offsets[:-1] + len(prefix), size)
        begin = offsets[:-1] + lead + len(prefix)
        for place, id_ in enumerate(prefix, -len(prefix)):
            values[begin + place] = id_
        for place, id_ in enumerate(suffix):
            values[begin + size + place] = id_
        if hide_overlap:
            values[ranges(begin, self.overlap[real])] = pad
        if valid is not None:
            offsets = offsets[offsets_of(valid)]
        return Ragged(values if isinstance(values, pa.Array) else from_numpy(values), offsets, valid)


def window_counts(lengths: Ints, room: int, stride: int) -> Ints:
    """How many windows cover each row."""
    return np.maximum(-((stride - lengths) // (room - stride)), 1)


def _copy(source: NDArray[Any], starts: Ints, target: NDArray[Any], places: Ints, sizes: Ints) -> None:
    for first, last in cuts(offsets_of(sizes), _BLOCK):
        if last == first + 1:
            start, place, size = starts[first], places[first], sizes[first]
            target[place : place + size] = source[start : start + size]
        else:
            some = slice(first, last)
            target[ranges(places[some], sizes[some])] = source[ranges(starts[some], sizes[some])]


def _padded(
    values: NDArray[Any], first: Ints, filled: Ints, length: int, pad: int, left: bool
) -> NDArray[Any]:
    if len(first) > (step := max(1, _BLOCK // length)):
        made = np.empty((len(first), length), values.dtype)
        for at in range(0, len(first), step):
            low, high = max(0, int(first[at : at + step].min())), int(first[at : at + step].max()) + length
            block = _padded(
                values[low:high], first[at : at + step] - low, filled[at : at + step], length, pad, left
            )
            made[at : at + step] = block.reshape(-1, length)
        return made.reshape(-1)
    # Copying whole rows out of sliding views is several times as fast as placing each value.
    margin = np.zeros(length, values.dtype)
    matrix = _sliding(np.concatenate([margin, values, margin]), length)[first + length]
    edge = np.concatenate([margin, ~margin] if left else [~margin, margin])
    if pad:
        matrix ^= pad
    matrix &= _sliding(edge, length)[filled if left else length - filled]
    if pad:
        matrix ^= pad
    return matrix.reshape(-1)


def _sliding(values: NDArray[Any], length: int) -> NDArray[Any]:
    return np.ndarray((len(values) - length + 1, length), values.dtype, values, strides=values.strides * 2)


def id_list_type(type_: pa.DataType) -> pa.DataType:
    """The output type for a column of lists of ids: int64 is kept, and other integers become int32."""
    return pa.list_(pa.int64() if type_.value_type == pa.int64() else pa.int32())


def widened(rows: Ragged) -> Ragged:
    """The rows with their values as int32, int64 or string."""
    type_ = rows.values.type
    if type_ in (pa.int32(), pa.int64(), pa.string()):
        return rows
    return rows.with_values(rows.values.cast(pa.string() if is_string(type_) else pa.int32()))


def with_bos_eos(
    values: Ints, offsets: Ints, bos: int | None, eos: int | None, valid: Bools | None = None
) -> tuple[Ints, Ints]:
    """The values and offsets once `bos` is put before, and `eos` after, each row that is not null.

    >>> [each.tolist() for each in with_bos_eos(np.array([5, 6, 7]), np.array([0, 2, 3]), None, 0)]
    [[5, 6, 0, 7, 0], [0, 3, 5]]
    """
    rows = slice(None) if valid is None else valid
    for id_, edge in ((bos, slice(None, -1)), (eos, slice(1, None))):
        if id_ is not None:
            values = np.insert(values, offsets[edge][rows], id_)
            offsets = offsets + (np.arange(len(offsets)) if valid is None else offsets_of(valid))
    return values, offsets
