"""Our own parsers as a source: Spark hands out task numbers, and each task reads its byte ranges."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from sparkprep.formats.files.byte_ranges import (
    MOST_READERS,
    ByteRange,
    plan,
    shared_streams,
    task_count,
    weight,
)
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.jsonl import JsonLines, is_json_lines
from sparkprep.formats.reading import FileReading
from sparkprep.formats.tables.arrow import Tables
from sparkprep.formats.text import Documents
from sparkprep.spark.reading.request import Request
from sparkprep.spark.row_source import Batches, RowSource
from sparkprep.spark.session.cluster import cores, task_frame

LARGE_FILE_BYTES = 32 << 20
Ranges = Iterator[tuple[TextFile, int, int | None]]


@dataclass(frozen=True)
class Scan:
    """A source's `read`: from the frame's batches to byte ranges, and from those to rows."""

    ranges: Callable[[Batches], Ranges]
    reading: FileReading

    def __call__(self, batches: Batches) -> Batches:
        return self.reading.batches(self.ranges(batches))


class FileSource(RowSource):
    def select(self, names: Sequence[str]) -> RowSource:
        """Columns that are not wanted are not parsed, so nothing in them can fail."""
        if not isinstance(self.read, Scan):
            return super().select(names)
        wanted = set(names)
        reading = self.read.reading.select([name for name in self.read.reading.names if name in wanted])
        return replace(self, read=replace(self.read, reading=reading), schema=spark_schema(reading))

    def only(self, fields: Sequence[tuple[str, ...]]) -> RowSource:
        if not isinstance(self.read, Scan):
            return self
        return replace(self, read=replace(self.read, reading=self.read.reading.only(fields)))


def spark_schema(reading: FileReading) -> StructType:
    return from_arrow_schema(reading.schema, prefer_timestamp_ntz=True)


def range_source(request: Request, files: list[TextFile], reading: FileReading) -> FileSource:
    divisible = not isinstance(reading.parser, Documents)
    available = cores(request.spark)
    count = request.partitions or task_count(files, available)
    streams = {} if isinstance(reading.parser, Tables) else shared_streams(files, min(count, available))
    tasks = plan(files, count, divisible, streams)
    is_json = isinstance(reading.parser, JsonLines)
    warnings = unsplit_warnings(files, is_json, streams, available) if divisible else ()
    return task_source(request.spark, files, tasks, reading, warnings)


def task_source(
    spark: SparkSession,
    files: Sequence[TextFile],
    tasks: list[list[ByteRange]],
    reading: FileReading,
    warnings: tuple[str, ...],
) -> FileSource:
    def locate(name: str, offset: int) -> str:
        return next((file.place(offset) for file in files if file.name == name), name)

    schema = spark_schema(reading)
    scan = Scan(task_ranges(files, tasks), reading)
    frame, size = task_frame(spark, len(tasks)), sum(map(weight, files))
    return FileSource(frame, schema, scan, locate, warnings, len(tasks), size, parsed=True)


def task_ranges(files: Sequence[TextFile], tasks: list[list[ByteRange]]) -> Callable[[Batches], Ranges]:
    def ranges(batches: Batches) -> Ranges:
        for batch in batches:
            for number in batch.column(0).to_pylist():
                yield from ((files[index], start, stop) for index, start, stop in tasks[number])

    return ranges


def unsplit_warnings(
    files: Sequence[TextFile],
    is_json: bool = False,
    streams: Mapping[int, int] | None = None,
    available: int = 1,
) -> tuple[str, ...]:
    index, file = max(enumerate(files), key=lambda each: each[1].size)
    if file.size < LARGE_FILE_BYTES:
        return ()
    if is_json and not is_json_lines(file):
        cause, remedy = "is not JSON Lines", "Save it with one object on each line"
    elif file.compression:
        cause, remedy = "is compressed", "Decompress it, or save it as several files"
        if readers := (streams or {}).get(index):
            shared = f"{file} ({file.size >> 20:,} MiB) {cause}, so only {readers} cores read it. {remedy}."
            return (shared,) if readers == MOST_READERS < available else ()
    elif not file.is_seekable():
        cause, remedy = "is not in UTF-8", "Save it as UTF-8"
    else:
        return ()
    return (f"{file} ({file.size >> 20:,} MiB) {cause}, so it cannot be split: one core reads it. {remedy}.",)
