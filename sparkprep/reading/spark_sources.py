"""What Spark opens: tables, its own sources, and files that only Hadoop reaches."""

from __future__ import annotations

import json
import pickle
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any
from urllib.parse import unquote

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import AtomicType, StructField, StructType

from sparkprep.accounting.ledger import FILTERED
from sparkprep.errors import InputError, ParameterError, SparkPrepError, shorten
from sparkprep.executors.base import Rows
from sparkprep.executors.failures import cause, plain_errors
from sparkprep.executors.spark import column, literal, on_spark
from sparkprep.formats.files.column_names import ADDRESS, OWN, SKIPPED, fold, listed
from sparkprep.formats.files.listing import MARKS, Listing, parent
from sparkprep.formats.files.selection import ChosenFiles, partition_types, partition_values
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.jsonl import SAMPLE_BYTES, SAMPLE_FILES
from sparkprep.formats.lakes.jars import missing_jar
from sparkprep.formats.reading import ByteRange, Pair, filled, heads_of
from sparkprep.formats.tables import TableFile
from sparkprep.reading.request import Reader, Request, session_of
from sparkprep.reading.source import RowSource, is_cached, value_at, variants
from sparkprep.storage import Location

# For a format that we parse, the name under which Spark's own parser reads it.
OWN_PARSERS = {"text": "spark:text", "csv": "spark:csv", "tsv": "spark:csv", "jsonl": "spark:json"}
_VARIANT = re.compile(r'(^|[tT]ype":)"variant"')  # In a type's JSON.


class NoJar(InputError):
    """The session lacks a table format's jar, or its settings."""


@contextmanager
def briefly(origin: object, format: str | None = None, spark: Any = None) -> Iterator[None]:
    """Spark's refusal to open a source, as one line. Its class differs between Py4J and Connect."""
    try:
        yield
    except SparkPrepError:
        raise
    except Exception as error:
        if not type(error).__module__.startswith(("pyspark", "py4j")):
            raise
        if spark and (lack := missing_jar(error, str(origin), spark.version)):
            raise NoJar(f"{origin}: {lack}") from None
        if not re.search("DATA_SOURCE_NOT_FOUND|Failed to find (the )?data source", str(error)):
            raise InputError(f"{origin}: Spark cannot read this ({cause(error)}).") from None
        if format in MARKS:
            raise InputError(
                f"{origin} is a table in the {format.title()} format, and this Spark session has no "
                f"{format} source. Add its package to the session. Reading the table as plain files would "
                "bring back deleted rows."
            ) from None
        raise ParameterError(
            f"format {shorten(format)} is neither csv, tsv, jsonl, parquet, arrow, text, fasttext or folders, "
            "nor a source that this Spark session has. Check the name, or add its package."
        ) from None


def load(
    reader: Reader, request: Request, format: str | None, paths: Sequence[str], **defaults: Any
) -> DataFrame:
    """A table, or the rows of one of Spark's data sources."""
    options = defaults | request.options
    schema = options.pop("schema", None)
    with briefly(request, format, session_of(reader)):
        loader = session_of(reader).read.options(**options)
        if not paths[0].startswith("table:"):
            loader = loader.format(str(format).removeprefix("spark:"))
            frame = loader.load(paths[0] if len(paths) == 1 else list(paths), schema=schema)
        elif len(paths) == 1:
            frame = loader.table(paths[0].removeprefix("table:"))
        else:
            raise ParameterError(f"{request}: a table is read alone. Join several in a view.")
        frame.schema  # noqa: B018  Spark Connect looks for the source only now.
    return frame


