"""An input's rows, and what is known of them before they are read.

A reader's rows are born in a Python worker, so a `RowSource` keeps the reading as a function that later work
is fused onto. On Spark, sending them to the JVM and back would cost more than parsing them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import DataType, NumericType, StringType, StructField, StructType

from sparkprep.dataset.progress.input_files import InputFile
from sparkprep.errors import InputError
from sparkprep.executors.base import Batches, BatchFunction, Executor, Rows
from sparkprep.executors.columns import arrow_schema
from sparkprep.executors.spark import SparkExecutor, column, on_spark
from sparkprep.finding import Finding, serious
from sparkprep.formats.files.column_names import ADDRESS, FILE, OFFSET, OWN, SKIPPED
from sparkprep.formats.json_types import FieldPath
from sparkprep.formats.reading import FileReading, Head

Locate = Callable[[str, int], str]  # From FILE and OFFSET to "a.csv, line 8". It runs in the tasks.
# For each column, the column or dotted field that it comes from, or the type of the nulls that fill it.
Origins = dict[str, str | DataType]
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
    is_rough: bool = False  # Whether its ADDRESS has only the start of each row's block. See `numbered`.
    lenient: bool = False  # Whether a bad row is counted, where otherwise it would end the job.
    filtered: Literal["counted", "uncounted"] | None = None  # What became of the rows that `where` left out.
    heads: Mapping[str, Head] = field(default_factory=dict)  # For the columns that come from files.
    unread: tuple[str, ...] = ()  # The input's columns that the reader left out.
    files: Callable[[], list[InputFile]] = list  # Those that are read. The first call may hash them.
    table: InputFile | None = None  # The version of a Delta or Iceberg table that is read.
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
        if self.is_rough:
            return None
        return ADDRESS if ADDRESS[0] in self.schema.names else (FILE, OFFSET) if self.parsed else None

    def check_readable(self, names: Sequence[str]) -> None:
        for name in names:
            if name in self.unreadable:
                raise InputError(self.unreadable[name])

    def without_address(self) -> RowSource:
        """Spark then does not work it out."""
        if self.read is not None or ADDRESS[0] not in self.schema.names:
            return self
        schema = StructType([each for each in self.schema if each.name not in ADDRESS])
        return replace(self, origin=self.frame().drop(*ADDRESS), schema=schema, is_rough=False)

    def numbered(self) -> RowSource:
        """A rough address made exact, at the cost of a shuffle. Spark reads the rows of a block in order."""
        if not self.is_rough:
            return self
        (file, index), turn = ADDRESS, "_turn_in_task"
        number = F.row_number().over(Window.partitionBy(file).orderBy(index, turn)).cast("long") - 1
        frame = self.frame().withColumn(turn, F.monotonically_increasing_id())
        frame = on_spark(self.executor).persist(frame.withColumn(index, number).drop(turn))
        return replace(self, origin=frame, schema=frame.schema, read=None, is_rough=False)

    def then(self, function: BatchFunction, schema: StructType) -> RowSource:
        """Fuse more work on. `function` is pickled, so it must not refer to a DataFrame."""
        fused = function if self.read is None else partial(_in_turn, self.read, function)
        return replace(self, read=fused, schema=schema)

    def select(self, names: Sequence[str], fields: Sequence[FieldPath] = ()) -> RowSource:
        """Keep these columns and the reader's own, so that no others are read or sent.

        Of the structs in which `fields` start, no other field is used.
        """
        wanted = {*names, *OWN}
        if not isinstance(self.read, FileReading):
            return self.arranged({name: name for name in self.schema.names if name in wanted})
        reading = self.read.select([name for name in self.read.names if name in wanted], fields)
        return replace(self, read=reading, schema=spark_schema(reading.schema))

    def arranged(self, origins: Origins) -> RowSource:
        """These columns in this order, and then the reader's own."""
        origins = origins | {name: name for name in self.schema.names if name in OWN}
        if [*origins] == [*origins.values()] == self.schema.names:
            return self
        known = _fields(self.schema)
        paths, schema = [], StructType()
        for name, origin in origins.items():
            path, each = known[origin] if isinstance(origin, str) else ((), StructField(name, origin))
            paths.append(path)
            schema.add(name, each.dataType, each.nullable or bool(path[1:]), each.metadata)
        if self.read is not None:
            return self.then(partial(_arranged, paths, arrow_schema(schema)), schema)
        values = [
            value_at(path) if path else F.lit(None).cast(each.dataType)
            for path, each in zip(paths, schema, strict=True)
        ]
        return replace(self, origin=self.frame().select(*values).toDF(*origins), schema=schema)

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


