"""The executor on Spark. It uses only the DataFrame API, so it also runs over Spark Connect."""

from __future__ import annotations

import gc
import math
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property, partial, reduce
from typing import Any
from zipimport import zipimporter

import numpy as np
import pyarrow as pa
from pyspark import StorageLevel, TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from sparkprep.columnar.ragged import Ints, from_numpy, small, to_numpy
from sparkprep.executors import workers
from sparkprep.executors.base import Batches, Executor, Key, Leg, Rows, TaskFunction, conformed
from sparkprep.executors.columns import arrow_schema
from sparkprep.executors.failures import plain_errors
from sparkprep.executors.session import use_own_python
from sparkprep.executors.shipping import shipped

# Every task gets a copy of its closure. More work than this is dealt out by a shuffle.
CLOSURE_BYTES = 256 << 10
_SLOT = "_slot"
_BYTES = pa.schema({"data": pa.binary()})


class SparkExecutor(Executor):
    def __init__(self, spark: SparkSession, cores: int | None = None) -> None:
        self.spark, self._planned_cores = spark, cores
        self._held: list[DataFrame] = []

    def __exit__(self, *error: object) -> None:
        while self._held:
            self._held.pop().unpersist()
        super().__exit__()

    @cached_property
    def cores(self) -> int:  # type: ignore[override]
        """As far as the settings tell. The DataFrame API has no way to ask a cluster."""
        if self._planned_cores:
            return self._planned_cores
        if local := re.fullmatch(r"local(?:\[(\*|\d+).*)?", self._setting("master")):
            return (os.cpu_count() or 1) if local[1] == "*" else int(local[1] or 1)
        fixed = int(self._setting("executor.instances") or 0) * int(self._setting("executor.cores") or 1)
        return int(self._setting("default.parallelism") or self._setting("cores.max") or fixed or 64)

    @property
    def case_sensitive(self) -> bool:  # type: ignore[override]
        return self._setting("sql.caseSensitive").lower() == "true"

    @property
    def versions(self) -> dict[str, str]:
        return {"spark": self.spark.version}

    def partitions(self, size: float) -> int:
        """Only a lazy `transform` does not know its size, since it cannot hold rows to measure them."""
        if size < math.inf:
            return super().partitions(size)
        setting = self._setting("sql.shuffle.partitions")
        return int(setting) if setting.isdecimal() else 200

    def rows_of(self, frame: DataFrame) -> Rows:
        return Rows(self, (Leg(frame),), arrow_schema(frame.schema))

    def frame(self, rows: Rows, schema: StructType | None = None) -> DataFrame:
        """`schema` has what Arrow's lacks: the columns' metadata, and which structs are MLlib's vectors."""
        if schema is None:
            schema = from_arrow_schema(rows.schema, prefer_timestamp_ntz=True)
        frames = (mapped(leg.origin, leg.work, schema) if leg.work else leg.origin for leg in rows.legs)
        return reduce(lambda left, right: left.union(right), frames)

    def persist(self, frame: DataFrame) -> DataFrame:
        """Keep a DataFrame on disk until the `with` block ends. Outside one, nothing would release it."""
        if self.holds:
            # Databricks serverless cannot. Each pass then does the work again.
            with suppress(PySparkException):
                self._held.append(frame.persist(StorageLevel.DISK_ONLY))
        return frame

    def _one_row_each(self, rows: pa.RecordBatch) -> Leg:
        if rows.nbytes <= CLOSURE_BYTES:
            numbers = self.spark.range(0, len(rows), 1, max(1, len(rows)))
            return Leg(numbers, lambda _, own: (rows.take(batch.column(0)) for batch in own))
        # Spark ends a worker that leaves its input unread, and a new one would load everything again.
        leg = Leg(self.spark.range(0, 1, 1, 1), lambda _, one_row: (rows for _ in one_row))
        every = Rows(self, (leg,), rows.schema)
        return self.exchange(every, lambda own: to_numpy(own["task"]), len(rows), ())

    def exchange(self, rows: Rows, key: Key, count: int, order: Sequence[str]) -> Leg:
        slotted = rows.map(partial(_with_slot, key, count), rows.schema.append(pa.field(_SLOT, pa.int32())))
        frame = self.frame(slotted).repartition(count, _SLOT).drop(_SLOT)
        return Leg(frame.sortWithinPartitions(*map(column, order)) if order else frame)

    def hold(self, rows: Rows) -> Leg:
        """Outside a `with` block they stay until the session ends. A local checkpoint would die with an executor."""
        frame = self.frame(rows)
        return Leg(self.persist(frame) if self.holds else frame.persist(StorageLevel.DISK_ONLY))

    def collect(self, rows: Rows) -> list[pa.RecordBatch]:
        """Each batch travels as one value, which the JVM passes on without a look."""
        with plain_errors():
            sent = self.frame(rows.map(partial(_serialized, rows.schema), _BYTES)).collect()
        return [pa.ipc.read_record_batch(pa.py_buffer(row[0]), rows.schema) for row in sent]

    def head(self, rows: Rows, count: int) -> list[pa.RecordBatch]:
        batches = self.collect(self.rows_of(self.frame(rows).limit(count)))
        return list(conformed(filter(len, batches), rows.schema))

    def _setting(self, name: str) -> str:
        try:
            return self.spark.conf.get(f"spark.{name}", None) or ""
        except PySparkException:  # Databricks serverless refuses most settings, even with a default.
            return ""


