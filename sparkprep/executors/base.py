"""What a job asks of an executor: to map rows, to exchange them by key, to hold them and to collect them."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
from pyspark import cloudpickle

from sparkprep.columnar.ragged import Ints

E = TypeVar("E", bound="Executor")
Batches = Iterator[pa.RecordBatch]
BatchFunction = Callable[[Batches], Batches]
TaskFunction = Callable[[int, Batches], Batches]  # It also gets the number of its partition.
Key = Callable[[pa.RecordBatch], Ints]

TASKS = pa.schema({"task": pa.int64(), "work": pa.binary()})
PARTITION_BYTES = 64 << 20  # What an exchange aims to give each partition.
SMALL_BYTES = 4 << 20  # Less than this is not worth sharing between cores.


class Executor:
    """Runs a job's passes. Inside a `with` block it can hold rows, and leaving the block releases them."""

    cores: int  # Work is cut into tasks for so many cores.
    holds = False
    case_sensitive = False  # Whether the names "text" and "Text" are different columns.

    def __enter__(self: E) -> E:
        self.holds = True
        return self

    def __exit__(self, *error: object) -> None:
        self.holds = False

    @property
    def versions(self) -> dict[str, str]:
        """Of the engine, for the manifest."""
        return {}

    def tasks(self, work: Sequence[Any], size: float) -> Rows:
        """A partition for each piece of `work`, with one row of TASKS. A task unpickles only its own piece."""
        pieces = [cloudpickle.dumps(piece) for piece in work]
        leg = self._one_row_each(pa.record_batch([list(range(len(work))), pieces], schema=TASKS))
        return Rows(self, (leg,), TASKS, size, len(work))

    def each(
        self, work: Sequence[Any], function: Callable[[Any], Batches], schema: pa.Schema, size: float
    ) -> Rows:
        """The rows that `function` gives for each piece of `work`. They take about `size` bytes."""
        tasks = self.tasks(work, size)
        return tasks.map(lambda own: chain.from_iterable(map(function, work_of(own))), schema)

    def partitions(self, size: float) -> int:
        """How many partitions an exchange of so many bytes needs."""
        return max(math.ceil(size / PARTITION_BYTES), min(self.cores, math.ceil(size / SMALL_BYTES)), 1)

    @property
    def most_sorters(self) -> int:
        """The most partitions for an exchange that sorts, and so can spill. Every task sends a block to each."""
        return max(64, 8 * self.cores)

    def _one_row_each(self, rows: pa.RecordBatch) -> Leg:
        raise NotImplementedError

    def exchange(self, rows: Rows, key: Key, count: int, order: Sequence[str]) -> Leg:
        raise NotImplementedError

    def hold(self, rows: Rows) -> Leg:
        raise NotImplementedError

    def collect(self, rows: Rows) -> list[pa.RecordBatch]:
        raise NotImplementedError

    def head(self, rows: Rows, count: int) -> list[pa.RecordBatch]:
        raise NotImplementedError


class Leg(NamedTuple):
    """Partitions in the executor's own form, and the work that is fused onto each."""

    origin: Any
    work: TaskFunction | None = None


@dataclass(frozen=True)
class Rows:
    """Arrow batches in partitions. Maps are fused, and run only when their rows are needed.

    Functions are pickled, so they must not refer to an executor, to `Rows` or to a DataFrame.
    """

    executor: Executor
    legs: tuple[Leg, ...]
    schema: pa.Schema
    size: float = math.inf  # If known, about how many bytes they take, or were made from.
    tasks: float = math.inf  # If known, the number of partitions.

    def map(self, function: BatchFunction, schema: pa.Schema | None = None) -> Rows:
        """What `function` makes of each partition's batches."""
        return self.map_tasks(lambda partition, batches: function(batches), schema)

    def map_tasks(self, function: TaskFunction, schema: pa.Schema | None = None) -> Rows:
        schema = self.schema if schema is None else schema
        legs = tuple(Leg(leg.origin, partial(_fused, leg.work, function, schema)) for leg in self.legs)
        return replace(self, legs=legs, schema=schema)

    def around(self, wrap: Callable[[TaskFunction], TaskFunction]) -> Rows:
        """Replace all the fused work with what `wrap` makes of it."""
        return replace(self, legs=tuple(Leg(leg.origin, wrap(leg.work or unchanged)) for leg in self.legs))

    def select(self, names: Sequence[str]) -> Rows:
        """These columns, in this order."""
        return self.padded(pa.schema(map(self.schema.field, names)))

    def padded(self, schema: pa.Schema) -> Rows:
        """With the columns of `schema`. Those that the rows lack are null."""
        return self.map(partial(_padded, schema), schema)

    def exchange(self, key: Key, count: int | None = None, order: Sequence[str] = ()) -> Rows:
        """Send each row to the partition `key` modulo `count`, and sort each partition by the columns `order`.

        Without a `count`, the size of the rows gives one. Structs sort by their fields, and nulls come first.
        Sorting spills to disk, so a key may have any number of rows.
        """
        rows = self
        if count is None and self.size == math.inf and self.executor.holds:
            rows = self.hold().measured()
        count = count or min(
            self.executor.partitions(rows.size), self.executor.most_sorters if order else 1 << 30
        )
        return replace(rows, legs=(self.executor.exchange(rows, key, count, order),), tasks=count)

    def hold(self, always: bool = False) -> Rows:
        """The same rows, kept on disk for several passes if the executor `holds`, or else if `always` is set."""
        return replace(self, legs=(self.executor.hold(self),)) if self.executor.holds or always else self

    def measured(self) -> Rows:
        """With their true `size`, which takes a pass."""
        sizes = self.map(_size, pa.schema({"bytes": pa.int64()})).collect()
        return replace(self, size=sum(sizes["bytes"].to_pylist()))

    def collect(self) -> pa.Table:
        """All the rows on the driver, in the order of the partitions."""
        return pa.Table.from_batches(self.executor.collect(self), self.schema)

    def head(self, count: int) -> pa.Table:
        """The first rows on the driver. Few more are made."""
        return pa.Table.from_batches(self.executor.head(self, count), self.schema).slice(0, count)


def union(parts: Iterable[Rows]) -> Rows:
    """The partitions of all of these rows, which have one schema."""
    parts = list(parts)
    legs = tuple(leg for rows in parts for leg in rows.legs)
    return replace(
        parts[0], legs=legs, size=sum(rows.size for rows in parts), tasks=sum(rows.tasks for rows in parts)
    )


def work_of(batches: Batches) -> Iterator[Any]:
    """The pieces of work in rows of TASKS."""
    return (pickle.loads(piece) for batch in batches for piece in batch["work"].to_pylist())


def unchanged(partition: int, batches: Batches) -> Batches:
    return batches


def conformed(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Batches:
    """Arrow joins only batches whose types agree in every detail, such as whether a field may be null."""
    for batch in batches:
        if batch.schema.equals(schema):
            yield batch
        else:
            yield from pa.Table.from_batches([batch]).cast(schema).to_batches()


def _fused(
    first: TaskFunction | None, then: TaskFunction, schema: pa.Schema, partition: int, batches: Batches
) -> Batches:
    return conformed(then(partition, first(partition, batches) if first else batches), schema)


def _padded(schema: pa.Schema, batches: Batches) -> Batches:
    for batch in batches:
        own = batch.schema.names
        columns = [batch[f.name] if f.name in own else pa.nulls(len(batch), f.type) for f in schema]
        yield pa.record_batch(columns, schema.names)


def _size(batches: Batches) -> Batches:
    yield pa.record_batch([[sum(batch.nbytes for batch in batches)]], ["bytes"])
