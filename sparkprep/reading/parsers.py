"""The parser of each format, set up from a reader's arguments and the head of its input."""

from __future__ import annotations

import csv
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from itertools import islice

import pyarrow as pa
from pyspark.sql.types import StructType

from sparkprep.errors import ParameterError, shorten
from sparkprep.formats.csv import USUAL_NAME, Delimited
from sparkprep.formats.files.parsing import Parser
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.head import Head
from sparkprep.formats.jsonl import JsonLines, Tfjs, records
from sparkprep.formats.tables.arrow import Tables
from sparkprep.formats.tagged import Conll, ConllU
from sparkprep.formats.text import (
    END_OF_TEXT,
    Documents,
    FastText,
    Passages,
    PlainLines,
    Separated,
    is_fasttext,
)
from sparkprep.reading.request import Request

OPTIONS = {"jsonl": ("schema", "field"), "csv": ("escape",), "tsv": ("escape",)}  # Of our own parsers.
_SEPARATORS = {"\t": "tsv", ",": "csv", ";": "csv", "|": "csv"}
_JSON = re.compile(r'[\[\s]*\{\s*"[^"]+"\s*:')
_ROW_KEYS = ("data", "rows", "records", "items", "examples", "instances", "results", "train")
_DDL_TOKEN = re.compile(r"`(?:[^`]|``)*`|\w+|\S")
_JSON_TYPES = {"string": pa.string(), "double": pa.float64(), "boolean": pa.bool_()}
_JSON_TYPES |= {"bigint": pa.int64(), "long": pa.int64()}


def parser_for(
    request: Request,
    format: str,
    files: Sequence[TextFile],
    header: bool | None = True,
    separator: bytes | None = None,
    unit: str | None = "line",
    asks: bool = False,
) -> Parser:
    """With `asks`, a file whose content belies its name is an error, unless the request names the format."""
    asks = asks and not request.format
    match format:
        case "csv" | "tsv":
            if (escape := request.options.get("escape")) not in (None, "\\", '"'):
                raise ParameterError(
                    f"The option 'escape' must be a backslash or a quote, not {shorten(escape)}."
                )
            return Delimited.of(files, header is not False, separator, format == "tsv", escape)
        case "jsonl":
            declared = declared_types(request.options.get("schema", ""))
            parser = JsonLines.of(files, declared, request.options.get("field"))
            if asks and not request.options:
                _check_unwrapped(files, parser.schema)
            return parser
        case "conll" | "conllu":
            conll = Conll.of(files)
            if format == "conll" and (request.format or not conll.tabs):
                return conll
            if conll.width >= 10 and (format == "conllu" or (conll.width == 10 and conll.numbered)):
                return ConllU()
            return ConllU(conll.width) if conll.has_upos and conll.width < 10 and not conll.spans else conll
        case "tfjs":
            return Tfjs()
        case "arrow" | "parquet":
            return Tables.of(files, parquet=format == "parquet")
        case "folders":
            return Documents()
    first = next((file for file in files if file.size), files[0])
    if format == "fasttext" or (
        unit != "file" and request.labels and not request.format and is_fasttext(first)
    ):
        return (
            FastText.of(files) if request.labels in (None, "auto") else FastText(request.labels == "several")
        )
    sample = list(Head(files, PlainLines(), "text").sample())
    for file, lines in sample if asks else ():
        if found := record_format(lines):
            cells = re.split(r"[\t,;|]", next(filter(str.strip, lines)))
            is_named = any(USUAL_NAME.fullmatch(cell.strip('" ')) for cell in cells)
            if found != "jsonl" and unit != "file" and (is_named or separator or header is not None):
                return parser_for(request, found, files, header, separator)
            kind, more = (
                ("JSON", "") if found == "jsonl" else ("rows of a table", ", and --header or --no-header,")
            )
            raise ParameterError(
                f"The lines of {file} look like {kind}. Pass --format {found}{more} to read their fields, or "
                "--format text if they are text."
            )
    if unit != "line" and any(re.fullmatch(END_OF_TEXT, line.encode()) for _, own in sample for line in own):
        return Separated()
    if unit == "passage":
        return Passages()
    return Documents() if unit == "file" else PlainLines(any_newline=True)


def record_format(lines: Sequence[str]) -> str | None:
    """
    >>> record_format(['{"a": 1}']), record_format(["a,1", "b,2", "c,3"]), record_format(["Yes, sir"] * 3)
    ('jsonl', 'csv', None)
    """
    lines = [line.lstrip() for line in lines if line.strip()]
    if _JSON.match("".join(lines[:3])) or 2 * len([*filter(_JSON.match, lines)]) > len(lines):
        return "jsonl"
    if _is_table(lines, "\t", None):
        return "tsv"
    return next((format for mark, format in _SEPARATORS.items() if _is_table(lines, mark, '"')), None)


def _is_table(lines: Sequence[str], separator: str, quote: str | None) -> bool:
    try:
        rows = list(csv.reader(lines, delimiter=separator, quotechar=quote))
    except csv.Error:
        return False
    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    # In prose, a space follows the mark.
    spaced = sum(field.startswith(" ") for row in rows for field in row[1:])
    return (
        width > 1
        and count > (1 if separator == "\t" else 2)
        and count >= 0.7 * len(rows)
        and spaced < count / 2
    )


def _check_unwrapped(files: Sequence[TextFile], schema: pa.Schema) -> None:
    """A .json file of one object may be a row, or hold the rows under a key. A conversation's turns are not rows."""
    for key in schema if re.search(r"(?i)\.json(\.|$)", files[0].name) else ():
        items = key.type.value_type if pa.types.is_list(key.type) else pa.null()
        are_rows = pa.types.is_struct(items) and not {"role", "from"} & {each.name for each in items}
        if not are_rows or (files[1:] and key.name not in _ROW_KEYS):
            continue
        if sum(len(found.starts) for found in islice(records(files[0]), 2)) == 1:
            raise ParameterError(
                f"{files[0]} is one object, with a list of objects under {shorten(key.name)}. Pass --option "
                f"{shlex.quote('field=' + key.name)} if those are the rows, or --format json if the file is one row."
            )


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
