"""The parser of each format, set up from a reader's arguments and the head of its input."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql.pandas.types import to_arrow_schema

from sparkprep.errors import ParameterError, shorten
from sparkprep.formats.csv import Delimited
from sparkprep.formats.files.parsing import Parser
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.json_types import is_json_type
from sparkprep.formats.jsonl import JsonLines, Tfjs
from sparkprep.formats.tables.arrow import Tables
from sparkprep.formats.tagged import Conll, ConllU
from sparkprep.formats.text import Documents, FastText, PlainLines, is_fasttext
from sparkprep.spark.reading.request import Request
from sparkprep.spark.reading.spark_sources import briefly


def parser_for(
    request: Request,
    format: str,
    files: Sequence[TextFile],
    header: bool = True,
    separator: bytes | None = None,
    unit: str = "line",
) -> Parser:
    match format:
        case "csv" | "tsv":
            return Delimited.of(files, header, separator, tabs=format == "tsv")
        case "jsonl":
            return JsonLines.of(files, _declared(request))
        case "conll":
            return Conll.of(files)
        case "conllu":
            return ConllU()
        case "tfjs":
            return Tfjs()
        case "arrow" | "parquet":
            return Tables.of(files, parquet=format == "parquet")
    by_line = (format, unit) == ("text", "line")
    first = next((file for file in files if file.size), files[0])
    if format == "fasttext" or (by_line and request.labels and not request.format and is_fasttext(first)):
        return (
            FastText.of(files) if request.labels in (None, "auto") else FastText(request.labels == "several")
        )
    return PlainLines() if by_line else Documents()


def _declared(request: Request) -> dict[str, pa.DataType]:
    if "schema" not in request.options:
        return {}
    with briefly("The option 'schema'"):
        schema = request.spark.createDataFrame([], request.options["schema"]).schema
    types = {field.name: field.type for field in to_arrow_schema(schema)}
    for name, type_ in types.items():
        if not is_json_type(type_):
            raise ParameterError(
                f"The option 'schema' gives {shorten(name)} the type {schema[name].dataType.simpleString()}. "
                "Use string, bigint, double, boolean, or an array or struct of those."
            )
    return types
