"""Tables, Parquet and every other source that Spark reads itself."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType

from sparkprep.accounting.ledger import FILTERED
from sparkprep.errors import InputError, ParameterError, SparkPrepError, shorten
from sparkprep.executors.session import cause
from sparkprep.executors.spark import column
from sparkprep.formats.files.column_names import ADDRESS, OWN, SKIPPED, fold, listed
from sparkprep.formats.files.lakes import MARKS
from sparkprep.formats.files.selection import ChosenFiles, partition_types, partition_values
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.head import heads_of
from sparkprep.reading.request import Reader, Request, session_of
from sparkprep.reading.source import RowSource
from sparkprep.storage import Location

# For a format that we parse, the name under which Spark's own parser reads it.
OWN_PARSERS = {"text": "spark:text", "csv": "spark:csv", "tsv": "spark:csv", "jsonl": "spark:json"}


@contextmanager
def briefly(origin: object, format: str | None = None) -> Iterator[None]:
    """Spark's refusal to open a source, as one line. Its class differs between Py4J and Connect."""
    try:
        yield
    except SparkPrepError:
        raise
    except Exception as error:
        if not type(error).__module__.startswith(("pyspark", "py4j")):
            raise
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


def literal(location: Location) -> str:
    """A path that Spark will not take for a pattern."""
    return re.sub(r"([*?\[\]{}\\])", r"\\\1", location.for_spark)


def table(reader: Reader, request: Request) -> DataFrame:
    name = request.paths[0].removeprefix("table:")
    if len(request.paths) > 1:
        raise ParameterError(f"{request}: a table is read alone. Join several in a view.")
    with briefly(request.paths[0], request.format):
        frame = session_of(reader).read.options(**request.options).table(name)
        frame.schema  # noqa: B018  Spark Connect looks for the table only now.
    return frame


def load(reader: Reader, request: Request, format: str, paths: Sequence[str], **defaults: Any) -> DataFrame:
    options = defaults | request.options
    schema = options.pop("schema", None)
    with briefly(request, format):
        loader = session_of(reader).read.format(format.removeprefix("spark:")).options(**options)
        frame = loader.load(paths[0] if len(paths) == 1 else list(paths), schema=schema)
        frame.schema  # noqa: B018
    return frame


def columnar(reader: Reader, request: Request, inputs: ChosenFiles, **defaults: str) -> RowSource | None:
    """Spark reads the files that we chose, and finds partition columns in the folders above them.

    None for Parquet with a type that Spark lacks. One such column makes it refuse the whole file.
    """
    refuse_hidden(inputs.files)
    paths, types = [literal(file.location) for file in inputs.files], {}
    if is_partitioned(inputs.files):
        types = {key: from_arrow_type(type_) for key, type_ in partition_types(inputs.files).items()}
        if inputs.is_whole:
            paths = [literal(inputs.folder)]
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
    file, row = ADDRESS
    return frame.withColumns(
        {file: F.url_decode(F.regexp_replace(name, r"\+", "%2B")), row: F.col("_metadata.row_index")}
    )


def refuse_hidden(files: Sequence[TextFile]) -> None:
    for file in files:
        if file.name.rpartition("/")[2].startswith(("_", ".")):
            raise InputError(f"{file}: Spark skips files whose name starts with _ or a dot. Rename the file.")


def as_source(reader: Reader, request: Request, frame: DataFrame) -> RowSource:
    return RowSource.of(
        frame.repartition(request.partitions) if request.partitions else frame, reader.executor
    )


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
