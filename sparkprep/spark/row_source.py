"""Rows on their way into Python.

A reader's rows are born in a Python worker. Sending them to the JVM and back for the next step costs more
than parsing them, so a `RowSource` keeps the reading as a function that later work is fused onto.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Literal

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkprep.columnar.ragged import small
from sparkprep.formats.files.column_names import ADDRESS, FILE, OFFSET, OWN, SKIPPED
from sparkprep.formats.head import Head
from sparkprep.spark.session.absent import LocalFrame
from sparkprep.spark.session.sail import is_sail
from sparkprep.spark.session.shipping import shipped
from sparkprep.spark.session.start import use_own_python
from sparkprep.spark.session.threads import as_task

Batches = Iterator[pa.RecordBatch]
BatchFunction = Callable[[Batches], Batches]
_CACHED = (
    "The input is a cached DataFrame, so the ledger lacks the rows that its reader skipped or filtered out. "
    "Leave out cache() to count them."
)


def column(name: str) -> Column:
    """The column of exactly this name. `F.col` would take a dot in it for a struct's field."""
    return F.col("`" + name.replace("`", "``") + "`")


def is_case_sensitive(frame: DataFrame) -> bool:
    """Whether its session tells the names "text" and "Text" apart."""
    try:
        return str(frame.sparkSession.conf.get("spark.sql.caseSensitive", "false")).lower() == "true"
    except PySparkException:  # Databricks serverless hides most settings.
        return False


def is_cached(frame: DataFrame) -> bool:
    """Then its rows are to be used as they are, and not made again from what it came from."""
    if is_sail(frame.sparkSession):  # It has no cache, yet says that every frame is in it.
        return False
    try:
        return frame.storageLevel.useMemory or frame.storageLevel.useDisk
    except PySparkException:  # Databricks serverless has no cache.
        return False


def union(frames: Iterable[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.union(right), frames)


def mapped(frame: DataFrame, function: BatchFunction, schema: StructType, name: str = "") -> DataFrame:
    """`mapInArrow`, which itself fails on a dot or a backquote in a column's name. `explain()` shows `name`."""
    if isinstance(frame, LocalFrame):
        return frame.mapInArrow(function, schema)
    use_own_python(spark := frame.sparkSession)
    work = shipped(partial(_received, function, frame.columns), spark)
    if set(".`") & set("".join(frame.columns)):
        frame = frame.toDF(*(f"_{place}" for place in range(len(frame.columns))))
    if is_sail(spark):
        frame, work = frame.withColumn("_partition", F.spark_partition_id()), partial(as_task, work)
    if name:
        work = partial(work)
        vars(work)["__name__"] = name
    return frame.mapInArrow(work, schema)


def _received(function: BatchFunction, names: list[str], batches: Batches) -> Batches:
    """Under their own names, and with the types that they have unless Spark is told to `useLargeVarTypes`."""

    def usual(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [
            each.cast(small(each.type)) if "large_" in str(each.type) else each for each in batch.columns
        ]
        return pa.RecordBatch.from_arrays(columns, names) if names else batch

    return function(map(usual, batches))


@dataclass(frozen=True)
class RowSource:
    """The rows that `read` makes of each partition of `frame`, or `frame`'s own when there is no `read`."""

    frame: DataFrame
    schema: StructType
    read: BatchFunction | None = None
    locate: Callable[[str, int], str] | None = None  # (FILE, OFFSET) to "a.csv, line 8"; runs on executors.
    warnings: tuple[str, ...] = ()
    tasks: float = math.inf  # If known, `frame` is this many task numbers, a partition each.
    size: float = math.inf  # If known, about how many bytes the tasks read.
    check_unchanged: Callable[[], None] | None = None  # For files that Spark reads; runs on the driver.
    parsed: bool = False  # Whether FILE and OFFSET come straight from our parsers, and so are unique.
    has_places: bool = True  # False if its address is made of a row's values, and not of its place in a file.
    lenient: bool = False  # Whether a bad row is counted, where otherwise it would end the job.
    filtered: Literal["counted", "uncounted"] | None = None  # What became of the rows that `where` left out.
    heads: Mapping[str, Head] = field(default_factory=dict)  # For the columns that come from files.
    unread: tuple[str, ...] = ()  # The input's columns that the reader left out.

    @classmethod
    def of(cls, rows: DataFrame | RowSource) -> RowSource:
        """A DataFrame as a source: the source that made it, if it came straight from a reader."""
        if isinstance(rows, RowSource):
            return rows
        source: RowSource | None = vars(rows).get("_sparkprep_source")
        if source is None:
            return cls(rows, rows.schema)
        if not is_cached(rows):
            return source
        warnings = source.warnings + (_CACHED,) * (source.lenient or source.filtered == "counted")
        return cls(
            rows, rows.schema, None, source.locate, warnings, parsed=source.parsed, lenient=source.lenient
        )

    @property
    def address(self) -> tuple[str, str] | None:
        """Two columns that find a row again in a later pass."""
        return ADDRESS if ADDRESS[0] in self.schema.names else (FILE, OFFSET) if self.parsed else None

    def without_address(self) -> RowSource:
        """Spark then does not work it out."""
        if self.read is not None or self.address != ADDRESS:
            return self
        frame = self.frame.drop(*ADDRESS)
        return replace(
            self, frame=frame, schema=StructType([f for f in self.schema if f.name not in ADDRESS])
        )

    def then(self, function: BatchFunction, schema: StructType | None = None) -> RowSource:
        """Fuse more work on. `function` is pickled, so it must not refer to a DataFrame."""
        read = self.read
        fused = function if read is None else lambda batches: function(read(batches))
        return replace(self, read=fused, schema=self.schema if schema is None else schema)

    def select(self, names: Sequence[str]) -> RowSource:
        """Keep these columns and the reader's own, so that Spark reads and sends no others."""
        wanted = {*names, *OWN}
        schema = StructType([each for each in self.schema if each.name in wanted])
        kept = schema.names
        if self.read is None:
            return replace(self, frame=self.frame.select(*map(column, kept)), schema=schema)
        return self.then(lambda batches: (batch.select(kept) for batch in batches), schema)

    def only(self, fields: Sequence[tuple[str, ...]]) -> RowSource:
        """Tell the reader that of the structs in which these paths start, no other field is used."""
        return self

    def rows(self) -> DataFrame:
        """Every row as a DataFrame, skipped ones included."""
        return self.frame if self.read is None else mapped(self.frame, self.read, self.schema)

    def through(self, function: Callable[[DataFrame], DataFrame]) -> RowSource:
        """Apply something that only Spark can do. This ends the fusing."""
        frame = function(self.rows())
        return replace(self, frame=frame, schema=frame.schema, read=None, tasks=math.inf)

    def for_user(self) -> DataFrame:
        """The good rows. Given this very DataFrame, `write` and `audit` still count the skipped ones."""
        frame = self.rows()
        if SKIPPED in self.schema.names:
            frame = frame.where(column(SKIPPED).isNull()).drop(SKIPPED)
        if ADDRESS[0] in self.schema.names:
            frame = frame.drop(*ADDRESS)
        vars(frame)["_sparkprep_source"] = self
        return frame
