"""Work on files in the executor's tasks, each of which has some byte ranges: parsing them, and hashing them."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkprep.dataset.progress.input_files import PIECE_BYTES, InputFile, identified, piece_hashes
from sparkprep.executors.base import Batches, Rows
from sparkprep.finding import Finding, serious
from sparkprep.formats.files.column_names import FILE, OFFSET
from sparkprep.formats.files.parsing import Parser
from sparkprep.formats.files.selection import ChosenFiles
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.json_types import JsonShape
from sparkprep.formats.jsonl import SAMPLE_BYTES, SAMPLE_FILES, JsonLines, JsonSurvey, is_json_lines
from sparkprep.formats.reading import (
    MOST_READERS,
    ByteRange,
    FileReading,
    Pair,
    Tasks,
    plan,
    shared_streams,
    task_count,
    work_in,
)
from sparkprep.formats.tables import TableFile
from sparkprep.formats.text import Documents
from sparkprep.reading.previews import spread
from sparkprep.reading.request import NothingNew, Reader, Request
from sparkprep.reading.source import RowSource, spark_schema
from sparkprep.reading.spark_sources import MAX_FILE_BYTES, fetched
from sparkprep.storage import Location

LARGE_FILE_BYTES = 32 << 20


def is_fetched(files: Sequence[TextFile]) -> bool:
    """Whether only Spark reaches these files."""
    targets = [file.target for file in files if isinstance(file, Pair)]
    return not all(file.location.filesystem for file in [*files, *targets])


def planned(
    reader: Reader, request: Request, files: Sequence[TextFile], parser: Parser
) -> tuple[Tasks, tuple[Finding, ...]]:
    """The byte ranges of each task, and a warning if a large file leaves cores idle."""
    cores = reader.executor.cores
    count = request.partitions or task_count(files, cores)
    if is_fetched(files):
        return plan(files, count, divisible=False), ()
    if isinstance(parser, Documents):
        return spread(files, False, False) if reader.previews else plan(files, count, divisible=False), ()
    streams = {} if isinstance(files[0], TableFile) else shared_streams(files, min(count, cores))
    findings = unsplit_findings(files, isinstance(parser, JsonLines), streams, cores)
    if reader.previews:
        return spread(files, True, is_cut=isinstance(parser, JsonLines)), findings
    return plan(files, count, streams=streams), findings


def file_source(
    reader: Reader, partitions: int | None, folder: Location, tasks: Tasks, reading: FileReading
) -> RowSource:
    """The rows of these ranges. The files' names start from `folder`."""
    origin = _spread(reader, tasks)
    if partitions and not isinstance(origin, Rows):
        origin = origin.repartition(partitions)
    kind = TableFile if isinstance(tasks[0][0].file, TableFile) else TextFile
    locate = partial(_place, folder, kind, tasks[0][0].file.encoding)
    return RowSource(reader.executor, origin, spark_schema(reading.schema), reading, locate, parsed=True)


def _spread(reader: Reader, tasks: Tasks) -> Rows | DataFrame:
    """The rows of which `work_in` makes ranges. Spark fetches each file whole, and makes its own tasks."""
    files = [file for task in tasks for file, start, _ in task if not start]
    if is_fetched(files):
        return fetched(reader, files)
    return reader.executor.tasks(tasks, sum(file.weight for file in files))


def _place(folder: Location, kind: type[TextFile], encoding: str, name: str, offset: int) -> str:
    """Every task has a copy of these arguments, so they hold no list of files."""
    location = replace(folder / name, shown=name) if folder.shown == "." else folder / name
    with suppress(OSError, pa.ArrowException):  # The files are in several stores, and share no folder.
        if folder.filesystem and location.info().is_file:
            return kind.of(location, encoding).place(offset)
    return f"{name}, byte {offset}"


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


def unsplit_findings(
    files: Sequence[TextFile], is_json: bool, streams: Mapping[int, int], available: int
) -> tuple[Finding, ...]:
    index, file = max(enumerate(files), key=lambda each: each[1].size)
    if file.size < LARGE_FILE_BYTES:
        return ()
    if is_json and not is_json_lines(file):
        cause, remedy = "is not JSON Lines", "Save it with one object on each line"
    elif file.compression:
        cause, remedy = "is compressed", "Decompress it, or save it as several files"
        if readers := streams.get(index):
            shared = f"{file} ({file.size >> 20:,} MiB) {cause}, so only {readers} cores read it. {remedy}."
            return (serious("unsplit_file", shared),) if readers == MOST_READERS < available else ()
    elif not file.is_seekable():
        cause, remedy = "is not in UTF-8", "Save it as UTF-8"
    else:
        return ()
    alone = f"{file} ({file.size >> 20:,} MiB) {cause}, so it cannot be split: one core reads it. {remedy}."
    return (serious("unsplit_file", alone),)


# Files are hashed, so that an append can leave out those that an earlier run read

_PIECES = pa.schema({"file": pa.string(), "start": pa.int64(), "hashes": pa.list_(pa.string())})


def admitted(
    reader: Reader, *sides: ChosenFiles
) -> tuple[Sequence[ChosenFiles], Callable[[], list[InputFile]], dict[str, str]]:
    """The inputs without the files to skip, and the `files` and `passed` of their `RowSource`.

    A pair of aligned files is read if either of them is new. A file keeps the name and the format that it has
    among all the input's files.
    """
    groups = cache(lambda: list(zip(*(_identified(reader, side) for side in sides), strict=True)))
    new, passed = [], dict[str, str]()
    for place in range(len(sides[0].files)):
        group = groups()[place] if reader.earlier else ()
        known = {file.path: old for file in group if reader.earlier and (old := reader.earlier(file))}
        if known and all(file.path in known for file in group):
            passed |= known
        else:
            new.append(place)
    if passed and not new:
        raise NothingNew(passed)
    left = [replace(each, files=[each.files[n] for n in new], is_whole=False) for each in sides]
    return left if passed else sides, lambda: [file for place in new for file in groups()[place]], passed


def _identified(reader: Reader, chosen: ChosenFiles) -> list[InputFile]:
    if is_fetched(chosen.files):
        pieces = [ByteRange(file) for file in chosen.files if file.size <= MAX_FILE_BYTES]
    else:
        pieces = [piece for file in chosen.files for piece in _pieces(ByteRange(file))]
    by_file: dict[str, list[Any]] = {}
    if count := min(task_count(chosen.files, reader.executor.cores), len(pieces)):
        origin = _spread(reader, [pieces[task::count] for task in range(count)])
        found = RowSource(reader.executor, origin, spark_schema(_PIECES), _hashed).rows().collect()
        for row in found.sort_by("start").to_pylist():
            by_file.setdefault(row["file"], []).append(row["hashes"])
    return identified(chosen, by_file)


def _pieces(part: ByteRange) -> list[ByteRange]:
    starts = range(part.start, part.stop or part.file.size or 1, PIECE_BYTES)
    return [ByteRange(part.file, start, start + PIECE_BYTES) for start in starts]


def _hashed(tasks: Batches) -> Batches:
    for ranges in work_in(tasks):
        files, starts, _ = zip(*(piece for each in ranges for piece in _pieces(each)), strict=True)
        with ThreadPoolExecutor(16) as pool:  # An object store takes a request for each block.
            hashes = list((map if files[0].location.is_local else pool.map)(piece_hashes, files, starts))
        yield pa.record_batch([[file.location.shown for file in files], starts, hashes], schema=_PIECES)
