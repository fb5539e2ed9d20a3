import datetime
import decimal
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep.columnar.hashing import GOLDEN, hash_rows, mix
from sparkprep.columnar.random import SHUFFLING, streams
from sparkprep.dataset import shuffled
from sparkprep.dataset.shuffled import ShuffledSplit, content_bits, one_batch

SCHEMA = pa.schema({"ids": pa.list_(pa.int32()), "_extra": pa.string()})
ROWS = st.fixed_dictionaries(
    {"ids": st.none() | st.lists(st.integers(0, 2), max_size=2), "_extra": st.sampled_from([None, "", "é"])}
)


def gathered(chunks):
    buckets = defaultdict(list)
    for bucket, rows in (each for chunk in chunks for each in chunk):
        buckets[bucket].append(rows)
    return [one_batch(pa.Table.from_batches(buckets[bucket])) for bucket in sorted(buckets)]


def shards(batch, cuts=(), seed=0, bucket_bytes=500):
    split = ShuffledSplit(len(batch), sum(map(content_bits, batch.columns)) // 8, seed, bucket_bytes)
    bounds = sorted({0, *cuts, len(batch)})
    hashed = gathered(split.by_hash(batch.slice(start, stop - start)) for start, stop in pairwise(bounds))
    keyed = gathered(chunk for bucket in hashed for chunk in split.by_key(bucket))
    return [split.in_order(bucket).to_pylist() for bucket in keyed]


def plain_order(rows, seed):
    copies, keys = Counter(), []
    for row in rows:
        hashed = hash_rows(pa.RecordBatch.from_pylist([row], SCHEMA).columns)
        key = int(streams(hashed, seed, SHUFFLING)[0]) + copies[int(hashed[0])] * int(GOLDEN)
        keys.append(int(mix(np.array([key % 2**64], np.uint64))[0]))
        copies[int(hashed[0])] += 1
    return [rows[place] for place in sorted(range(len(rows)), key=keys.__getitem__)]


@given(st.lists(ROWS, min_size=1, max_size=60), st.integers(-1, 3), st.data())
def test_shards_depend_only_on_the_rows_and_the_seed(monkeypatch, rows, seed, data):
    monkeypatch.setattr(shuffled, "_SLICE_BYTES", 100)
    expected = shards(pa.RecordBatch.from_pylist(rows, SCHEMA), seed=seed)
    assert [row for shard in expected for row in shard] == plain_order(rows, seed)
    moved, cuts = data.draw(st.permutations(rows)), data.draw(st.lists(st.integers(0, len(rows))))
    assert shards(pa.RecordBatch.from_pylist(moved, SCHEMA), cuts, seed) == expected


def test_the_order_never_changes():
    [shard] = shards(pa.record_batch([pa.array([0, 0, 0, 1, 2, 3, 4, 5])], ["n"]), seed=7)
    assert [row["n"] for row in shard] == [1, 0, 5, 0, 2, 0, 3, 4]


def test_copies_are_spread_evenly_over_even_shards():
    found = shards(pa.record_batch([pa.array([0] * 5000 + [1] * 5000)], ["n"]), bucket_bytes=40_000)
    assert len(found) == 10
    assert all(880 < len(shard) < 1120 for shard in found)
    changes = np.diff([row["n"] for shard in found for row in shard]) != 0
    assert 0.48 < changes.mean() < 0.52


def test_different_rows_with_one_hash_stay_apart(monkeypatch):
    def colliding(columns, salt=0):
        return hash_rows(columns, salt) if salt else hash_rows(columns) % np.uint64(2)

    monkeypatch.setattr(shuffled, "hash_rows", colliding)
    numbers = [*range(20)] * 3
    found = shards(pa.record_batch([pa.array(numbers)], ["n"]), [7, 30])
    assert sorted(row["n"] for shard in found for row in shard) == sorted(numbers)
    assert shards(pa.record_batch([pa.array(numbers[::-1])], ["n"])) == found


@pytest.mark.parametrize(
    "array",
    [
        pa.array([True, None, False]),
        pa.array([b"ab", None, b""]),
        pa.array([{"a": ["x", None]}, None, {"a": None}]),
        pa.array([[("k", 1)], None, [("l", 2), ("m", 3)]], pa.map_(pa.string(), pa.int32())),
        pa.array([decimal.Decimal("1.5"), None, None]),
        pa.array([datetime.datetime(2020, 1, 1), None, None]),
        pa.nulls(3),
    ],
    ids=lambda array: str(array.type),
)
def test_sizes_add_up_however_the_rows_are_cut(array):
    assert content_bits(array) == sum(content_bits(array.slice(row, 1)) for row in range(3))
    assert content_bits(array) == content_bits(array.take([2, 0, 1]))
