"""The executors' operations, and the grouping that is built on them, against plain loops."""

import random
from collections import Counter
from functools import partial

import pyarrow as pa
import pytest

from sparkprep.corpus import grouping
from sparkprep.corpus.grouping import PAIRS, connected, grouped, integers, looked_up
from sparkprep.executors.local import LocalExecutor
from sparkprep.executors.spark import SparkExecutor, slots


def drawn(count, seed=0):
    draw = random.Random(seed)
    return pa.table(
        {
            "key": [draw.randrange(-20, 20) for _ in range(count)],
            "word": [draw.choice([None, "", "a", "B", "é", "\U0001f600", "\uffff"]) for _ in range(count)],
            "number": list(range(count)),
        }
    )


def in_order(row):
    return row["key"], row["word"] is not None, (row["word"] or "").encode(), row["number"]


def with_partition(number, batches):
    for batch in batches:
        yield pa.record_batch([*batch.columns, pa.repeat(number, len(batch))], [*batch.schema.names, "part"])


@pytest.mark.parametrize("in_runs", [False, True])
def test_an_exchange_brings_equal_keys_together_in_order(rows, monkeypatch, in_runs):
    if in_runs:
        for name, value in {
            "BUFFER_BYTES": 300,
            "SORT_BYTES": 200,
            "MERGED_RUNS": 3,
            "BATCH_BYTES": 100,
        }.items():
            monkeypatch.setattr(f"sparkprep.executors.local.{name}", value)
    table = drawn(500)
    exchanged = rows(table).exchange(partial(integers, "key"), 4, ["key", "word", "number"])
    found = exchanged.map_tasks(with_partition, table.schema.append(pa.field("part", pa.int64()))).collect()
    expected = [row | {"part": row["key"] % 4} for row in sorted(table.to_pylist(), key=in_order)]
    assert found.to_pylist() == sorted(expected, key=lambda row: row["part"])


def test_held_rows_are_made_once(rows, tmp_path):
    def noted(batches):
        for batch in batches:
            with open(tmp_path / "log", "a") as log:
                log.write("." * len(batch))
            yield batch

    held = rows(drawn(50)).map(noted).hold()
    assert held.collect() == held.collect() and len(held.head(5)) == 5
    assert len((tmp_path / "log").read_text()) == 50


def test_an_exchange_has_as_many_partitions_as_its_size_needs(executor):
    assert [executor.partitions(size) for size in (0, 1 << 20, 640 << 20, 64 << 30)] == [
        1,
        1,
        max(10, executor.cores),
        1024,
    ]


def test_grouping_adds_up_each_key(rows):
    table, expected = drawn(300), Counter()
    for row in table.to_pylist():
        expected[row["key"], row["word"]] += row["number"]
    found = grouped(rows(table), ["key", "word"], {"number": "sum"}, count=3).collect().to_pylist()
    assert len(found) == len(expected) and {(r["key"], r["word"]): r["number"] for r in found} == expected


@pytest.mark.parametrize("keep_all", [False, True])
@pytest.mark.parametrize("driver_bytes", [0, 1 << 20])
def test_a_lookup_finds_each_row_its_value(rows, monkeypatch, keep_all, driver_bytes):
    monkeypatch.setattr(grouping, "DRIVER_BYTES", driver_bytes)
    table, values = drawn(200), {key: key * 10 for key in range(-30, 30, 3)}
    pairs = rows(pa.table([list(values), list(values.values())], schema=PAIRS))
    found = looked_up(rows(table), partial(integers, "key"), pairs, "value", keep_all).collect()
    expected = [row | {"value": values.get(row["key"])} for row in table.to_pylist()]
    assert found.sort_by("number").to_pylist() == [
        row for row in expected if keep_all or row["key"] in values
    ]


@pytest.mark.parametrize("driver_bytes", [400, 1 << 20])
def test_connected_nodes_share_a_group(rows, monkeypatch, driver_bytes):
    monkeypatch.setattr(grouping, "DRIVER_BYTES", driver_bytes)
    draw = random.Random(1)
    edges = [(node, node + 1) for node in range(20)] + [
        tuple(draw.sample(range(50, 120), 2)) for _ in range(35)
    ]
    expected = []
    for edge in map(set, edges):
        touched = [group for group in expected if group & edge]
        expected = [group for group in expected if group not in touched] + [edge.union(*touched)]
    found = {}
    for row in connected(rows(pa.table([*zip(*edges, strict=True)], schema=PAIRS))).collect().to_pylist():
        found.setdefault(row["value"], []).append(row["id"])
    assert sorted(map(sorted, found.values())) == sorted(map(sorted, expected))


@pytest.mark.slow
def test_a_lazy_transform_finds_its_groups_again_when_an_executor_has_lost_its_blocks(spark, monkeypatch):
    monkeypatch.setattr(grouping, "DRIVER_BYTES", 200)
    chain = pa.record_batch([[*range(20)], [*range(1, 21)]], schema=PAIRS)
    try:
        groups = connected(SparkExecutor(spark).each([[chain]], iter, PAIRS, chain.nbytes))
        for rdd in spark.sparkContext._jsc.getPersistentRDDs().values():
            rdd.unpersist(True)
        found = groups.collect()
        assert (found.num_rows, len(found["value"].unique())) == (21, 1)
    finally:
        spark.catalog.clearCache()


@pytest.mark.parametrize("count", [1, 7, 1000])
def test_spark_sends_each_slot_to_its_own_partition(spark, count):
    frame = spark.createDataFrame([(slots(count).tolist(),)], "slots array<int>")
    assert frame.selectExpr(f"transform(slots, s -> pmod(hash(s), {count}))").first()[0] == list(range(count))


def test_a_huge_exchange_that_sorts_has_few_partitions():
    with LocalExecutor(cores=10) as executor:
        rows = executor.each([[pa.record_batch([[2, 1]], ["k"])]], iter, pa.schema({"k": pa.int64()}), 1e10)
        key = partial(integers, "k")
        assert (rows.exchange(key, order=["k"]).tasks, rows.exchange(key).tasks) == (80, 150)
