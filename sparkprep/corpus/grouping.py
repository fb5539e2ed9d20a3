"""Grouping and joining over an executor's exchange. The built-in corpus stages are written with these."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.hashing import hash_rows, mix
from sparkprep.columnar.ragged import Bools, Ints, from_numpy, to_numpy, whole, windows, with_nulls
from sparkprep.executors.base import Batches, Key, Rows, union
from sparkprep.kernels.similarity.components import components

PAIRS = pa.schema({"id": pa.int64(), "value": pa.int64()})
DRIVER_BYTES = 32 << 20  # Of PAIRS, two million. The driver takes so many, and sends them to every task.
FILTER_BYTES = 128 << 20  # The largest filter of ids that every task is sent in their place.
_FOLD_BYTES = 32 << 20


def integers(name: str, batch: pa.RecordBatch | pa.Table) -> Ints:
    """A column, or with a dotted name the field of a struct. With the name filled in, it is a `Key`."""
    first, *fields = name.split(".")
    return to_numpy(reduce(pc.struct_field, fields, whole(batch[first])))


def hashed(names: Sequence[str], batch: pa.RecordBatch | pa.Table) -> Ints:
    """With the names filled in, a `Key` that is equal for rows that agree in these columns."""
    return hash_rows([batch[name] for name in names]).view(np.int64)


def led(
    batches: Batches, by: Sequence[str], names: Sequence[str]
) -> Iterator[tuple[pa.Table, pa.Table, Bools]]:
    """Walk through rows that are sorted by the integers `by`. The first of the rows that agree in those leads them.

    For each batch, it gives the rows, the columns `names` of each row's leader, and which rows are leaders.

    >>> batches = [pa.record_batch([[1, 2], ["a", "b"]], ["k", "v"]), pa.record_batch([[2], ["c"]], ["k", "v"])]
    >>> [(leaders["v"].to_pylist(), leads.tolist()) for _, leaders, leads in led(iter(batches), ["k"], ["v"])]
    [(['a', 'b'], [True, True]), (['b'], [False])]
    """
    last_leader: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        rows = pa.Table.from_batches([*last_leader, batch])
        leads = np.zeros(len(rows), bool)
        for name in by:
            leads |= run_starts(integers(name, rows))
        leaders = np.maximum.accumulate(np.where(leads, np.arange(len(rows)), 0))
        own = slice(len(last_leader), None)
        yield rows[own], rows.select(names).take(from_numpy(leaders[own])), leads[own]
        last_leader = rows.take(from_numpy(leaders[-1:])).to_batches()


def running(batches: Batches, by: Sequence[str], name: str) -> Iterator[tuple[pa.Table, Ints]]:
    """As `led`, but it gives the sum of the column `name` from each row's leader up to that row."""
    carried = 0
    for rows, _, leads in led(batches, by, by[:1]):
        weights = integers(name, rows)
        sums = carried + np.cumsum(weights)
        sums -= np.maximum.accumulate(np.where(leads, sums - weights, 0))
        carried = sums[-1]
        yield rows, sums


def first_rows(rows: Rows, order: Sequence[tuple[str, str]], count: int) -> pa.Table:
    """On the driver, the `count` rows that come first when sorted by `order`, as Arrow's `sort_by` takes it."""

    def first(batches: Batches) -> Batches:
        held: list[pa.RecordBatch] = []
        for batch in batches:
            held = pa.Table.from_batches([*held, batch]).sort_by(order)[:count].to_batches()
        return iter(held)

    return rows.map(first).collect().sort_by(order)[:count]


def only(rows: Rows, wanted: Callable[[pa.RecordBatch], Any]) -> Rows:
    """The rows that `wanted` marks in each batch."""
    return rows.map(partial(map, lambda batch: batch.filter(wanted(batch))))


def renamed(rows: Rows, names: Mapping[str, str]) -> Rows:
    """These columns, under their new names."""
    schema = pa.schema({new: rows.schema.field(old).type for old, new in names.items()})
    return rows.map(
        partial(map, lambda batch: pa.record_batch(batch.select([*names]).columns, schema.names)), schema
    )


