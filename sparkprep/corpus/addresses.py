"""Find rows again in a later pass, and hand each the decisions that were made on its keys.

A row of a file is known by its file and offset, so each reading task is sent the decisions on its own rows, and
no text is shuffled. Rows that come through Spark are joined with theirs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType

from sparkprep.columnar.lookup import Lookup
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, offsets_of, ranges, to_numpy, whole
from sparkprep.corpus.grouping import integers
from sparkprep.executors.base import TASKS, Batches, BatchFunction, Rows, union
from sparkprep.executors.spark import column, on_spark
from sparkprep.formats.files.column_names import ADDRESS, FILE, OFFSET, OWN
from sparkprep.reading.source import RowSource

BROADCAST_ROWS = 1_000_000  # With more decisions than this, Spark shuffles the rows that it joins them to.
RANK, TASK = "_rank", "_task"
# Rows sort by these. `rank` orders those that no file does; `number` counts the rows that a step made of one.
ROW = pa.schema(
    {"part": pa.int32(), "rank": pa.string(), "file": pa.string()}
    | {"offset": pa.int64(), "number": pa.int64(), "task": pa.int64()}
)
_EXACT_TIMES = dict.fromkeys(["timestampFormat", "timestampNTZFormat"], "yyyy-MM-dd'T'HH:mm:ss.SSSSSS")


def with_content_address(source: RowSource) -> RowSource:
    """A DataFrame's row is known by a digest of all its values, and its number among its exact copies."""
    if source.is_rough:
        return source.numbered()
    digest, copy = ADDRESS

    def addressed(frame: DataFrame) -> DataFrame:
        values = F.to_json(F.struct(*map(column, frame.columns)), _EXACT_TIMES)
        number = F.row_number().over(Window.partitionBy(digest).orderBy(digest))
        frame = frame.withColumn(digest, F.sha2(values, 256)).withColumn(copy, number.cast("long"))
        return on_spark(source.executor).persist(frame)

    return replace(source.through(addressed), has_places=False)


def ranked(source: RowSource, compared: Sequence[str]) -> RowSource:
    """Add the column RANK to order rows whose address does not. A table's rows sort by their other columns."""
    if source.has_places:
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


def addressed_to(source: RowSource, part: int, name: str, decisions: Rows) -> Rows | DataFrame:
    """A stage's decisions on the source that is input number `part`, in the form that `told` takes under `name`."""
    others = [field for field in decisions.schema if field.name != "row"]
    place = [ROW.field(each) for each in ("task", "file", "offset")]
    schema = pa.schema([*place, (name, pa.struct([ROW.field("number"), *others]))])
    rows = decisions.map(partial(_by_place, part, schema), schema)
    if isinstance(source.origin, Rows):
        return rows
    executor = on_spark(source.executor)
    address = [
        F.col(own).alias(each) for own, each in zip(("file", "offset"), source.address or (), strict=True)
    ]
    lists = executor.persist(executor.frame(rows).groupBy(*address).agg(F.collect_list(name).alias(name)))
    return lists.hint("broadcast") if executor.holds and lists.count() <= BROADCAST_ROWS else lists


def _by_place(part: int, schema: pa.Schema, decisions: Batches) -> Batches:
    for batch in decisions:
        batch = batch.filter(integers("row.part", batch) == part)
        row = dict(zip(ROW.names, batch["row"].flatten(), strict=True))
        fields = [row["number"], *(batch[name] for name in batch.schema.names if name != "row")]
        decision = pa.StructArray.from_arrays(fields, fields=list(schema.types[-1]))
        yield pa.record_batch([row["task"], row["file"], row["offset"], decision], schema=schema)


def told(source: RowSource, decisions: Mapping[str, Rows | DataFrame]) -> RowSource:
    """Give the rows a column for each stage's decisions, as the kernel `Apply` takes it."""
    if isinstance(source.origin, Rows):
        return _told_by_task(
            source, {name: each for name, each in decisions.items() if isinstance(each, Rows)}
        )
    if not decisions:
        return source

    def joined(frame: DataFrame) -> DataFrame:
        for lists in decisions.values():
            assert not isinstance(lists, Rows)
            frame = frame.join(lists, list(source.address or ()), "left")
        return frame.select(*map(column, [*source.schema.names, *decisions]))

    return source.through(joined)


def _told_by_task(source: RowSource, decisions: Mapping[str, Rows]) -> RowSource:
    """An exchange brings each task's row of TASKS together with the decisions on the rows that it reads."""
    assert isinstance(source.origin, Rows) and source.read
    tasks = replace(source.origin, executor=source.executor)
    fields = [rows.schema.field(name) for name, rows in decisions.items()]
    if decisions:
        both = pa.schema([*TASKS, ROW.field("file"), ROW.field("offset"), *fields])
        mixed = union(rows.padded(both) for rows in (tasks, *decisions.values()))
        # The tasks' own rows take no time to send, whatever the size of the input that they stand for.
        mixed = replace(mixed, size=sum(rows.size for rows in decisions.values()))
        tasks = replace(mixed.exchange(partial(integers, "task"), int(tasks.tasks)), size=tasks.size)
    added = [StructField(field.name, from_arrow_type(pa.list_(field.type), True)) for field in fields]
    schema = StructType([*source.schema, *added]).add(TASK, "long")
    return replace(source, origin=tasks, read=_Telling(source.read, list(decisions)), schema=schema)


@dataclass(frozen=True)
class _Telling:
    read: BatchFunction
    names: list[str]

    def __call__(self, batches: Batches) -> Batches:
        if not (held := list(batches)):
            return
        table = pa.Table.from_batches(held)
        tables = [_Decisions(table.filter(table[name].is_valid()), name) for name in self.names]
        for task in table.filter(table["work"].is_valid()).select(TASKS.names).sort_by("task").to_batches(1):
            for batch in self.read(iter([task])):
                added = [*(each.of(batch) for each in tables), pa.repeat(task["task"][0], batch.num_rows)]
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
