"""An input's rows, and what is known of them before they are read.

A reader's rows are born in a Python worker, so a `RowSource` keeps the reading as a function that later work
is fused onto. On Spark, sending them to the JVM and back would cost more than parsing them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from sparkprep.dataset.progress.input_files import InputFile
from sparkprep.errors import InputError
from sparkprep.executors.base import Batches, BatchFunction, Executor, Rows
from sparkprep.executors.columns import arrow_schema
from sparkprep.executors.spark import SparkExecutor, column, on_spark
from sparkprep.finding import Finding, serious
from sparkprep.formats.files.column_names import ADDRESS, FILE, OFFSET, OWN, SKIPPED
from sparkprep.formats.head import Head

Locate = Callable[[str, int], str]  # From FILE and OFFSET to "a.csv, line 8". It runs in the tasks.
_CACHED = serious(
    "cached_input",
    "The input is a cached DataFrame, so the ledger lacks the rows that its reader skipped or filtered out. "
    "Leave out cache() to count them.",
)


def is_cached(frame: DataFrame) -> bool:
    """Then its rows are to be used as they are, and not made again from what it came from."""
    try:
        return frame.storageLevel.useMemory or frame.storageLevel.useDisk
    except PySparkException:  # Databricks serverless has no cache.
        return False


@dataclass(frozen=True)
class RowSource:
    """The rows that `read` makes of each partition of `origin`, or the origin's own when there is no `read`.

    For files that we parse, the origin is the executor's tasks. Any other is a DataFrame, and needs Spark.
    Types are Spark's on both executors, since users know them by those names.
    """

    executor: Executor
    origin: Rows | DataFrame
    schema: StructType
    read: BatchFunction | None = None
    locate: Locate | None = None
    findings: tuple[Finding, ...] = ()
    check_unchanged: Callable[[], None] | None = None  # For files that Spark reads; runs on the driver.
    parsed: bool = False  # Whether FILE and OFFSET come straight from our parsers, and so are unique.
    has_places: bool = True  # False if its address is made of a row's values, and not of its place in a file.
    lenient: bool = False  # Whether a bad row is counted, where otherwise it would end the job.
    filtered: Literal["counted", "uncounted"] | None = None  # What became of the rows that `where` left out.
    heads: Mapping[str, Head] = field(default_factory=dict)  # For the columns that come from files.
    unread: tuple[str, ...] = ()  # The input's columns that the reader left out.
    files: Callable[[], list[InputFile]] = list  # Those that are read. The first call may hash them.
    passed: Mapping[str, str] = field(default_factory=dict)  # The old path of each file that an append skips.
    unreadable: Mapping[str, str] = field(default_factory=dict)  # The error for a column, if it is used.

    @classmethod
    def of(cls, rows: DataFrame | RowSource, executor: Executor | None = None) -> RowSource:
        """A DataFrame as a source: the source that made it, if it came straight from a reader."""
        if isinstance(rows, RowSource):
            return replace(rows, executor=executor or rows.executor)
        plain = cls(executor or SparkExecutor(rows.sparkSession), rows, rows.schema)
        source: RowSource | None = vars(rows).get("_sparkprep_source")
        if source is None:
            return plain
        if not is_cached(rows):
            return replace(source, executor=plain.executor)
        findings = source.findings
        if source.lenient or source.filtered == "counted":
            findings += (_CACHED,)
        return replace(
            plain, locate=source.locate, findings=findings, parsed=source.parsed, lenient=source.lenient
        )

    @property
    def address(self) -> tuple[str, str] | None:
        """Two columns that find a row again in a later pass."""
        return ADDRESS if ADDRESS[0] in self.schema.names else (FILE, OFFSET) if self.parsed else None

    def check_readable(self, names: Sequence[str]) -> None:
        for name in names:
            if name in self.unreadable:
                raise InputError(self.unreadable[name])

    def without_address(self) -> RowSource:
        """Spark then does not work it out."""
        if self.read is not None or self.address != ADDRESS:
            return self
        schema = StructType([each for each in self.schema if each.name not in ADDRESS])
        return replace(self, origin=self.frame().drop(*ADDRESS), schema=schema)

    def then(self, function: BatchFunction, schema: StructType) -> RowSource:
        """Fuse more work on. `function` is pickled, so it must not refer to a DataFrame."""
        fused = function if self.read is None else partial(_in_turn, self.read, function)
        return replace(self, read=fused, schema=schema)

    def select(self, names: Sequence[str]) -> RowSource:
        """Keep these columns and the reader's own, so that no others are read or sent."""
        wanted = {*names, *OWN}
        return self.in_order([name for name in self.schema.names if name in wanted])

    def in_order(self, names: Sequence[str]) -> RowSource:
        schema = StructType([self.schema[name] for name in names])
        if self.read is None:
            return replace(self, origin=self.frame().select(*map(column, names)), schema=schema)
        return self.then(partial(_selected, list(names)), schema)

    def only(self, fields: Sequence[tuple[str, ...]]) -> RowSource:
        """Tell the reader that of the structs in which these paths start, no other field is used."""
        return self

    def rows(self) -> Rows:
        """Every row, skipped ones included."""
        if isinstance(self.origin, Rows):
            start = replace(self.origin, executor=self.executor)
        else:
            start = on_spark(self.executor).rows_of(self.origin)
        return start if self.read is None else start.map(self.read, arrow_schema(self.schema))

    def frame(self) -> DataFrame:
        """The same as a DataFrame."""
        return on_spark(self.executor).frame(self.rows(), self.schema)

    def through(self, function: Callable[[DataFrame], DataFrame]) -> RowSource:
        """Apply something that only Spark can do. This ends the fusing."""
        frame = function(self.frame())
        return replace(self, origin=frame, schema=frame.schema, read=None)

    def for_user(self) -> DataFrame:
        """The good rows. Given this very DataFrame, `write` and `audit` still count the skipped ones."""
        frame = self.frame()
        if SKIPPED in self.schema.names:
            frame = frame.where(column(SKIPPED).isNull()).drop(SKIPPED)
        if ADDRESS[0] in self.schema.names:
            frame = frame.drop(*ADDRESS)
        vars(frame)["_sparkprep_source"] = self
        return frame


def _in_turn(first: BatchFunction, then: BatchFunction, batches: Batches) -> Batches:
    return then(first(batches))


def _selected(names: list[str], batches: Batches) -> Batches:
    return (batch.select(names) for batch in batches)