def with_column(rows: Rows, name: str, type_: pa.DataType, make: Callable[[pa.RecordBatch], Any]) -> Rows:
    """The rows, with what `make` gives for each batch as one more column."""
    schema = rows.schema.append(pa.field(name, type_))
    return rows.map(
        partial(map, lambda batch: pa.record_batch([*batch.columns, make(batch)], schema.names)), schema
    )


def run_starts(values: Ints) -> Bools:
    """Which values differ from the one before."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def grouped(
    rows: Rows, by: Sequence[str], how: Mapping[str, str], key: Key | None = None, count: int | None = None
) -> Rows:
    """A row for each value of the columns `by`. `how` has "sum", "min" or "max" for each other column.

    Each task first adds up its own rows, so a value that is very common overfills no partition.
    """
    partly = rows.map(partial(_partly_aggregated, by, how))
    return partly.exchange(key or partial(hashed, by), count).map(partial(aggregated, by, how))


def aggregated(by: Sequence[str], how: Mapping[str, str], batches: Batches) -> Batches:
    """`grouped`, within one partition."""
    if parts := list(_partly_aggregated(by, how, batches)):
        yield from _folded(parts, by, how)


def _partly_aggregated(by: Sequence[str], how: Mapping[str, str], batches: Batches) -> Batches:
    for held in windows(batches, _FOLD_BYTES):
        yield from _folded(held, by, how)


def _folded(batches: list[pa.RecordBatch], by: Sequence[str], how: Mapping[str, str]) -> list[pa.RecordBatch]:
    names = batches[0].schema.names
    table = pa.Table.from_batches(batches).group_by(list(by), use_threads=False).aggregate([*how.items()])
    table = table.select([f"{name}_{how[name]}" if name in how else name for name in names])
    return list(table.rename_columns(names).to_batches())


def looked_up(rows: Rows, key: Key, pairs: Rows, name: str, keep_all: bool = False) -> Rows:
    """The rows whose `key` is an id of `pairs`, with its value as the column `name`. Ids are distinct hashes.

    With `keep_all` the other rows stay too, with a null. However many pairs there are, those rows are not
    exchanged, but for the few that pass a filter of the ids by chance.
    """
    schema, pairs = rows.schema.append(pa.field(name, pa.int64())), pairs.hold().measured()
    if pairs.size <= DRIVER_BYTES:
        table = pairs.collect().sort_by("id")
        ids, values = integers("id", table), integers("value", table)
        return rows.map(partial(_from_arrays, key, ids, values, schema.names, keep_all), schema)
    known = _IdFilter.of(pairs)
    likely = with_column(only(rows, lambda batch: known.may_hold(key(batch))), "_id", pa.int64(), key)
    likely = with_column(likely, "_is_row", pa.int8(), lambda batch: np.ones(len(batch), np.int8))
    both = likely.schema.append(pa.field("_value", pa.int64()))
    mixed = union([likely.padded(both), renamed(pairs, {"id": "_id", "value": "_value"}).padded(both)])
    matched = mixed.exchange(partial(integers, "_id"), order=["_id", "_is_row"])
    found = matched.map(partial(_matched, schema.names, keep_all), schema)
    if not keep_all:
        return found
    others = only(rows, lambda batch: ~known.may_hold(key(batch))).padded(schema)
    return replace(union([found, others]), size=rows.size)


def _from_arrays(
    key: Key, ids: Ints, values: Ints, names: Sequence[str], keep_all: bool, batches: Batches
) -> Batches:
    for batch in batches:
        wanted = key(batch)
        places = np.searchsorted(ids, wanted)
        found = places < len(ids)
        found[found] = ids[places[found]] == wanted[found]
        own = np.zeros(len(batch), np.int64)
        own[found] = values[places[found]]
        batch = pa.record_batch([*batch.columns, with_nulls(own, found)], names)
        yield batch if keep_all else batch.filter(found)


@dataclass(frozen=True)
class _IdFilter:
    """A bit for each id, at a place that its hash gives. The tasks of an exchange each fill a row of `bits`."""

    bits: np.ndarray

    @classmethod
    def of(cls, pairs: Rows) -> _IdFilter:
        count = pairs.executor.partitions(pairs.size)
        bits = np.zeros((count, int(min(FILTER_BYTES, pairs.size / 4)) // count + 1), np.uint8)
        ids = pairs.select(["id"]).exchange(partial(integers, "id"), count)
        schema = pa.schema({"row": pa.int64(), "bits": pa.binary()})
        for each in ids.map(partial(_filter_rows, *bits.shape), schema).collect().to_pylist():
            bits[each["row"]] = np.frombuffer(each["bits"], np.uint8)
        return cls(bits)

    def may_hold(self, ids: Ints) -> Bools:
        row, byte, bit = _filter_places(len(self.bits), self.bits.shape[1], ids)
        return self.bits[row, byte] & bit > 0


def _filter_places(count: int, width: int, ids: Ints) -> tuple[Ints, Ints, Ints]:
    places = ids // count % (8 * width)
    return ids % count, places >> 3, (1 << (places & 7)).astype(np.uint8)


def _filter_rows(count: int, width: int, batches: Batches) -> Batches:
    filled: dict[int, np.ndarray] = {}
    for batch in batches:
        rows, places, bits = _filter_places(count, width, integers("id", batch))
        for row in np.unique(rows).tolist():
            own = filled.setdefault(row, np.zeros(width, np.uint8))
            np.bitwise_or.at(own, places[rows == row], bits[rows == row])
    for row, own in filled.items():
        yield pa.record_batch([[row], [own.tobytes()]], ["row", "bits"])


def _matched(names: Sequence[str], keep_all: bool, batches: Batches) -> Batches:
    """A pair sorts before the rows that have its id, so it leads them."""
    for rows, leaders, _ in led(batches, ["_id"], ["_value"]):
        wanted = rows["_is_row"].is_valid()
        if not keep_all:
            wanted = pc.and_(wanted, leaders["_value"].is_valid())
        yield from pa.table([*rows.columns[:-3], leaders["_value"]], names).filter(wanted).to_batches()


def connected(edges: Rows, depth: int = 0) -> Rows:
    """For `edges` from `id` to `value`, each node's group as PAIRS. Only connected nodes share a group.

    Until the edges fit on the driver, each node merges into the neighbour that has the least hash. A round takes
    away at least a quarter of the nodes on average, and most of them if the graph is made of stars.
    """
    edges = only(edges, lambda batch: pc.not_equal(batch["id"], batch["value"]))
    edges = edges.hold(always=bool(depth)).measured()
    if edges.size <= DRIVER_BYTES:
        table = edges.collect()
        found = components(integers("id", table), integers("value", table))
        whole_graph = pa.record_batch([*map(from_numpy, found)], schema=PAIRS)
        return edges.executor.each([[whole_graph]], iter, PAIRS, whole_graph.nbytes)
    ranked = edges.map(partial(_neighbours, depth), PAIRS.append(pa.field("rank", pa.int64())))
    merged = (
        ranked.exchange(partial(integers, "id"), order=["id", "rank"]).map(_leaders, PAIRS).hold(always=True)
    )
    for _ in range(2):  # Once for each end.
        edges = renamed(
            looked_up(edges, partial(integers, "id"), merged, "into"), {"value": "id", "into": "value"}
        )
    groups = connected(grouped(edges, PAIRS.names, {}), depth + 1)
    return looked_up(merged, partial(integers, "value"), groups, "group", keep_all=True).map(
        _regrouped, PAIRS
    )


def _neighbours(depth: int, edges: Batches) -> Batches:
    """Each end of an edge is near itself and near the other."""
    for batch in edges:
        one, other = integers("id", batch), integers("value", batch)
        nodes, near = np.concatenate([one, one, other, other]), np.concatenate([one, other, one, other])
        ranks = mix((near + depth).view(np.uint64)).view(np.int64)
        yield pa.record_batch([*map(from_numpy, (nodes, near, ranks))], ["id", "value", "rank"])


def _leaders(batches: Batches) -> Batches:
    for rows, _, leads in led(batches, ["id"], ["id"]):
        yield from rows.select(PAIRS.names).filter(leads).to_batches()


def _regrouped(nodes: Batches) -> Batches:
    for batch in nodes:
        yield pa.record_batch([batch["id"], pc.coalesce(batch["group"], batch["value"])], schema=PAIRS)
