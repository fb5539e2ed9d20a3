"""From a request to a source: what is at these paths, who reads it, and with which parser."""

from __future__ import annotations

import csv
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import pyarrow as pa
from pyspark.sql.types import StructType

from sparkprep.errors import ParameterError, SparkPrepError, shorten
from sparkprep.finding import note
from sparkprep.formats.csv import USUAL_NAME, Delimited
from sparkprep.formats.files.column_names import OWN, fold
from sparkprep.formats.files.listing import Listed, Listing, lake_refusal, list_path, names_in, table_format
from sparkprep.formats.files.parsing import Parser
from sparkprep.formats.files.selection import ChosenFiles, choose, format_of, partition_types
from sparkprep.formats.files.text_file import TextFile, changed
from sparkprep.formats.jsonl import JsonLines, Tfjs, is_tfjs, records
from sparkprep.formats.lakes.history import iceberg_metadata
from sparkprep.formats.lakes.libraries import LIBRARIES
from sparkprep.formats.reading import FileReading, Head, heads_of
from sparkprep.formats.tables import TableFile, Tables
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
from sparkprep.jvm.process import is_remote
from sparkprep.reading import lakes, spark_sources
from sparkprep.reading.ranges import admitted, file_source, is_fetched, planned, surveyed
from sparkprep.reading.request import Reader, Request
from sparkprep.reading.source import RowSource
from sparkprep.storage import ONLY_HADOOP, Location

PARSED = ("text", "folders", "csv", "tsv", "jsonl", "conll", "conllu", "tfjs", "fasttext", "arrow")
COLUMNAR = ("parquet", "orc", "avro")
_METADATA = re.compile(r"(^|/)metadata/[^/]*\.metadata\.json(\.gz)?(\?\w+=.*)?$")  # Of an Iceberg table.


def open_source(reader: Reader, request: Request) -> RowSource:
    if request.paths[0].startswith("table:"):
        return lakes.open_table(reader, request, None)
    if lake := _named_lake(request, reader):
        return lakes.open_table(reader, request, lake)
    if not is_of_files(request):
        frame = spark_sources.load(reader, request, request.format, request.paths)
        return spark_sources.as_source(reader, request, frame)
    listings = list_paths(reader, request)
    if kind := _table_format(request, listings, reader):
        return open_source(reader, replace(request, format=kind, paths=[listings[0].base.shown]))
    inputs = choose(listings, request.format, str(request), request.classes)
    if request.tagged and not request.format and inputs.format in ("text", "tsv"):
        inputs = replace(inputs, format="conll")
    (inputs,), files, passed = admitted(reader, inputs)
    source = None
    if _only_spark_reads(request, inputs):
        source = spark_sources.columnar(reader, request, inputs, mergeSchema="true")
    elif inputs.format == "parquet" and reader.for_sql and _spark_reads_alike(inputs):
        source = spark_sources.columnar(reader, request, inputs)
    source = source or _parsed(reader, request, inputs)
    if source.read is None or is_fetched(inputs.files):
        source = replace(source, check_unchanged=partial(_check_unchanged, reader, request, inputs))
    return replace(source, findings=inputs.findings + source.findings, files=files, passed=passed)


def is_of_files(request: Request) -> bool:
    """If not, it names a table or one of Spark's data sources."""
    path = request.paths[0]
    if path.startswith("table:") or (not request.format and _METADATA.search(path)):
        return False
    return request.format in (None, *PARSED, *COLUMNAR)


def _named_lake(request: Request, reader: Reader | None = None) -> lakes.Lake | None:
    """The table that --format says is at this path, or whose Iceberg metadata file it is."""
    path = str(request.paths[0])
    kind = request.format or ("iceberg" if _METADATA.search(path) else None)
    if kind not in LIBRARIES or request.paths[1:] or path.startswith("table:"):
        return None
    location = Location(None, spark_sources.inner(path), path)
    with suppress(ParameterError, OSError):  # The session may have credentials that pyarrow lacks.
        if not _is_hadoop_path(request, path):
            if not (opened := Location.of(path)).exists():  # Spark has more ways to name a table.
                return None
            location = opened
    if kind == "iceberg" and not _METADATA.search(path) and (reader or location.filesystem):
        location /= iceberg_metadata(location, _names(location / "metadata", reader))
    return lakes.Lake(kind, location)


