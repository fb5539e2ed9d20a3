"""Rows of different lengths as flat values plus offsets. Slices, chunks and nulls are handled here, once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkprep.errors import RowError

Ints = NDArray[Any]
Bools = NDArray[np.bool_]


def whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One contiguous array, without a copy when there is one chunk."""
    if isinstance(array, pa.ChunkedArray):
        return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array


def is_list(type_: pa.DataType) -> bool:
    return pa.types.is_list(type_) or pa.types.is_large_list(type_) or pa.types.is_fixed_size_list(type_)


def is_string(type_: pa.DataType) -> bool:
    return bool(pa.types.is_string(type_) or pa.types.is_large_string(type_))


def small(type_: pa.DataType) -> pa.DataType:
    """The same type with 32-bit offsets at every depth.

    >>> str(small(pa.list_(pa.large_string())))
    'list<item: string>'
    """
    if pa.types.is_struct(type_):
        return pa.struct([field.with_type(small(field.type)) for field in type_])
    if pa.types.is_list(type_) or pa.types.is_large_list(type_):
        return pa.list_(type_.value_field.with_type(small(type_.value_type)))
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(type_, type_)


def to_numpy(array: pa.Array) -> NDArray[Any]:
    return array.to_numpy(zero_copy_only=False)


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """A numeric array as Arrow, sharing its memory. Unlike `pa.array`, this never imports pandas."""
    values = np.ascontiguousarray(values).reshape(-1)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def as_arrow(values: Any) -> pa.Array:
    """An Arrow array as it is, or one made of `Ragged` rows or `Words`."""
    return values if isinstance(values, pa.Array) else values.to_arrow()


def with_nulls(values: NDArray[Any], valid: Bools | None) -> pa.Array:
    array = from_numpy(values)
    return pa.Array.from_buffers(array.type, len(array), [bitmap(valid), array.buffers()[1]])


def validity(array: pa.Array) -> Bools | None:
    """Which rows are not null, or None when all are."""
    return to_numpy(array.is_valid()) if array.null_count else None


def bitmap(valid: Bools | None) -> pa.Buffer | None:
    return None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))


def offsets_of(lengths: Ints) -> Ints:
    """
    >>> offsets_of(np.array([2, 0, 1]))
    array([0, 2, 2, 3])
    """
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Ints | int, lengths: Ints) -> Ints:
    """The indexes of several ranges, end to end.

    >>> ranges(np.array([10, 20]), np.array([2, 3]))
    array([10, 11, 20, 21, 22])
    """
    offsets = offsets_of(lengths)
    indexes = np.repeat(starts - offsets[:-1], lengths)
    indexes += np.arange(offsets[-1])
    return indexes


def sums(values: Ints | Bools, bounds: Ints) -> Ints:
    """The sum of each run. The runs cover all the values.

    >>> sums(np.array([1, 2, 3]), np.array([0, 2, 2, 3])).tolist()
    [3, 0, 3]
    """
    totals, filled = np.zeros(len(bounds) - 1, np.int64), bounds[1:] > bounds[:-1]
    totals[filled] = np.add.reduceat(values, bounds[:-1][filled], dtype=np.int64)
    return totals