def on_spark(executor: Executor) -> SparkExecutor:
    """For what only Spark can do. A job that needs any of it was given Spark from the start."""
    assert isinstance(executor, SparkExecutor), "This needs Spark, which tasks/choice.py did not foresee."
    return executor


def column(name: str) -> Column:
    """The column of exactly this name. `F.col` would take a dot in it for a struct's field."""
    return F.col("`" + name.replace("`", "``") + "`")


def literal(path: str) -> str:
    """A path that Spark will not take for a pattern."""
    return re.sub(r"([*?\[\]{}\\])", r"\\\1", path)


def mapped(frame: DataFrame, function: TaskFunction, schema: StructType) -> DataFrame:
    """`mapInArrow`, which itself fails on a dot or a backquote in a column's name."""
    use_own_python(frame.sparkSession)
    work: Any = partial(shipped(partial(_task, function, frame.columns), frame.sparkSession))
    work.__name__ = "sparkprep"
    if set(".`") & set("".join(frame.columns)):
        frame = frame.toDF(*(f"_{place}" for place in range(len(frame.columns))))
    return frame.mapInArrow(work, schema)


def start_task() -> int:
    """Prepare Spark's Python worker for a task, and give the number of the task's partition."""
    context = TaskContext.get()
    if context is None:  # A UDF's function was called directly.
        return 0
    workers.start_task(int(context.cpus()))
    _lighten_worker()
    return context.partitionId()


@cache
def slots(count: int) -> Ints:
    """For each of `count` partitions, an integer that `repartition` sends there. Only the balance depends on it.

    Spark hashes an integer with 32-bit MurmurHash3 and the seed 42.

    >>> slots(4).tolist()
    [12, 6, 2, 0]
    """

    def rotated(values: Any, bits: int) -> Any:
        return values << np.uint32(bits) | values >> np.uint32(32 - bits)

    values = np.arange(32 * count, dtype=np.uint32)
    hashes = rotated(values * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
    hashes = (rotated(hashes ^ np.uint32(42), 13) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        hashes = (hashes ^ hashes >> np.uint32(shift)) * np.uint32(factor)
    partitions, firsts = np.unique(hashes.view(np.int32) % count, return_index=True)
    found = np.zeros(count, np.int32)
    found[partitions] = firsts
    return found


def _task(function: TaskFunction, names: list[str], batches: Batches) -> Batches:
    return function(start_task(), (_as_usual(batch, names) for batch in batches))


def _as_usual(batch: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
    """Under their own names, and with the types that they have unless Spark is told to `useLargeVarTypes`."""
    columns = [each.cast(small(each.type)) if "large_" in str(each.type) else each for each in batch.columns]
    return pa.RecordBatch.from_arrays(columns, names) if names else batch


@cache
def _lighten_worker() -> None:
    """Spare a worker two chores that Spark has it do for every task, and that take longer than a small one."""
    gc.freeze()  # A full collection would go through every module's objects.
    # Spark 3 has each importer read pyspark.zip's directory again. One that is needed is made anew.
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]


def _with_slot(key: Key, count: int, batches: Batches) -> Batches:
    for batch in batches:
        slot = from_numpy(slots(count)[key(batch) % count])
        yield pa.record_batch([*batch.columns, slot], [*batch.schema.names, _SLOT])


def _serialized(schema: pa.Schema, batches: Batches) -> Batches:
    for batch in conformed(batches, schema):
        yield pa.record_batch([[batch.serialize().to_pybytes()]], schema=_BYTES)
