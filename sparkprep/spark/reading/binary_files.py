"""io="spark": Spark lists the files and fetches their bytes, and the same parsers read those."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkprep.errors import InputError
from sparkprep.formats.files.listing import Listing, parent
from sparkprep.formats.files.text_file import TextFile, changed
from sparkprep.formats.jsonl import SAMPLE_BYTES, SAMPLE_FILES
from sparkprep.formats.reading import FileReading
from sparkprep.formats.tables.arrow import TableFile
from sparkprep.spark.reading.ranges import FileSource, Ranges, Scan, spark_schema
from sparkprep.spark.reading.request import Request
from sparkprep.spark.reading.spark_sources import briefly, literal, refuse_hidden
from sparkprep.spark.row_source import Batches
from sparkprep.storage import Location

MAX_FILE_BYTES = 128 << 20  # A file passes through the JVM's heap in one piece.
URL = r"^\w\w+:(//[^/]*)?(?=/|$)"  # The scheme and the host.


def is_url(path: str) -> bool:
    return bool(re.match(URL, path))


def inner(url: str) -> str:
    """A URL's path. Spark spells the scheme and the host its own way.

    >>> inner("file:/a/b"), inner("file:///a/b"), inner("hdfs://host:8020/a/b")
    ('/a/b', '/a/b', '/a/b')
    """
    return re.sub(URL, "", url)


def list_url(request: Request, url: str) -> Listing:
    with briefly(url):
        frame = request.spark.read.format("binaryFile").option("recursiveFileLookup", "true").load(url)
        stats = {inner(row[0]): row[1:] for row in frame.select("path", "length", _modified()).collect()}
        # Spark lists an empty file but gives no row for it.
        paths = sorted(inner(unquote(each)) for each in frame.inputFiles())
    url = url.rstrip("/")
    named = base = Location(None, inner(url) or "/", url)
    while re.search(r"[*?\[{]", base.path) or [base.path] == paths:
        base = parent(base)
    files = []
    for path in paths:
        name, (size, modified) = path[len(base.path) :].lstrip("/"), stats.get(path, (0, None))
        location = Location(None, path, (base / name).shown)
        files.append(TextFile(location, name, size, modified and modified * 1_000_000, request.encoding))
    return Listing(base, files, is_folder=base is named)


def names_in(request: Request, folder: Location) -> list[str]:
    try:
        with briefly(folder):
            found = request.spark.read.format("binaryFile").load(literal(folder)).inputFiles()
    except InputError:  # It is missing, or above what the user may see.
        return []
    return [path.rpartition("/")[2] for path in found]


def contents(request: Request, files: Sequence[TextFile]) -> DataFrame:
    """A row for each file: `path`, `length`, `modified` and `content`."""
    refuse_hidden(files)
    if large := [file for file in files if file.size > MAX_FILE_BYTES]:
        raise InputError(
            f"{large[0]} is larger than {MAX_FILE_BYTES >> 20} MiB, this format's limit under --io spark. "
            "Save it as several files, or leave that option out."
        )
    empty = [(file.location.for_spark, 0, None, b"") for file in files if not file.size]
    frame = request.spark.createDataFrame(empty, "path string, length long, modified long, content binary")
    if full := [literal(file.location) for file in files if file.size]:
        with briefly(request):
            read = (
                request.spark.read.format("binaryFile")
                .load(full)
                .select("path", "length", _modified(), "content")
            )
        frame = read.union(frame.coalesce(1)) if empty else read
    return frame


def filled(file: TextFile, row: dict[str, Any], prefix: str = "") -> TextFile:
    """The file with its content from a row of `contents`."""
    modified = row[f"{prefix}modified"]
    if row[f"{prefix}length"] != file.size or (modified and modified != (file.modified or 0) // 1_000_000):
        raise changed(file)
    return replace(file, content=bytes(row[f"{prefix}content"]))


def by_path(files: Sequence[TextFile]) -> dict[str, TextFile]:
    return {inner(file.location.for_spark): file for file in files}


def each_row(batches: Batches) -> Iterator[dict[str, Any]]:
    for batch in batches:
        for index in range(batch.num_rows):
            yield batch.slice(index, 1).to_pylist()[0]


def heads(request: Request, files: Sequence[TextFile]) -> list[TextFile]:
    """The first files, with enough of their content to find the columns."""
    first: list[TextFile] = []
    for file in files:
        if file.size and len(first) < SAMPLE_FILES and sum(each.size for each in first) < SAMPLE_BYTES:
            first.append(file)
    if not first:
        return [replace(files[0], content=b"")]
    enough = 4 * SAMPLE_BYTES
    if isinstance(first[0], TableFile):  # It may list its columns at its end.
        first, enough = first[:1], MAX_FILE_BYTES
    elif first[-1].size > MAX_FILE_BYTES:
        return [*(heads(request, first[:-1]) if first[:-1] else []), _first_lines(request, first[-1])]
    frame = contents(request, first).withColumn("content", F.substring("content", 1, enough))
    with briefly(request):
        rows = {inner(row.path): row.asDict() for row in frame.collect()}
    return [filled(file, rows[path]) for path, file in by_path(first).items()]


def _first_lines(request: Request, file: TextFile) -> TextFile:
    with briefly(file):
        lines = request.spark.read.text(literal(file.location), lineSep="\n")
        content = b"".join(row[0] + b"\n" for row in lines.select(F.col("value").cast("binary")).take(1000))
    return replace(file, name="", size=len(content), content=content)


def fetched_source(request: Request, files: Sequence[TextFile], reading: FileReading) -> FileSource:
    known = by_path(files)

    def ranges(batches: Batches) -> Ranges:
        for row in each_row(batches):
            yield filled(known[inner(row["path"])], row), 0, None

    return scan_source(request, contents(request, files), Scan(ranges, reading))


def scan_source(request: Request, frame: DataFrame, scan: Scan) -> FileSource:
    frame = frame.repartition(request.partitions) if request.partitions else frame
    return FileSource(frame, spark_schema(scan.reading), scan, "{}, byte {}".format, parsed=True)


def _modified() -> Any:
    return F.unix_millis("modificationTime").alias("modified")
