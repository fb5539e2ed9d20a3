"""Our own parsers as a source: each of the executor's tasks reads some byte ranges of the files."""

from __future__ import annotations

import pickle
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from sparkprep.columnar import compiled
from sparkprep.executors.base import Batches, Executor, Rows, work_of
from sparkprep.finding import Finding, serious
from sparkprep.formats.files.byte_ranges import (
    MOST_READERS,
    ByteRange,
    plan,
    shared_streams,
    spread,
    task_count,
    weight,
)
from sparkprep.formats.files.column_names import FILE, OFFSET
from sparkprep.formats.files.listing import parent
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.json_types import JsonShape
from sparkprep.formats.jsonl import SAMPLE_BYTES, SAMPLE_FILES, JsonLines, JsonSurvey, is_json_lines
from sparkprep.formats.reading import FileReading
from sparkprep.formats.tables.arrow import TableFile, Tables
from sparkprep.formats.text import Documents
from sparkprep.reading.request import Reader, Request
from sparkprep.reading.source import RowSource
from sparkprep.storage import Location

LARGE_FILE_BYTES = 32 << 20
Ranges = Iterator[tuple[TextFile, int, int | None]]


@dataclass(frozen=True)
class Scan:
    """A source's `read`: from its origin's batches to byte ranges, and from those to rows."""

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
        reading = self.read.reading.only(fields)
        return replace(self, read=replace(self.read, reading=reading), schema=spark_schema(reading))


def spark_schema(reading: FileReading) -> StructType:
    return from_arrow_schema(reading.schema, prefer_timestamp_ntz=True)


def range_source(
    reader: Reader, request: Request, files: Sequence[TextFile], reading: FileReading
) -> FileSource:
    divisible, cores = not isinstance(reading.parser, Documents), reader.executor.cores
    count = request.partitions or task_count(files, cores)
    streams = {} if isinstance(reading.parser, Tables) else shared_streams(files, min(count, cores))
    tasks = plan(files, count, divisible, streams)
    is_json = isinstance(reading.parser, JsonLines)
    findings = unsplit_findings(files, is_json, streams, cores) if divisible else ()
    if reader.previews:
        tasks = spread(files, divisible, is_cut=isinstance(reading.parser, JsonLines | JsonSurvey))
    return task_source(reader.executor, files, tasks, reading, findings)


def surveyed(
    reader: Reader,
    parser: JsonLines,
    files: Sequence[TextFile],
    source_of: Callable[[FileReading], RowSource],
) -> JsonLines:
    """The parser with the columns of all the rows. That takes a pass, unless the driver has seen them all."""
    is_small = len(files) <= SAMPLE_FILES and sum(file.size for file in files) < SAMPLE_BYTES // 4
    if is_small and not any(file.compression for file in files):
        return parser
    # A preview surveys only the ranges that it reads. These files cannot be read in part.
    if reader.previews and (parser.under or not files[0].location.filesystem or not is_json_lines(files[0])):
        return parser
    key = (parser.under, *((str(file), file.size, file.modified) for file in files))
    if key not in reader.shapes:
        rows = source_of(FileReading(JsonSurvey(parser.under), ["shape"])).rows()
        found = (replace(rows, size=0) if reader.previews else rows).collect()
        shapes = {file.name: JsonShape() for file in files}
        for row in found.sort_by(OFFSET).to_pylist():
            shapes[row[FILE]].merge(pickle.loads(row["shape"]))
        reader.shapes[key] = {str(file): shapes[file.name] for file in files}
    return parser.fitting(reader.shapes[key])


def task_source(
    executor: Executor,
    files: Sequence[TextFile],
    tasks: list[list[ByteRange]],
    reading: FileReading,
    findings: tuple[Finding, ...],
) -> FileSource:
    origin, scan = range_tasks(executor, files, tasks), Scan(own_ranges, reading)
    return FileSource(
        executor, origin, spark_schema(reading), scan, _Locator.of(files), findings, parsed=True
    )


def range_tasks(executor: Executor, files: Sequence[TextFile], tasks: list[list[ByteRange]]) -> Rows:
    """Tasks from whose rows `own_ranges` gives their byte ranges."""
    work = [[(files[index], start, stop) for index, start, stop in task] for task in tasks]
    return executor.tasks(work, sum(map(weight, files)))


def own_ranges(tasks: Batches) -> Ranges:
    for ranges in work_of(tasks):
        compiled.expect(sum((stop or file.size) - start for file, start, stop in ranges))
        yield from ranges


@dataclass(frozen=True)
class _Locator:
    """Names a row's place. Every task has a copy, so it holds the folders that names start from, and no files."""

    bases: dict[str, Location]  # By the start of the names that lie there.
    kind: type[TextFile]
    encoding: str

    @classmethod
    def of(cls, files: Sequence[TextFile]) -> _Locator:
        bases: dict[str, Location] = {}
        for folder, location in {posixpath.dirname(file.name): file.location for file in files}.items():
            base = parent(location)
            while folder and base.shown.partition("?")[0].endswith(f"/{posixpath.basename(folder)}"):
                folder, base = posixpath.dirname(folder), parent(base)
            bases[f"{folder}/" if folder else ""] = base
        return cls(bases, TableFile if isinstance(files[0], TableFile) else TextFile, files[0].encoding)

    def __call__(self, name: str, offset: int) -> str:
        start = max((start for start in self.bases if name.startswith(start)), key=len, default=None)
        if start is None:  # A query has changed the column of names.
            return name
        base, rest = self.bases[start], name.removeprefix(start)
        location = replace(base / rest, shown=rest) if base.shown == "." else base / rest
        return self.kind.of(location, self.encoding).place(offset) if location.exists() else name


def unsplit_findings(
    files: Sequence[TextFile],
    is_json: bool = False,
    streams: Mapping[int, int] | None = None,
    available: int = 1,
) -> tuple[Finding, ...]:
    index, file = max(enumerate(files), key=lambda each: each[1].size)
    if file.size < LARGE_FILE_BYTES:
        return ()
    if is_json and not is_json_lines(file):
        cause, remedy = "is not JSON Lines", "Save it with one object on each line"
    elif file.compression:
        cause, remedy = "is compressed", "Decompress it, or save it as several files"
        if readers := (streams or {}).get(index):
            shared = f"{file} ({file.size >> 20:,} MiB) {cause}, so only {readers} cores read it. {remedy}."
            return (serious("unsplit_file", shared),) if readers == MOST_READERS < available else ()
    elif not file.is_seekable():
        cause, remedy = "is not in UTF-8", "Save it as UTF-8"
    else:
        return ()
    alone = f"{file} ({file.size >> 20:,} MiB) {cause}, so it cannot be split: one core reads it. {remedy}."
    return (serious("unsplit_file", alone),)