def spark_schema(schema: pa.Schema) -> StructType:
    return from_arrow_schema(schema, prefer_timestamp_ntz=True)


def _in_turn(first: BatchFunction, then: BatchFunction, batches: Batches) -> Batches:
    return then(first(batches))


def _arranged(paths: Sequence[FieldPath], schema: pa.Schema, batches: Batches) -> Batches:
    for batch in batches:
        arrays = [
            reduce(_field, path[1:], batch[path[0]]) if path else pa.nulls(len(batch), type_)
            for path, type_ in zip(paths, schema.types, strict=True)
        ]
        yield pa.RecordBatch.from_arrays(arrays, schema.names)


# Columns as users name them: a struct's field by its dotted name, and numbers as text


def nested_types(schema: StructType) -> dict[str, DataType]:
    """The fields inside structs, at any depth, by dotted name. A column that has such a name hides the field."""
    return {name: each.dataType for name, (path, each) in _fields(schema).items() if path[1:]}


def variants(schema: StructType) -> dict[str, FieldPath]:
    return {
        name: path for name, (path, each) in _fields(schema).items() if each.dataType.typeName() == "variant"
    }


def roots(schema: StructType, names: Iterable[str]) -> list[str]:
    """The columns that are, or hold, these."""
    known = _fields(schema)
    return [known[name][0][0] if name in known else name for name in names]


def value_at(path: FieldPath) -> Column:
    return reduce(Column.getField, path[1:], column(path[0]))


def picked(source: RowSource, names: Sequence[str]) -> RowSource:
    """`source.select`, in which a dotted name gives a column of that name."""
    wanted = set(names)
    paths = {name: path for name, (path, _) in _fields(source.schema).items() if name in wanted}
    columns = [path[0] for path in paths.values()]
    source.check_readable(columns)
    source = source.select(columns, [path for path in paths.values() if path[0] not in wanted])
    return source.arranged({name: name for name in paths})


def with_numbers_as_text(source: RowSource, names: Sequence[str | None]) -> RowSource:
    """Arrow spells them, so that every format gives one text: 1.0 is "1", and NaN is no text."""
    numbers = [f.name for f in source.schema if f.name in names and isinstance(f.dataType, NumericType)]
    if not numbers:
        return source

    def spell(batches: Batches) -> Batches:
        for batch in batches:
            named = zip(batch.schema.names, batch.columns, strict=True)
            arrays = [_spelled(array) if name in numbers else array for name, array in named]
            yield pa.RecordBatch.from_arrays(arrays, batch.schema.names)

    fields = [StructField(f.name, StringType()) if f.name in numbers else f for f in source.schema]
    return source.then(spell, StructType(fields))


def _spelled(numbers: pa.Array) -> pa.Array:
    text = numbers.cast(pa.string())
    if not pa.types.is_floating(numbers.type):
        return text
    # Arrow would write a long whole number with an exponent.
    is_whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 2.0**53))
    whole = numbers.cast(pa.int64(), safe=False).cast(pa.string())
    return pc.if_else(pc.is_nan(numbers), None, pc.if_else(is_whole, whole, text))


def _field(structs: pa.Array, name: str) -> pa.Array:
    return pc.struct_field(structs, [structs.type.get_field_index(name)])


def _fields(struct: StructType, above: FieldPath = ()) -> dict[str, tuple[FieldPath, StructField]]:
    """Each column, and each field inside one, by its dotted name. The outermost of one name wins."""
    found = {".".join((*above, each.name)): ((*above, each.name), each) for each in struct}
    for path, each in list(found.values()):
        if isinstance(each.dataType, StructType):
            found |= {
                name: inner for name, inner in _fields(each.dataType, path).items() if name not in found
            }
    return found
