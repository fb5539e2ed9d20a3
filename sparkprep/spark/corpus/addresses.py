"""Find rows again in a later pass, and hand each the decisions that were made on its keys.

A row of a file is known by its file and offset, so each reading task is sent the decisions on its own rows, and
no text is shuffled. Rows that come through Spark are joined with theirs.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, StructField, StructType

from sparkprep.columnar.lookup import Lookup
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, offsets_of, ranges, to_numpy, whole
from sparkprep.errors import SparkPrepError
from sparkprep.formats.files.column_names import ADDRESS, FILE, OFFSET, OWN
from sparkprep.spark.row_source import Batches, BatchFunction, RowSource, column
from sparkprep.spark.session.sail import is_sail

RANK, TASK = "_rank", "_task"
# Rows sort by these. `rank` orders those that no file does; `number` counts the rows that a step made of one.
ROW = pa.schema(
    {"part": pa.int32(), "rank": pa.string(), "file": pa.string()}
    | {"offset": pa.int64(), "number": pa.int64(), "task": pa.int64()}
)
ROW_ORDER = [f"row.{name}" for name in ROW.names]  # Sail cannot order a window by a struct.
_EXACT_TIMES = dict.fromkeys(["timestampFormat", "timestampNTZFormat"], "yyyy-MM-dd'T'HH:mm:ss.SSSSSS")


def with_content_address(source: RowSource) -> RowSource:
    """A DataFrame's row is known by a digest of all its values, and its number among its exact copies."""
    digest, copy = ADDRESS

    def addressed(frame: DataFrame) -> DataFrame:
        values = F.to_json(F.struct(*map(column, frame.columns)), _EXACT_TIMES)
        number = F.row_number().over(Window.partitionBy(digest).orderBy(digest))
        return frame.withColumn(digest, F.sha2(values, 256)).withColumn(copy, number.cast("long"))

    return replace(source.through(addressed), has_places=False)


def ranked(source: RowSource, compared: Sequence[str]) -> RowSource:
    """Add the column RANK to order rows whose address does not. A table's rows sort by their other columns."""
    if source.address != ADDRESS:
        return source
    if FILE in source.schema.names and OFFSET in source.schema.names:
        rank = F.concat(column(FILE), F.lit("\0"), F.lpad(column(OFFSET).cast("string"), 19, "0"))
    else:
        # Without the columns that stages made, `transform` sees what the fused runner does.
        given = [field.name for field in source.schema if "sparkprep" not in field.metadata]
        others = [column(name) for name in given if name not in (*compared, *OWN)]
        rank = F.to_json(F.struct(F.lit(0), *others))
    return source.through(lambda frame: frame.withColumn(RANK, rank))


def row_ids(batch: pa.RecordBatch, address: Sequence[str], part: int, rows: Ints, numbers: Ints) -> pa.Array:
    """The ROW of each of these rows of a source's batch."""
    given = dict(zip(batch.schema.names, batch.columns, strict=True))
    rank, file, offset, task = (
        given[name].take(from_numpy(rows)) if name in given else pa.nulls(len(rows))
        for name in (RANK, *address, TASK)
    )
    fields = [pa.repeat(part, len(rows)), rank, file, offset, from_numpy(numbers), task]
    return pa.StructArray.from_arrays(
        [values.cast(type_) for values, type_ in zip(fields, ROW.types, strict=True)], fields=list(ROW)
    )


def addressed_to(
    source: RowSource, earlier: Mapping[str, DataFrame], name: str, rows: DataFrame
) -> DataFrame:
    """A stage's decisions on one source, in the form that `told` takes under `name`, after the `earlier` ones."""
    decision = F.struct("row.number", *(column(each) for each in rows.columns if each != "row"))
    if source.tasks == math.inf:
        file, offset = (
            F.col(f"row.{field}").alias(each)
            for field, each in zip(("file", "offset"), source.address or (), strict=True)
        )
        return rows.groupBy(file, offset).agg(F.collect_list(decision).alias(name))
    # Each partition keeps its task's number, and gains that task's decisions.
    tasks = [source.frame.select("id"), *earlier.values()][-1]
    own = rows.select(F.col("row.task").alias("id"), "row.file", "row.offset", decision.alias(name))
    slots = F.lit(_slots(rows.sparkSession, int(source.tasks)))
    return tasks.unionByName(own, allowMissingColumns=True).repartition(
        int(source.tasks), F.get(slots, F.col("id").cast("int"))
    )