def columnar(reader: Reader, request: Request, inputs: ChosenFiles, **defaults: str) -> RowSource | None:
    """Spark reads the files that we chose, and finds partition columns in the folders above them.

    None for Parquet with a type that Spark lacks. One such column makes it refuse the whole file.
    """
    refuse_hidden(inputs.files)
    paths, types = [literal(file.location.for_spark) for file in inputs.files], {}
    if is_partitioned(inputs.files):
        types = {key: from_arrow_type(type_) for key, type_ in partition_types(inputs.files).items()}
        if inputs.is_whole:
            paths = [literal(inputs.folder.for_spark)]
        elif types:
            defaults["basePath"] = inputs.folder.for_spark
    try:
        frame = load(reader, request, inputs.format, paths, **defaults)
    except InputError as error:
        if "Parquet type" not in str(error):
            raise
        if request.options:
            raise InputError(f"{error} Leave out --option, and pyarrow reads it.") from None
        return None
    schema = StructType([StructField(f.name, types[f.name]) if f.name in types else f for f in frame.schema])
    if schema != frame.schema:  # Spark's guess at a partition's type would make one value of 01 and 1.
        frame = load(reader, request, inputs.format, paths, schema=schema, **defaults)
    source = as_source(reader, request, _with_row_index(frame, inputs))
    if inputs.format == "parquet":
        return replace(source, heads=heads_of(inputs.files, None, source.schema.names))
    return source


def is_partitioned(files: Sequence[TextFile]) -> bool:
    """Whether every folder above these files names a column, and all have the same columns."""
    layouts = {(file.name.count("/"), *partition_values(file.name)) for file in files}
    return len(layouts) == 1 and all(depth == len(keys) for depth, *keys in layouts)


def _with_row_index(frame: DataFrame, inputs: ChosenFiles) -> DataFrame:
    """Rows of Parquet with their ADDRESS: the file's name, relative to the input, and the row's index there."""
    if inputs.format != "parquet" or "_metadata" in frame.columns:
        return frame
    first = inputs.files[0]
    above = len(re.findall("/+", first.location.for_spark)) - first.name.count("/")
    name = F.regexp_replace("_metadata.file_path", f"^(?:[^/]*/+){{{above}}}", "")
    address = decoded(name), F.col("_metadata.row_index")
    return frame.withColumns(dict(zip(ADDRESS, address, strict=True)))


def decoded(url: Column) -> Column:
    return F.url_decode(F.regexp_replace(url, r"\+", "%2B"))


def refuse_hidden(files: Sequence[TextFile]) -> None:
    for file in files:
        if file.name.rpartition("/")[2].startswith(("_", ".")):
            raise InputError(f"{file}: Spark skips files whose name starts with _ or a dot. Rename the file.")


def as_source(reader: Reader, request: Request, frame: DataFrame) -> RowSource:
    frame = frame.repartition(request.partitions) if request.partitions else frame
    return RowSource.of(frame, reader.executor)


def filtered(
    source: RowSource, where: str | None, origin: object, needed: Sequence[str] | None = None
) -> RowSource:
    """Rows that we parse are marked, for the ledger to count. Spark's own sources skip theirs unread."""
    if not where:
        return source
    names = [name for name in source.schema.names if name not in OWN]
    spelled = [name for name in names if fold(name) in fold(where).replace("``", "`")]
    source.check_readable(spelled)
    if needed is not None and source.read is not None:
        # Spark cannot prune what Python parses. A column that the condition uses is at least spelled in it.
        source = source.select([*needed, *spelled])

    def keep(frame: DataFrame) -> DataFrame:
        wanted = frame.where(where)
        wanted.schema  # noqa: B018
        if SKIPPED not in frame.columns:
            return wanted
        reason = F.when(F.expr(where), None).otherwise(FILTERED)
        return frame.withColumn(SKIPPED, F.coalesce(column(SKIPPED), reason))

    try:
        counted = SKIPPED in source.schema.names
        return replace(source.through(keep), filtered="counted" if counted else "uncounted")
    except PySparkException as error:
        raise ParameterError(
            f"where {shorten(where)}: {cause(error)}. {origin} has the columns {listed(names)}."
        ) from None


def steadied(source: RowSource, origin: object) -> RowSource:
    """Rows that have no files and no version, held for several passes.

    Spark makes lost rows again, and some platforms hold none, so they are also compared with a fingerprint.
    """
    frame = source.origin
    if isinstance(frame, Rows) or source.check_unchanged or source.table:
        return source
    if not is_cached(frame):
        on_spark(source.executor).persist(frame)
    values = [
        column(each.name) if isinstance(each.dataType, AtomicType) else F.to_json(F.array(column(each.name)))
        for each in frame.schema
    ]

    def fingerprint() -> Any:
        with plain_errors():
            return frame.agg(F.count("*"), F.sum(F.xxhash64(*values).cast("decimal(20)"))).first()

    first = fingerprint()

    def check() -> None:
        if fingerprint() != first:
            raise InputError(
                f"{origin} gave other rows in a later pass than in the first. Run again when nothing is writing "
                "to it, or save it as Parquet, Delta or Iceberg first."
            )

    return replace(source, check_unchanged=check)


