"""Tables, Parquet and every other source that Spark reads itself."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkprep.accounting.ledger import FILTERED
from sparkprep.errors import InputError, ParameterError, SparkPrepError, shorten
from sparkprep.formats.files.column_names import ADDRESS, OWN, SKIPPED, fold, listed
from sparkprep.formats.files.lakes import MARKS
from sparkprep.formats.files.selection import Inputs
from sparkprep.formats.files.text_file import TextFile
from sparkprep.spark.reading.request import Request
from sparkprep.spark.row_source import RowSource, column
from sparkprep.spark.session.failures import cause
from sparkprep.storage import Location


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


def table(request: Request) -> DataFrame:
    name = request.paths[0].removeprefix("table:")
    if len(request.paths) > 1:
        raise ParameterError(f"{request}: a table is read alone. Join several in a view.")
    with briefly(request.paths[0], request.format):
        frame = request.spark.read.options(**request.options).table(name)
        frame.schema  # noqa: B018  Spark Connect looks for the table only now.
    return frame


def load(
    request: Request, format: str, paths: Sequence[str], schema: StructType | None = None, **defaults: str
) -> DataFrame:
    options = defaults | request.options
    given = options.pop("schema", None)
    with briefly(request, format):
        reader = request.spark.read.format(format).options(**options)
        frame = reader.load(paths[0] if len(paths) == 1 else list(paths), schema=schema or given)
        frame.schema  # noqa: B018
    return frame


def load_files(
    request: Request, inputs: Inputs, format: str, schema: StructType | None = None, **defaults: str
) -> DataFrame:
    """Spark reads the files that we chose, and finds partition columns in the folders above them."""
    refuse_hidden(inputs.files)
    paths = [literal(file.location) for file in inputs.files]
    if inputs.folder and all("=" in part for file in inputs.files for part in file.name.split("/")[:-1]):
        if inputs.is_whole:
            paths = [literal(inputs.folder)]
        else:
            defaults["basePath"] = inputs.folder.for_spark
    return load(request, format, paths, schema, **defaults)


def with_row_index(frame: DataFrame, inputs: Inputs) -> DataFrame:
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


def as_source(request: Request, frame: DataFrame) -> RowSource:
    return RowSource.of(frame.repartition(request.partitions) if request.partitions else frame)


def filtered(
    source: RowSource, where: str | None, origin: object, needed: Sequence[str] | None = None
) -> RowSource:
    """Rows that we parse are marked, for the ledger to count. Spark's own sources skip theirs unread."""
    if not where:
        return source
    names = [name for name in source.schema.names if name not in OWN]
    if needed is not None and source.read is not None:
        # Spark cannot prune what Python parses. A column that the condition uses is at least spelled in it.
        source = source.select(
            [*needed, *(name for name in names if fold(name) in fold(where).replace("``", "`"))]
        )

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
