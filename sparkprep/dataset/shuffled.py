"""The order of a shuffled dataset, which depends only on its samples and the seed.

Samples are sorted by a key, and a shard holds one range of keys. A key comes from the sample's hash and from
its number among its exact copies, or the copies would all be neighbours. So the work has two rounds. In the
first, `by_hash` brings copies together. In the second, `by_key` numbers them and sends each to its shard,
where `in_order` sorts them. A round's unit is a bucket, which fits in memory. Between the steps, rows carry one
more column: how many copies they stand for, and then their key.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.hashing import GOLDEN, Hashes, hash_rows, mix
from sparkprep.columnar.ragged import Bools, Ints, from_numpy, is_list, is_string, offsets_of, to_numpy, whole
from sparkprep.columnar.random import SHUFFLING, streams

BUCKET_BYTES = 48 << 20  # A task needs several times this much memory to sort one.
_SORT_BYTES = 32  # What a row costs beyond its values: hashes and indexes.
_SLICE_BYTES, _CHUNK_BYTES = 2 << 20, 24 << 20  # A chunk of rows is cut into a slice for each bucket.

Slices = list[tuple[int, pa.RecordBatch]]  # A chunk of rows, by bucket.


def content_bits(array: pa.Array) -> int:
    """The size of the values alone. Unlike `nbytes`, its sum is the same however the rows are cut.

    >>> content_bits(pa.array([[1, 2], None], pa.list_(pa.int32()))) // 8
    16
    """
    type_ = array.type
    if pa.types.is_dictionary(type_):
        return content_bits(array.dictionary_decode())
    if pa.types.is_map(type_):
        return content_bits(array.cast(pa.list_(array.values.type)))
    if pa.types.is_struct(type_):
        return sum(map(content_bits, array.flatten()))
    if is_list(type_):
        return 32 * len(array) + content_bits(array.flatten())
    if is_string(type_) or pa.types.is_binary(type_) or pa.types.is_large_binary(type_):
        return 32 * len(array) + 8 * int(pc.sum(pc.binary_length(array), min_count=0).as_py())
    return 0 if pa.types.is_null(type_) else len(array) * int(type_.bit_width)


@dataclass(frozen=True)
class ShuffledSplit:
    """`size` is the bytes of all the `rows`, by `content_bits`."""

    rows: int
    size: int
    seed: int
    bucket_bytes: int

    @property
    def buckets(self) -> int:
        return -(-(self.size + _SORT_BYTES * self.rows) // self.bucket_bytes)

    @property
    def chunk_rows(self) -> int:
        size = min(_CHUNK_BYTES, _SLICE_BYTES * self.buckets)
        return max(1, size * self.rows // (self.size + _SORT_BYTES * self.rows))

    def rows_in(self, size: int) -> int:
        return max(1, size * self.rows // max(1, self.size))

    def by_hash(self, samples: pa.RecordBatch) -> Slices:
        """Copies travel as one row, so a sample that is very common overfills no bucket."""
        firsts, hashes, copies = _distinct(samples, np.ones(len(samples), np.int64))
        return self._sliced(samples, firsts, hashes, copies)

    def by_key(self, bucket: pa.RecordBatch) -> Iterator[Slices]:
        samples, copies = _parted(bucket)
        firsts, hashes, copies = _distinct(samples, copies)
        starts, bounds = streams(hashes, self.seed, SHUFFLING), offsets_of(copies)
        for first in range(0, int(bounds[-1]), self.chunk_rows):
            places = np.arange(first, min(first + self.chunk_rows, int(bounds[-1])))
            own = np.searchsorted(bounds, places, "right") - 1
            keys = mix(starts[own] + (places - bounds[own]).astype(np.uint64) * GOLDEN)
            order = np.argsort(keys)
            keys = keys[order]
            yield self._sliced(samples, firsts[own[order]], keys, keys.view(np.int64))

    def in_order(self, bucket: pa.RecordBatch) -> pa.RecordBatch:
        samples, keys = _parted(bucket)
        order, _ = _sorted(keys.view(np.uint64), hash_rows(samples.columns, salt=1))
        return samples.take(from_numpy(order))

    def _sliced(self, samples: pa.RecordBatch, rows: Ints, rising: Hashes, extra: Ints) -> Slices:
        half = np.uint64(32)
        buckets = ((rising >> half) * np.uint64(self.buckets) >> half).view(np.int64)
        columns = [*samples.take(from_numpy(rows)).columns, from_numpy(extra)]
        batch = pa.RecordBatch.from_arrays(columns, schema=travelling(samples.schema))
        starts = np.flatnonzero(np.diff(buckets, prepend=-1)).tolist()
        bounds = zip(starts, [*starts[1:], len(batch)], strict=True)
        return [(int(buckets[start]), batch.slice(start, stop - start)) for start, stop in bounds]


def travelling(schema: pa.Schema) -> pa.Schema:
    """The schema of slices and buckets. The last column is found by its place, so its name may repeat."""
    return schema.append(pa.field("_extra", pa.int64()))


def one_batch(table: pa.Table) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([*map(whole, table.columns)], schema=table.schema)


def _parted(bucket: pa.RecordBatch) -> tuple[pa.RecordBatch, Ints]:
    return bucket.select(range(bucket.num_columns - 1)), to_numpy(bucket.columns[-1])


def _distinct(samples: pa.RecordBatch, copies: Ints) -> tuple[Ints, Hashes, Ints]:
    """By rising hash: a row of each distinct sample, that hash, and the sum of its copies."""
    hashes = hash_rows(samples.columns)
    order, is_new = _sorted(hashes, hash_rows(samples.columns, salt=1))
    firsts = order[is_new]
    return firsts, hashes[firsts], np.add.reduceat(copies[order], np.flatnonzero(is_new))


def _sorted(high: Hashes, low: Hashes) -> tuple[Ints, Bools]:
    """The order of these 128-bit numbers, and which in that order differ from the one before."""
    order = np.argsort(high)
    same = np.diff(high[order]) == 0
    if np.diff(low[order])[same].any():  # It takes billions of rows, and sorting by both is much slower.
        order = np.lexsort((low, high))
    return order, np.append(True, ~same | (np.diff(low[order]) != 0))
