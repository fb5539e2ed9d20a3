"""Files that only Hadoop reaches: Spark lists them and fetches their bytes, and the usual parsers read those."""

from __future__ import annotations

import pickle
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkprep.errors import InputError
from sparkprep.executors.base import Batches
from sparkprep.formats.files.listing import Listing, parent
from sparkprep.formats.files.text_file import TextFile, changed
from sparkprep.formats.jsonl import SAMPLE_BYTES, SAMPLE_FILES
from sparkprep.formats.reading import FileReading
from sparkprep.formats.tables.arrow import TableFile
from sparkprep.formats.text import Pair
from sparkprep.reading.ranges import FileSource, Ranges, Scan, spark_schema
from sparkprep.reading.request import Reader, Request, session_of
from sparkprep.reading.spark_sources import briefly, literal, refuse_hidden
from sparkprep.storage import Location

MAX_FILE_BYTES = 128 << 20  # A file passes through the JVM's heap in one piece.
_URL = r"^\w\w+:(//[^/]*)?(?=/|$)"  # The scheme and the host.
_CONTENTS = "path string, length long, modified long, content binary"


def is_url(path: str) -> bool:
    return bool(re.match(_URL, path))


def inner(url: str) -> str:
    """A URL's path. Spark spells the scheme and the host its own way.

    >>> inner("file:/a/b"), inner("file:///a/b"), inner("hdfs://host:8020/a/b")
    ('/a/b', '/a/b', '/a/b')
    """
    return re.sub(_URL, "", url)


def list_url(reader: Reader, request: Request, url: str) -> Listing:
    with briefly(url):
        frame = session_of(reader).read.format("binaryFile").option("recursiveFileLookup", "true").load(url)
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


def names_in(reader: Reader, folder: Location) -> list[str]:
    try:
        with briefly(folder):
            found = session_of(reader).read.format("binaryFile").load(literal(folder)).inputFiles()
    except InputError:  # It is missing, or above what the user may see.
        return []
    return [path.rpartition("/")[2] for path in found]


def fetched(reader: Reader, files: Sequence[TextFile]) -> DataFrame:
    """A row for each file, or each `Pair`, that `whole_files` makes a range of."""
    frame = _contents(reader, files)
    if targets := [file.target for file in files if isinstance(file, Pair)]:
        other = _contents(reader, targets)
        other = other.toDF(*(name if name == "place" else f"target_{name}" for name in other.columns))
        frame = frame.join(other.hint("merge"), "place")
    return frame


def whole_files(batches: Batches) -> Ranges:
    for row in _each_row(batches):
        file = _filled(row)
        if isinstance(file, Pair):
            file = replace(file, target=_filled(row, "target_"))
        yield file, 0, None


def fetched_source(
    reader: Reader, request: Request, files: Sequence[TextFile], reading: FileReading
) -> FileSource:
    frame = fetched(reader, files)
    frame = frame.repartition(request.partitions) if request.partitions else frame
    scan = Scan(whole_files, reading)
    return FileSource(reader.executor, frame, spark_schema(reading), scan, "{}, byte {}".format, parsed=True)


def heads(reader: Reader, files: Sequence[TextFile]) -> list[TextFile]:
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
    frame = _contents(reader, first).withColumn("content", F.substring("content", 1, enough))
    with briefly(first[0]):
        return [_filled(row.asDict()) for row in sorted(frame.collect(), key=lambda row: row.place)]


def _contents(reader: Reader, files: Sequence[TextFile]) -> DataFrame:
    """A row for each file: its `place` among these, the `file` pickled, and its `length`, `modified` and `content`."""
    refuse_hidden(files)
    if large := [file for file in files if file.size > MAX_FILE_BYTES]:
        raise InputError(
            f"{large[0]} is larger than {MAX_FILE_BYTES >> 20} MiB, the limit for a file that Spark fetches. Save "
            "it as several files, or read it with Spark's own parser: --format spark:json, spark:csv or spark:text."
        )
    by_host: dict[str, list[tuple[int, TextFile]]] = {}
    for place, file in enumerate(files):
        url = file.location.for_spark
        by_host.setdefault(url.removesuffix(inner(url)), []).append((place, file))
    first, *others = (_of_one_host(reader, placed) for placed in by_host.values())
    for frame in others:
        first = first.union(frame)
    return first


def _of_one_host(reader: Reader, placed: Sequence[tuple[int, TextFile]]) -> DataFrame:
    spark, files = session_of(reader), [file for _, file in placed]
    empty = [(file.location.for_spark, 0, None, b"") for file in files if not file.size]
    frame = spark.createDataFrame(empty, _CONTENTS)
    if full := [literal(file.location) for file in files if file.size]:
        with briefly(files[0]):
            read = spark.read.format("binaryFile").load(full).select("path", "length", _modified(), "content")
        frame = read.union(frame.coalesce(1)) if empty else read
    listed = [(inner(file.location.for_spark), place, pickle.dumps(file)) for place, file in placed]
    known = spark.createDataFrame(listed, "path string, place long, file binary").coalesce(1)
    return frame.withColumn("path", F.regexp_replace("path", _URL, "")).join(F.broadcast(known), "path")


def _filled(row: dict[str, Any], prefix: str = "") -> TextFile:
    """The file of a row of `_contents`, with its content."""
    file: TextFile = pickle.loads(row[f"{prefix}file"])
    modified = row[f"{prefix}modified"]
    if row[f"{prefix}length"] != file.size or (modified and modified != (file.modified or 0) // 1_000_000):
        raise changed(file)
    return replace(file, content=bytes(row[f"{prefix}content"]))


def _each_row(batches: Batches) -> Iterator[dict[str, Any]]:
    for batch in batches:
        for index in range(batch.num_rows):
            yield batch.slice(index, 1).to_pylist()[0]


def _modified() -> Any:
    return F.unix_millis("modificationTime").alias("modified")
