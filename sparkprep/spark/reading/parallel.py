"""`read_parallel`: two line-aligned files as pairs.

Lines are counted once, a number for each byte range. Each task then knows where its target lines begin.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkprep.errors import InputError
from sparkprep.formats.files.byte_ranges import plan, task_count, weight
from sparkprep.formats.files.selection import choose
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.head import Head
from sparkprep.formats.reading import FileReading
from sparkprep.formats.text import (
    LineCount,
    Pair,
    Parallel,
    PlainLines,
    aligned,
    count_lines,
    line_end_warnings,
    pair_up,
)
from sparkprep.spark.reading import binary_files
from sparkprep.spark.reading.intake import admitted
from sparkprep.spark.reading.opening import list_paths
from sparkprep.spark.reading.ranges import (
    Ranges,
    Scan,
    task_ranges,
    task_source,
    unsplit_warnings,
)
from sparkprep.spark.reading.request import Paths, Request, for_users
from sparkprep.spark.row_source import Batches, RowSource
from sparkprep.spark.session.cluster import cores, task_frame
from sparkprep.spark.session.failures import plain_errors

DRIVER_COUNTS_BYTES = 128 << 20  # Up to here, counting local files takes less than starting a job.


def read_parallel_source(
    spark: SparkSession,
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
        Request.of(spark, path, "text", encoding, on_bad_row, io, partitions) for path in (source, target)
    )
    ours, theirs = (choose(list_paths(each), "text", str(each)) for each in (request, other))
    if len(ours.files) != len(theirs.files):
        raise InputError(
            f"{request} has {len(ours.files):,} files but {other} has {len(theirs.files):,}. "
            "Each source file needs one target file."
        )
    ours, theirs = admitted(ours, theirs)
    reading = FileReading(Parallel(), Parallel.schema.names, request.skip)
    row_source = (_by_spark if io == "spark" else _by_range)(request, ours.files, theirs.files, reading)
    heads = {
        "source": Head(ours.files, PlainLines(), "text"),
        "target": Head(theirs.files, PlainLines(), "text"),
    }
    row_source = replace(row_source, heads=heads)
    endings = () if io == "spark" else line_end_warnings(ours.files[0])
    return replace(row_source, warnings=ours.warnings + theirs.warnings + row_source.warnings + endings)


read_parallel = for_users(read_parallel_source)


def _by_range(
    request: Request, sources: list[TextFile], targets: list[TextFile], reading: FileReading
) -> RowSource:
    both = [*sources, *targets]
    pairs, tasks = pair_up(
        sources, targets, plan(sources, request.partitions or task_count(both, cores(request.spark)))
    )
    if sum(map(weight, both)) <= DRIVER_COUNTS_BYTES and all(file.location.is_local for file in both):
        counts = [count_lines(pairs[index], start, stop) for task in tasks for index, start, stop in task]
    else:
        counts = _counted(task_frame(request.spark, len(tasks)), task_ranges(pairs, tasks))
    return task_source(request.spark, aligned(pairs, counts), tasks, reading, unsplit_warnings(both))


def _by_spark(
    request: Request, sources: list[TextFile], targets: list[TextFile], reading: FileReading
) -> RowSource:
    pairs = [Pair(**vars(source), target=target) for source, target in zip(sources, targets, strict=True)]
    frames = []
    for files, prefix in ((sources, ""), (targets, "target_")):
        numbers = request.spark.createDataFrame(
            list(enumerate(binary_files.by_path(files))), "pair long, path string"
        )
        frame = binary_files.contents(request, files).withColumn(
            "path", F.regexp_replace("path", binary_files.URL, "")
        )
        frame = frame.join(F.broadcast(numbers), "path")
        frames.append(frame.toDF(*(name if name == "pair" else prefix + name for name in frame.columns)))
    joined = frames[0].join(frames[1].hint("merge"), "pair")

    def ranges(batches: Batches) -> Ranges:
        for row in binary_files.each_row(batches):
            pair = pairs[row["pair"]]
            source = binary_files.filled(pair, row)
            yield (
                replace(
                    pair, content=source.content, target=binary_files.filled(pair.target, row, "target_")
                ),
                0,
                None,
            )

    # The counts come in order of name, and `ranges` sees the result.
    order = sorted(range(len(pairs)), key=lambda index: pairs[index].name)
    for index, pair in zip(order, aligned([pairs[i] for i in order], _counted(joined, ranges)), strict=True):
        pairs[index] = pair
    return binary_files.scan_source(request, joined, Scan(ranges, reading))


def _counted(frame: DataFrame, ranges: Callable[[Batches], Ranges]) -> list[tuple[LineCount, LineCount]]:
    def count(batches: Batches) -> Batches:
        for pair, start, stop in ranges(batches):
            assert isinstance(pair, Pair)
            ours, theirs = count_lines(pair, start, stop)
            yield pa.RecordBatch.from_pylist(
                [{"name": pair.name, "start": start, "ours": list(ours), "theirs": list(theirs)}]
            )

    with plain_errors():
        rows = frame.mapInArrow(
            count, "name string, start long, ours array<long>, theirs array<long>"
        ).collect()
    return [(LineCount(*row.ours), LineCount(*row.theirs)) for row in sorted(rows)]