def _names(folder: Location, reader: Reader | None) -> list[str]:
    """Only a folder that Hadoop opens needs the `reader`."""
    if reader and not folder.filesystem:
        return spark_sources.names_by_hadoop(reader, folder)
    return names_in(folder)


def listed(request: Request) -> tuple[list[str], str | None]:
    """The paths, each with its files if pyarrow lists them, and why only Spark can read them, if that is so.

    Faults are left for the reader to report.
    """
    paths = request.paths
    if any(_is_hadoop_path(request, path) for path in paths):
        return paths, f"{request} is opened through Hadoop"
    with suppress(SparkPrepError):
        if lake := _named_lake(request):
            return paths, lakes.need_of_spark(request, lake)
        if not is_of_files(request):
            return paths, f"{request} is a table or one of Spark's data sources"
        listings = [_listing(request, path) for path in paths]
        paths = [Listed(*each) for each in zip(paths, listings, strict=True)]
        if kind := _table_format(request, listings):
            return paths, listed(replace(request, format=kind))[1]
        inputs = choose(listings, request.format, str(request))
        if _only_spark_reads(request, inputs):
            return paths, f"{request} is read by Spark's {inputs.format} source"
    return paths, None


def list_paths(reader: Reader, request: Request) -> list[Listing]:
    return [
        spark_sources.list_url(reader, request, path)
        if _is_hadoop_path(request, path)
        else _listing(request, path)
        for path in request.paths
    ]


def _listing(request: Request, path: str) -> Listing:
    return path.listing if isinstance(path, Listed) else list_path(path, request.encoding)


def _is_hadoop_path(request: Request, path: str) -> bool:
    if isinstance(path, Listed) or not re.match(spark_sources.URL, path):
        return False
    # Databricks keeps its credentials in the session's own JVM.
    return request.io == "spark" or path.startswith("dbfs:") or bool(is_remote() and ONLY_HADOOP.match(path))


def _only_spark_reads(request: Request, inputs: ChosenFiles) -> bool:
    if inputs.format == "parquet":
        return bool(request.options) or is_fetched(inputs.files)
    return inputs.format in COLUMNAR


def _spark_reads_alike(inputs: ChosenFiles) -> bool:
    finds_partitions = spark_sources.is_partitioned(inputs.files) or not partition_types(inputs.files)
    return finds_partitions and Tables.of(inputs.files, parquet=True).is_plain


def _check_unchanged(reader: Reader, request: Request, inputs: ChosenFiles) -> None:
    """Spark's readers take a file as they find it, in each pass anew. Files added since are not read."""
    request = replace(request, paths=[str(path) for path in request.paths])  # To be listed anew.
    listings = list_paths(reader, request)
    now = {file.location.qualified: (file.size, file.modified) for each in listings for file in each.files}
    for file in inputs.files:
        if now.get(file.location.qualified) != (file.size, file.modified):
            raise changed(file)


def _table_format(request: Request, listings: Sequence[Listing], reader: Reader | None = None) -> str | None:
    seen: dict[str, list[str]] = {}

    def look(folder: Location) -> list[str]:
        if folder.qualified not in seen:
            seen[folder.qualified] = _names(folder, reader)
        return seen[folder.qualified]

    for listing in listings:
        kinds = {request.format, *(format_of(file.name) for file in listing.files)}
        if (listing.has_hidden or kinds & set(COLUMNAR)) and (kind := table_format(listing, look)):
            if request.format or len(listings) > 1:
                raise lake_refusal(kind, listing.base)
            return kind
    return None