def without_variants(source: RowSource, wanted: Sequence[str]) -> RowSource:
    """Each VARIANT as JSON text, and a column of text for each `wanted` dotted name that reaches into one."""
    holding = [each for each in source.schema if _VARIANT.search(each.dataType.json())]
    if not holding:
        return source
    columns = {}
    for root, path in variants(source.schema).items():
        for name in (name for name in wanted if fold(name).startswith(f"{fold(root)}.")):
            keys = "".join(f'["{key}"]' for key in name[len(root) + 1 :].split("."))
            columns[name] = F.variant_get(value_at(path), f"${keys}", "string")
    for each in holding:
        as_text = json.loads(_VARIANT.sub(r'\1"string"', each.json()))
        columns[each.name] = column(each.name).cast(StructField.fromJson(as_text).dataType)
    return source.through(lambda frame: frame.withColumns(columns))


# Files that only Hadoop reaches: Spark lists them and fetches their bytes, and the usual parsers read those

MAX_FILE_BYTES = 128 << 20  # A file passes through the JVM's heap in one piece.
URL = r"^\w\w+:(//[^/]*)?(?=/|$)"  # The scheme and the host.
_CONTENTS = "path string, length long, modified long, content binary"


def inner(url: str) -> str:
    """A URL's path. Spark spells the scheme and the host its own way.

    >>> inner("file:/a/b"), inner("file:///a/b"), inner("hdfs://host:8020/a/b")
    ('/a/b', '/a/b', '/a/b')
    """
    return re.sub(URL, "", url)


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


def names_by_hadoop(reader: Reader, folder: Location) -> list[str]:
    try:
        with briefly(folder):
            found = session_of(reader).read.format("binaryFile").load(literal(folder.for_spark)).inputFiles()
    except InputError:  # It is missing, or above what the user may see.
        return []
    return [path.rpartition("/")[2] for path in found]


def fetched(reader: Reader, files: Sequence[TextFile]) -> DataFrame:
    """A row for each file, or each `Pair`, that `work_in` makes a range of."""
    frame = _contents(reader, files)
    if targets := [file.target for file in files if isinstance(file, Pair)]:
        other = _contents(reader, targets)
        other = other.toDF(*(name if name == "place" else f"target_{name}" for name in other.columns))
        frame = frame.join(other.hint("merge"), "place")
    return frame


def fetched_heads(reader: Reader, files: Sequence[TextFile]) -> list[TextFile]:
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
        rows = {row.place: row.asDict() for row in frame.collect()}
    return [filled(first[place], rows[place]) for place in sorted(rows)]


def _contents(reader: Reader, files: Sequence[TextFile]) -> DataFrame:
    """A row for each file: its `place` among these, its range as `work`, and its `length`, `modified` and `content`."""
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
    frames = (_of_one_host(reader, placed) for placed in by_host.values())
    return reduce(lambda left, right: left.union(right), frames)


def _of_one_host(reader: Reader, placed: Sequence[tuple[int, TextFile]]) -> DataFrame:
    spark, files = session_of(reader), [file for _, file in placed]
    empty = [(file.location.for_spark, 0, None, b"") for file in files if not file.size]
    frame = spark.createDataFrame(empty, _CONTENTS)
    if full := [literal(file.location.for_spark) for file in files if file.size]:
        with briefly(files[0]):
            read = spark.read.format("binaryFile").load(full).select("path", "length", _modified(), "content")
        frame = read.union(frame.coalesce(1)) if empty else read
    rows = [
        (inner(file.location.for_spark), place, pickle.dumps([ByteRange(file)])) for place, file in placed
    ]
    known = spark.createDataFrame(rows, "path string, place long, work binary").coalesce(1)
    return frame.withColumn("path", F.regexp_replace("path", URL, "")).join(F.broadcast(known), "path")


def _modified() -> Any:
    return F.unix_millis("modificationTime").alias("modified")
