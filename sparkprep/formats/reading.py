"""Files cut into byte ranges, ranges packed into tasks of about equal work, and the rows of those ranges."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar import compiled
from sparkprep.columnar.ragged import from_numpy, is_list, is_string, strings_from
from sparkprep.errors import InputError
from sparkprep.formats.files.column_names import FILE, OFFSET, SKIPPED
from sparkprep.formats.files.parsing import Parser, reasons, without
from sparkprep.formats.files.selection import partition_values
from sparkprep.formats.files.text_file import BLOCK_BYTES, TextFile, changed
from sparkprep.formats.json_types import FieldPath, pruned
from sparkprep.formats.jsonl import JsonLines
from sparkprep.formats.tables import Tables
from sparkprep.formats.text import Documents, PlainLines

SMALLEST_TASK, LARGEST_TASK = 2 << 20, 128 << 20
MOST_READERS = 8  # Of one compressed file. Each decompresses all that lies before its range.
_ROUNDS, _FEW_TASKS, _WHOLE_SHARD_TASK = 4, 8, 64 << 20


class ByteRange(NamedTuple):
    file: TextFile
    start: int = 0
    stop: int | None = None  # None is the end of the file.


Tasks = list[list[ByteRange]]


@dataclass(frozen=True, kw_only=True)
class Pair(TextFile):
    """A source file with the target whose lines pair up with its own, as one range of the source sees it."""

    target: TextFile
    target_start: int = 0
    passed: int = 0  # Lines from `target_start` on that belong to earlier ranges.
    left: int = 0  # The target's lines after those. The source may have more, which are blank.

    @property
    def weight(self) -> int:
        return super().weight + self.target.weight

    def is_seekable(self) -> bool:
        return super().is_seekable() and self.target.is_seekable()

    def check_unchanged(self) -> None:
        super().check_unchanged()
        self.target.check_unchanged()


def task_count(files: Sequence[TextFile], cores: int) -> int:
    """Whole rounds of the cores, but fewer tasks when there is too little to share.

    A killed job loses the round that it was in. So there are several, as far as that leaves no shards to merge.
    """
    total = sum(file.weight for file in files)
    spare = max(total // _WHOLE_SHARD_TASK, min(_FEW_TASKS, total // (2 * SMALLEST_TASK))) // cores
    rounds = max(-(-total // (cores * LARGEST_TASK)), min(_ROUNDS, spare))
    return max(1, min(cores * rounds, total // SMALLEST_TASK))


def shared_streams(files: Sequence[TextFile], cores: int) -> dict[int, int]:
    """The compressed files that would leave cores idle, by index, and how many tasks should read each.

    Not bzip2, which takes longer to decompress than most jobs take to do the rest.
    """
    share = max(SMALLEST_TASK, sum(file.weight for file in files) / cores)
    readers = {
        index: min(MOST_READERS, round(file.weight / share))
        for index, file in enumerate(files)
        if file.compression not in (None, "bz2")
    }
    return {index: count for index, count in readers.items() if count > 1}


def plan(
    files: Sequence[TextFile], tasks: int, divisible: bool = True, streams: Mapping[int, int] | None = None
) -> Tasks:
    """At most `tasks` runs of splits. End to end they are the files in order.

    A compressed file is one split, unless it is among the `streams`: see `shared_streams`.
    """
    share = sum(file.weight for file in files) / tasks
    runs: Tasks = [[] for _ in range(tasks)]
    done = 0
    for index, file in enumerate(files):
        size = file.weight
        pieces, length = 1, file.size
        if divisible and streams and index in streams:
            pieces, length = streams[index], file.estimated_length()
        elif divisible and not file.compression:
            pieces = max(
                1, min(file.size, round(size / share) if size > 4 * share else round(4 * size / share))
            )
            pieces = 1 if size <= share / 2 or tasks == 1 else pieces
        for piece in range(pieces):
            run = runs[min(tasks - 1, int((done + size * (piece + 0.5) / pieces) / share))]
            start = run.pop().start if run and run[-1].file is file else length * piece // pieces
            stop = length * (piece + 1) // pieces if piece + 1 < pieces else None
            run.append(ByteRange(file, start, stop))
        done += size
    return [run for run in runs if run]


def work_in(tasks: Iterable[pa.RecordBatch]) -> Iterator[list[ByteRange]]:
    """The ranges of each task. A task is a row, which has the `content` of its one file if Spark fetched that."""
    for task in (batch.slice(row, 1).to_pylist()[0] for batch in tasks for row in range(batch.num_rows)):
        ranges = pickle.loads(task["work"])
        yield [ByteRange(filled(ranges[0].file, task))] if "content" in task else ranges


def filled(file: TextFile, row: Mapping[str, Any], prefix: str = "") -> TextFile:
    """The file with the content that Spark fetched."""
    modified = row[f"{prefix}modified"]
    if row[f"{prefix}length"] != file.size or (modified and modified != (file.modified or 0) // 1_000_000):
        raise changed(file)
    if isinstance(file, Pair):
        file = replace(file, target=filled(file.target, row, "target_"))
    return replace(file, content=bytes(row[f"{prefix}content"]))


# A parser's rows as batches of about 1 MB, with columns for each row's file, offset and fault

OWN_FIELDS = [pa.field(FILE, pa.string()), pa.field(OFFSET, pa.int64()), pa.field(SKIPPED, pa.string())]


@dataclass(frozen=True)
class FileReading:
    """A parser, and which columns are wanted of it. Those that it lacks come from the file's folders."""

    parser: Parser
    names: Sequence[str]
    skip: bool = False
    types: Mapping[str, pa.DataType] = field(default_factory=dict)  # Of those columns, where it is not text.

    @property
    def schema(self) -> pa.Schema:
        parsed = {each.name: each for each in self.parser.schema}
        fields = [parsed.get(name, (name, self.types.get(name, pa.string()))) for name in self.names]
        return pa.schema([*fields, *OWN_FIELDS])

    def select(self, names: Sequence[str], fields: Sequence[FieldPath] = ()) -> FileReading:
        """Only these columns, and of those in which `fields` start, only these fields. Nothing else can fail."""
        parser = self.parser
        if fields and isinstance(parser, JsonLines):
            whole = [(name,) for name in names if name not in {path[0] for path in fields}]
            parser = replace(parser, schema=pa.schema(pruned(pa.struct(parser.schema), [*fields, *whole])))
        return replace(self, parser=parser, names=list(names))

    def __call__(self, tasks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return self.batches(_announced(tasks))

    def batches(self, ranges: Iterable[ByteRange]) -> Iterator[pa.RecordBatch]:
        schema = self.schema
        return _joined(batch for each in ranges for batch in self._read(each, schema))

    def _read(self, part: ByteRange, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        file, start, stop = part
        file.check_unchanged()
        if (start or stop is not None) and not file.compression and not file.is_seekable():
            # Only now is its encoding known. The first range takes the whole file.
            if start:
                return
            stop = None
        known = set(self.parser.schema.names)
        parsed = [name for name in self.names if name in known]
        from_path = {"label": file.name.split("/")[0].strip()} | partition_values(file.name)
        for rows in self.parser.parse(file.in_memory(), start, stop, parsed):
            if rows.faults and not self.skip:
                row, fault = min(rows.faults.items())
                file.check_unchanged()
                blamed, offset = fault.at or (file, int(rows.offsets[row]))
                raise InputError(fault.message(blamed.place(offset)))
            count = len(rows.offsets)
            for name in set(self.names) - known:
                column = _repeated(from_path.get(name), count)
                rows.columns[name] = column.cast(self.types[name]) if name in self.types else column
            columns = [without(rows.columns[name], rows.faults) for name in self.names]
            own = [_repeated(file.name, count), from_numpy(rows.offsets.astype(np.int64))]
            yield pa.RecordBatch.from_arrays([*columns, *own, reasons(rows.faults, count)], schema=schema)
        file.check_unchanged()


def _announced(tasks: Iterable[pa.RecordBatch]) -> Iterator[ByteRange]:
    for ranges in work_in(tasks):
        compiled.expect(sum((stop or file.size) - start for file, start, stop in ranges))
        yield from ranges


def _repeated(text: str | None, count: int) -> pa.Array:
    if text is None:
        return pa.nulls(count, pa.string())
    data = text.encode(errors="replace")
    return strings_from(np.frombuffer(data * count, np.uint8), np.arange(count + 1) * len(data))


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Small files share a batch, since every later step has a cost per batch."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        weight = batch.get_total_buffer_size()
        if held and (size + weight > BLOCK_BYTES or len(held) >= 1000):
            yield from pa.Table.from_batches(held).combine_chunks().to_batches()
            held, size = [], 0
        if weight > BLOCK_BYTES // 2 and not held and batch.num_rows:
            yield batch
        elif batch.num_rows:
            held.append(batch)
            size += weight
    if held:
        yield from pa.Table.from_batches(held).combine_chunks().to_batches()


# The first values of a column, read on the driver. They depend on the files alone, not on the partitioning

FILES, ROWS, BYTES = 4, 2000, 1 << 18  # How many files are sampled, and how much of each.


@dataclass(frozen=True)
class Head:
    files: Sequence[TextFile]
    parser: Parser | None  # None for Parquet that Spark reads.
    column: str

    def sample(self) -> Iterator[tuple[TextFile, list[str]]]:
        """A few files, evenly spaced, each with its first texts. Faults are left for the job to report."""
        files = [f for f in self.files if f.size and (f.location.filesystem or f.content is not None)]
        is_plain = isinstance(self.parser, PlainLines | Documents)  # Then the texts are lines.
        for file in files[:: -(-len(files) // FILES) or 1]:
            with suppress(InputError, OSError, pa.ArrowException):
                yield file, _lines(file) if is_plain else _texts(self._values(file))

    def _values(self, file: TextFile) -> pa.Array:
        parser = self.parser or Tables.of([file], parquet=True)
        parts = parser.parse(file, 0, None, [self.column]) if self.column in parser.schema.names else ()
        return next((rows.columns[self.column] for rows in parts), pa.nulls(0))


def heads_of(files: Sequence[TextFile], parser: Parser | None, columns: Sequence[str]) -> dict[str, Head]:
    return {name: Head(files, parser, name) for name in columns}


def _lines(file: TextFile) -> list[str]:
    _, data = next(file.chunks(step=BYTES), (0, b""))
    lines = (
        data.replace(b"\r\n", b"\n").replace(file.newline(), b"\n").decode(errors="replace").split("\n", ROWS)
    )
    is_cut = len(lines) > ROWS or len(data) > BYTES // 4
    return lines[: -1 if is_cut and lines[1:] else None]


def _texts(values: pa.Array) -> list[str]:
    values = values[:ROWS]
    values = values.flatten()[: 20 * ROWS] if is_list(values.type) else values
    if not is_string(values.type):
        return []
    data = values.drop_null().cast(pa.large_binary())
    within = pc.less(pc.subtract(pc.cumulative_sum(sizes := pc.binary_length(data)), sizes), BYTES)
    return [each[:BYTES].decode(errors="replace") for each in data.filter(within).to_pylist()]