def told(source: RowSource, decisions: Mapping[str, DataFrame]) -> RowSource:
    """Give the rows a column for each stage's decisions, as the kernel `Apply` takes it."""
    if source.tasks == math.inf:
        frame, names = source.rows(), [*source.schema.names, *decisions]
        for lists in decisions.values():
            frame = frame.join(lists, list(source.address or ()), "left")
        frame = frame.select(*map(column, names))
        return replace(source, frame=frame, schema=frame.schema, read=None) if decisions else source
    assert source.read
    frame = [source.frame, *decisions.values()][-1]
    added = [StructField(name, ArrayType(frame.schema[name].dataType)) for name in decisions]
    schema = StructType([*source.schema, *added]).add(TASK, "long")
    return replace(source, frame=frame, read=_Telling(source.read, list(decisions)), schema=schema)


def _slots(spark: SparkSession, count: int) -> list[int]:
    """For each of `count` partitions, a value that Spark's hash sends there. Only the balance depends on it."""
    known = vars(spark).setdefault("_sparkprep_slots", {1: [0]})
    if count not in known:
        values = spark.range(0, 32 * count, 1, 1).select(F.col("id").cast("int"))
        slot = F.pmod(F.hash("id"), count)
        if is_sail(spark):  # It partitions by another hash.
            values, slot = (
                values.repartition(count, "id").withColumn("slot", F.spark_partition_id()),
                F.col("slot"),
            )
        found = {row[0]: row[1] for row in values.groupBy(slot).min("id").collect()}
        known[count] = [found.get(partition, 0) for partition in range(count)]
    return known[count]


@dataclass(frozen=True)
class _Telling:
    read: BatchFunction
    names: list[str]

    def __call__(self, batches: Batches) -> Batches:
        if not (held := list(batches)):
            return
        table = pa.Table.from_batches(held)
        tables = [_Decisions(table.filter(table[name].is_valid()), name) for name in self.names]
        tasks = sorted(pc.unique(table["id"]).to_pylist())
        if self.names and len(tasks) != table["file"].null_count:  # A task has one row that is no decision.
            raise SparkPrepError("The engine split a partition, so rows would be read twice. Run on Spark.")
        for task in tasks:
            for batch in self.read(iter([pa.record_batch([pa.array([task])], ["id"])])):
                added = [*(each.of(batch) for each in tables), pa.repeat(task, batch.num_rows)]
                yield pa.record_batch([*batch.columns, *added], [*batch.schema.names, *self.names, TASK])


class _Decisions:
    """Lists of decisions by file and offset. With the files end to end, that is one number."""

    def __init__(self, table: pa.Table, name: str) -> None:
        files, offsets = whole(table["file"]).dictionary_encode(), to_numpy(whole(table["offset"]))
        # One more file, of no size, stands for those that have no decision.
        self._sizes = np.zeros(len(files.dictionary) + 1, np.int64)
        np.maximum.at(self._sizes, to_numpy(files.indices), offsets + 1)
        self._starts = offsets_of(self._sizes)[:-1]
        self._files = Lookup(files.dictionary, np.arange(len(files.dictionary)))
        places = self._starts[to_numpy(files.indices)] + offsets
        order = np.argsort(places)
        self._places, self._decisions = places[order], whole(table[name]).take(from_numpy(order))

    def of(self, batch: pa.RecordBatch) -> pa.Array:
        names, offsets = batch[FILE].dictionary_encode(), to_numpy(batch[OFFSET])
        files = self._files(names.dictionary)[to_numpy(names.indices)]
        places = np.where(offsets < self._sizes[files], self._starts[files] + offsets, -1)
        first, stop = (np.searchsorted(self._places, places, side) for side in ("left", "right"))
        return Ragged(
            self._decisions.take(from_numpy(ranges(first, stop - first))), offsets_of(stop - first)
        ).to_arrow()
