"""`read_parallel`: two line-aligned files as pairs.

Lines are counted once, a number for each byte range. Each task then knows where its target lines begin.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pyarrow as pa

from sparkprep.errors import InputError
from sparkprep.executors.base import Batches, Rows
from sparkprep.executors.spark import on_spark
from sparkprep.formats.files.byte_ranges import plan, task_count
from sparkprep.formats.files.selection import choose
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.head import Head
from sparkprep.formats.reading import FileReading
from sparkprep.formats.text import LineCount, Pair, Parallel, PlainLines, aligned, count_lines, pair_up
from sparkprep.reading import binary_files
from sparkprep.reading.admission import admitted
from sparkprep.reading.opening import is_fetched, list_paths
from sparkprep.reading.ranges import Ranges, own_ranges, range_tasks, task_source, unsplit_findings
from sparkprep.reading.request import Paths, Reader, Request, for_users
from sparkprep.reading.source import RowSource

_COUNTS = pa.schema(
    {"name": pa.string(), "start": pa.int64(), "ours": pa.list_(pa.int64()), "theirs": pa.list_(pa.int64())}
)


def read_parallel_source(
    reader: Reader,
    source: Paths,
    target: Paths,
    *,
    encoding: str = "utf-8",
    on_bad_row: str = "error",
    io: str = "arrow",
    partitions: int | None = None,
) -> RowSource:
    """Read two line-aligned files as a DataFrame with the columns `source` and `target`.

    If each side has several files, they are paired in order of name. This call counts the lines, and raises
    an error if two paired files differ. The other arguments are those of `read`.
    """
    request, other = (
        Request.of(path, "text", encoding, on_bad_row, io, partitions) for path in (source, target)
    )
    ours, theirs = (choose(list_paths(reader, each), "text", str(each)) for each in (request, other))
    if len(ours.files) != len(theirs.files):
        raise InputError(
            f"{request} has {len(ours.files):,} files but {other} has {len(theirs.files):,}. "
            "Each source file needs one target file."
        )
    (ours, theirs), files, passed = admitted(reader, ours, theirs)
    reading = FileReading(Parallel(), Parallel.schema.names, request.skip)
    make = _fetched if is_fetched([*ours.files, *theirs.files]) else _by_range
    rows = make(reader, request, ours.files, theirs.files, reading)
    heads = {
        "source": Head(ours.files, PlainLines(), "text"),
        "target": Head(theirs.files, PlainLines(), "text"),
    }
    findings = ours.findings + theirs.findings + rows.findings
    return replace(rows, heads=heads, findings=findings, files=files, passed=passed)


read_parallel = for_users(read_parallel_source)


def _by_range(
    reader: Reader, request: Request, sources: list[TextFile], targets: list[TextFile], reading: FileReading
) -> RowSource:
    both, executor = [*sources, *targets], reader.executor
    if sources[0].newline() == b"\r" and b"\n" not in sources[0].head():
        raise InputError(f"{sources[0]} has CR alone between its lines. Save parallel files with LF or CRLF.")
    pairs, tasks = pair_up(
        sources, targets, plan(sources, request.partitions or task_count(both, executor.cores))
    )
    counts = _counted(range_tasks(executor, pairs, tasks), own_ranges)
    return task_source(executor, aligned(pairs, counts), tasks, reading, unsplit_findings(both))


def _fetched(
    reader: Reader, request: Request, sources: list[TextFile], targets: list[TextFile], reading: FileReading
) -> RowSource:
    pairs = [Pair(**vars(source), target=target) for source, target in zip(sources, targets, strict=True)]
    contents = on_spark(reader.executor).rows_of(binary_files.fetched(reader, pairs))
    counts = _counted(contents, binary_files.whole_files)
    return binary_files.fetched_source(reader, request, aligned(pairs, counts), reading)


def _counted(origin: Rows, ranges: Callable[[Batches], Ranges]) -> list[tuple[LineCount, LineCount]]:
    """In order of name, as the files are."""
    counts = origin.map(partial(_counts, ranges), _COUNTS).collect()
    rows = counts.sort_by([("name", "ascending"), ("start", "ascending")]).to_pylist()
    return [(LineCount(*row["ours"]), LineCount(*row["theirs"])) for row in rows]


def _counts(ranges: Callable[[Batches], Ranges], batches: Batches) -> Batches:
    for pair, start, stop in ranges(batches):
        assert isinstance(pair, Pair)
        ours, theirs = count_lines(pair, start, stop)
        yield pa.record_batch([[pair.name], [start], [list(ours)], [list(theirs)]], schema=_COUNTS)