def _parsed(reader: Reader, request: Request, inputs: ChosenFiles) -> RowSource:
    files, fetched = inputs.files, is_fetched(inputs.files)
    if options := [name for name in request.options if name not in OPTIONS.get(inputs.format, ())]:
        own = spark_sources.OWN_PARSERS.get(inputs.format)
        way = f"Leave it out, or pass --format {own} to read with Spark's parser" if own else "Leave it out"
        raise ParameterError(f"The option {shorten(options[0])} is for Spark's own readers. {way}.")
    if inputs.format in ("arrow", "parquet"):
        files = [TableFile(**vars(file)) for file in files]
    needs_heads = bool(request.labels) if inputs.format == "text" else inputs.format != "folders"
    heads = spark_sources.fetched_heads(reader, files) if fetched and needs_heads else files
    parser = parser_for(request, inputs.format, heads, reader.asks)
    tasks, findings = planned(reader, request, files, parser)
    source_of = partial(file_source, reader, request.partitions, inputs.folder, tasks)
    if isinstance(parser, JsonLines):
        parser = surveyed(reader, parser, files, source_of)
    names = [*parser.schema.names, "label"] if inputs.format == "folders" else parser.schema.names
    taken = {*map(fold, names), *OWN}
    from_paths = {key: type_ for key, type_ in partition_types(files).items() if fold(key) not in taken}
    types = from_paths if inputs.format == "parquet" else {}  # In a file of text, every value is text.
    source = source_of(FileReading(parser, [*names, *from_paths], request.skip, types))
    if title := getattr(parser, "title", None):
        findings += (note("title_row", title),)
    if isinstance(parser, Tables):
        source = replace(source, unreadable=parser.unreadable)
    return replace(source, heads=heads_of(heads, parser, parser.schema.names), findings=findings)


# The parser of each format, set up from a reader's arguments and the head of its input

OPTIONS = {"jsonl": ("schema", "field"), "csv": ("escape",), "tsv": ("escape",)}  # Of our own parsers.
_SEPARATORS = {"\t": "tsv", ",": "csv", ";": "csv", "|": "csv"}
_JSON = re.compile(r'[\[\s]*\{\s*"[^"]+"\s*:')
_ROW_KEYS = ("data", "rows", "records", "items", "examples", "instances", "results", "train")
_DDL_TOKEN = re.compile(r"`(?:[^`]|``)*`|\w+|\S")
_JSON_TYPES = {"string": pa.string(), "double": pa.float64(), "boolean": pa.bool_()}
_JSON_TYPES |= {"bigint": pa.int64(), "long": pa.int64()}


def parser_for(request: Request, format: str, files: Sequence[TextFile], asks: bool = False) -> Parser:
    """With `asks`, a file whose content belies its name is an error, unless the request names the format."""
    asks, unit = asks and not request.format, request.unit
    first = next((file for file in files if file.size), files[0])
    if format == "tfjs" or (format == "jsonl" and request.tagged and is_tfjs(first)):
        return Tfjs()
    match format:
        case "csv" | "tsv":
            if (escape := request.options.get("escape")) not in (None, "\\", '"'):
                raise ParameterError(
                    f"The option 'escape' must be a backslash or a quote, not {shorten(escape)}."
                )
            header, tabs = request.header is not False, format == "tsv"
            return Delimited.of(files, header=header, separator=request.separator, tabs=tabs, escape=escape)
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
        case "arrow" | "parquet":
            return Tables.of(files, parquet=format == "parquet")
        case "folders":
            return Documents()
    may_be_labelled = unit != "file" and request.labels and not request.format
    if format == "fasttext" or (may_be_labelled and is_fasttext(first)):
        if request.labels in (None, "auto"):
            return FastText.of(files)
        return FastText(request.labels == "several")
    sample = list(Head(files, PlainLines(), "text").sample())
    for file, lines in sample if asks else ():
        if found := record_format(lines):
            cells = re.split(r"[\t,;|]", next(filter(str.strip, lines)))
            is_named = any(USUAL_NAME.fullmatch(cell.strip('" ')) for cell in cells)
            if (
                found != "jsonl"
                and unit != "file"
                and (is_named or request.separator or request.header is not None)
            ):
                return parser_for(request, found, files)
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
