"""The parser of each format, set up from a reader's arguments and the head of its input."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql.types import StructType

from sparkprep.errors import ParameterError, shorten
from sparkprep.formats.csv import Delimited
from sparkprep.formats.files.parsing import Parser
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.jsonl import JsonLines, Tfjs
from sparkprep.formats.tables.arrow import Tables
from sparkprep.formats.tagged import Conll, ConllU
from sparkprep.formats.text import Documents, FastText, PlainLines, is_fasttext
from sparkprep.reading.request import Request

_DDL_TOKEN = re.compile(r"`(?:[^`]|``)*`|\w+|\S")
_JSON_TYPES = {"string": pa.string(), "double": pa.float64(), "boolean": pa.bool_()}
_JSON_TYPES |= {"bigint": pa.int64(), "long": pa.int64()}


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
            return JsonLines.of(files, declared_types(request.options.get("schema", "")))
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


def declared_types(schema: str | StructType) -> dict[str, pa.DataType]:
    """The option 'schema', which is written as for Spark. Spark's own parser of it would need Java.

    >>> {name: str(type_) for name, type_ in declared_types("id STRING, `a b` array<struct<n: bigint>>").items()}
    {'id': 'string', 'a b': 'list<item: struct<n: int64>>'}
    """
    text = schema.simpleString() if isinstance(schema, StructType) else schema
    tokens = _DDL_TOKEN.findall(re.sub(r"(?is)^\s*struct\s*<(.*)>\s*$", r"\1", text))[::-1]

    def skipped(token: str) -> bool:
        return bool(tokens and tokens[-1] == token and tokens.pop())

    def fields() -> dict[str, pa.DataType]:
        found: dict[str, pa.DataType] = {}
        while tokens and (not found or skipped(",")):
            name = re.sub("(?s)^`(.*)`$", r"\1", tokens.pop()).replace("``", "`")
            skipped(":")
            found[name] = type_of(name)
        return found

    def type_of(name: str) -> pa.DataType:
        word = tokens.pop().lower() if tokens else "nothing"
        if word in _JSON_TYPES:
            return _JSON_TYPES[word]
        if word in ("array", "struct") and skipped("<"):
            type_ = pa.list_(type_of(name)) if word == "array" else pa.struct(fields())
            if skipped(">"):
                return type_
        raise ParameterError(
            f"The option 'schema' gives {shorten(name)} the type {word}. Use string, bigint, double, boolean, or an "
            "array or struct of those, as in 'id string, tags array<string>'."
        )

    types = fields()
    if tokens:
        raise ParameterError(f"The option 'schema' has {shorten(tokens[-1])} where a comma should be.")
    return types