def run_of(bounds: Ints) -> Ints:
    """The run that each value is in."""
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def windows(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[list[pa.RecordBatch]]:
    """Runs of batches that take about `size` bytes."""
    held, held_bytes = [], 0
    for batch in filter(len, batches):
        held.append(batch)
        held_bytes += batch.nbytes
        if held_bytes >= size:
            yield held
            held, held_bytes = [], 0
    if held:
        yield held


def cuts(offsets: Ints, budget: int) -> Iterator[tuple[int, int]]:
    """Runs of rows that weigh at most `budget`, given cumulative weights. A heavier row stands alone.

    No rows give one empty run, so that a kernel still produces its columns.

    >>> list(cuts(np.array([0, 2, 4, 9, 10]), 4))
    [(0, 2), (2, 3), (3, 4)]
    """
    start, rows = 0, len(offsets) - 1
    while True:
        fitting = int(np.searchsorted(offsets, int(offsets[start]) + budget, "right")) - 1
        stop = min(rows, max(start + 1, fitting))
        yield start, stop
        if stop == rows:
            return
        start = stop


def string_bytes(strings: pa.Array) -> tuple[NDArray[np.uint8], Ints]:
    """The bytes of a string or binary array and each row's offset in them. Null rows are empty."""
    if strings.null_count:
        strings = strings.fill_null("" if is_string(strings.type) else b"")
    if not len(strings):
        return np.zeros(0, np.uint8), np.zeros(1, np.int64)
    large = pa.types.is_large_string(strings.type) or pa.types.is_large_binary(strings.type)
    _, offset_buffer, data = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64 if large else np.int32, strings.offset + len(strings) + 1)
    offsets = offsets[strings.offset :].astype(np.int64)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def strings_from(data: NDArray[np.uint8], offsets: Ints, valid: Bools | None = None) -> pa.Array:
    """The inverse of `string_bytes`. The caller vouches that each row is valid UTF-8."""
    buffers = [bitmap(valid), pa.py_buffer(_narrow(offsets)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def holding(strings: pa.Array, pattern: str, ignore_case: bool = False) -> Bools:
    """Which strings hold a match of the regular expression. A null holds none."""
    return to_numpy(pc.match_substring_regex(strings, pattern, ignore_case=ignore_case).fill_null(False))


def _narrow(offsets: Ints) -> Ints:
    if offsets[-1] >= 2**31:
        raise RowError("a batch grew past Arrow's limit of 2 GiB. Split the longest rows.")
    return offsets.astype(np.int32, copy=False)


@dataclass(frozen=True)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`. Offsets start at 0, and a null row is empty.

    >>> rows = Ragged.of(pa.array([[9], [1, 2], None, [3]]).slice(1))
    >>> rows.values.to_pylist(), rows.offsets.tolist()
    ([1, 2, 3], [0, 2, 2, 3])
    >>> rows.filter(np.array([True, False, True])).to_arrow().to_pylist()
    [[1], None, [3]]
    """

    values: pa.Array  # Or `Words`, straight from a tokenizer.
    offsets: Ints
    valid: Bools | None = None

    @classmethod
    def of(cls, lists: pa.Array | pa.ChunkedArray) -> Ragged:
        lists = whole(lists)
        if lists.null_count or not len(lists) or pa.types.is_fixed_size_list(lists.type):
            lengths = to_numpy(lists.cast(pa.large_list(lists.type.value_type)).value_lengths().fill_null(0))
            return cls(lists.flatten(), offsets_of(lengths), validity(lists))
        offsets = to_numpy(lists.offsets).astype(np.int64)
        return cls(lists.values.slice(offsets[0], offsets[-1] - offsets[0]), offsets - offsets[0])

    @classmethod
    def from_matrix(cls, matrix: NDArray[Any], valid: Bools | None = None) -> Ragged:
        """Rows of one length. With `valid`, the matrix holds only the rows that are not null."""
        rows, width = matrix.shape
        offsets = np.arange(rows + 1) * width if valid is None else offsets_of(valid * width)
        return cls(from_numpy(matrix), offsets, valid)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    def row_of(self, index: int) -> int:
        """The row that holds `values[index]`."""
        return int(np.searchsorted(self.offsets, index, "right")) - 1

    def with_values(self, values: pa.Array | NDArray[Any]) -> Ragged:
        return Ragged(
            from_numpy(values) if isinstance(values, np.ndarray) else values, self.offsets, self.valid
        )

    def slice(self, start: int, stop: int) -> Ragged:
        offsets = self.offsets[start : stop + 1]
        values = self.values.slice(offsets[0], offsets[-1] - offsets[0])
        return Ragged(values, offsets - offsets[0], None if self.valid is None else self.valid[start:stop])

    def filter(self, keep: Bools) -> Ragged:
        """The same rows with only the values that `keep` marks."""
        kept = np.flatnonzero(keep)
        return Ragged(self.values.take(from_numpy(kept)), np.searchsorted(kept, self.offsets), self.valid)

    def to_arrow(self) -> pa.Array:
        values = as_arrow(self.values)
        buffers = [bitmap(self.valid), pa.py_buffer(_narrow(self.offsets))]
        return pa.Array.from_buffers(pa.list_(values.type), len(self), buffers, children=[values])
