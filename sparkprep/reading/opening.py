"""From a request to a source: what is at these paths, and who reads it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from sparkprep.errors import ParameterError, SparkPrepError, shorten
from sparkprep.finding import note
from sparkprep.formats.files import lakes
from sparkprep.formats.files.column_names import OWN, fold
from sparkprep.formats.files.listing import Listed, Listing, list_path
from sparkprep.formats.files.parsing import Parser
from sparkprep.formats.files.selection import ChosenFiles, choose, format_of, partition_types
from sparkprep.formats.files.text_file import TextFile, changed
from sparkprep.formats.head import heads_of
from sparkprep.formats.jsonl import JsonLines
from sparkprep.formats.reading import FileReading
from sparkprep.formats.tables.arrow import TableFile, Tables
from sparkprep.reading import binary_files, spark_sources
from sparkprep.reading.admission import admitted
from sparkprep.reading.parsers import OPTIONS
from sparkprep.reading.ranges import range_source, surveyed
from sparkprep.reading.request import Reader, Request
from sparkprep.reading.source import RowSource
from sparkprep.storage import Location

PARSED = ("text", "folders", "csv", "tsv", "jsonl", "conll", "conllu", "tfjs", "fasttext", "arrow")
COLUMNAR = ("parquet", "orc", "avro")
ParserFor = Callable[[str, Sequence[TextFile]], Parser]
_ONLY_HADOOP = re.compile(r"(wasbs?|adl|dbfs|s3n|oss|cosn?|obs|s?webhdfs|o3fs|ofs|har|alluxio):/")


def open_source(
    reader: Reader, request: Request, parser_for: ParserFor, guesses: Mapping[str, str] | None = None
) -> RowSource:
    """`parser_for` gets the format, and files whose heads it can read. `guesses` overrule extensions."""
    if request.paths[0].startswith("table:"):
        return spark_sources.as_source(reader, request, spark_sources.table(reader, request))
    if not is_of_files(request):
        frame = spark_sources.load(reader, request, str(request.format), request.paths)
        return spark_sources.as_source(reader, request, frame)
    listings = list_paths(reader, request)
    if lake := _table_format(request, listings, partial(binary_files.names_in, reader)):
        frame = spark_sources.load(reader, request, lake, [listings[0].base.for_spark])
        return spark_sources.as_source(reader, request, frame)
    inputs = choose(listings, request.format, str(request), request.classes)
    if guesses and not request.format:
        inputs = replace(inputs, format=guesses.get(inputs.format, inputs.format))
    (inputs,), files, passed = admitted(reader, inputs)
    source = None
    if _only_spark_reads(request, inputs):
        source = spark_sources.columnar(reader, request, inputs, mergeSchema="true")
    elif inputs.format == "parquet" and reader.for_sql and _spark_reads_alike(inputs):
        source = spark_sources.columnar(reader, request, inputs)
    source = source or _parsed(reader, request, inputs, parser_for)
    if source.read is None or is_fetched(inputs.files):
        source = replace(source, check_unchanged=partial(_check_unchanged, reader, request, inputs))
    return replace(source, findings=inputs.findings + source.findings, files=files, passed=passed)


def is_of_files(request: Request) -> bool:
    """If not, it names a table or one of Spark's data sources."""
    return not request.paths[0].startswith("table:") and request.format in (None, *PARSED, *COLUMNAR)


def is_fetched(files: Sequence[TextFile]) -> bool:
    """Whether only Spark reaches these files."""
    return not all(file.location.filesystem for file in files)


def listed(request: Request) -> tuple[list[str], str | None]:
    """The paths, each with its files if pyarrow lists them, and why only Spark can read them, if that is so.

    Faults are left for the reader to report.
    """
    if not is_of_files(request):
        return request.paths, f"{request} is a table or one of Spark's data sources"
    if any(_is_hadoop_path(request, path) for path in request.paths):
        return request.paths, f"{request} is opened through Hadoop"
    paths = request.paths
    with suppress(SparkPrepError):
        listings = [_listing(request, path) for path in paths]
        paths = [Listed(*each) for each in zip(paths, listings, strict=True)]
        if lake := _table_format(request, listings, lakes.names_in):
            return paths, f"{request} is a table in the {lake.title()} format"
        inputs = choose(listings, request.format, str(request))
        if _only_spark_reads(request, inputs):
            return paths, f"{request} is read by Spark's {inputs.format} source"
    return paths, None


def list_paths(reader: Reader, request: Request) -> list[Listing]:
    return [
        binary_files.list_url(reader, request, path)
        if _is_hadoop_path(request, path)
        else _listing(request, path)
        for path in request.paths
    ]


def _listing(request: Request, path: str) -> Listing:
    return path.listing if isinstance(path, Listed) else list_path(path, request.encoding)


def _is_hadoop_path(request: Request, path: str) -> bool:
    if isinstance(path, Listed) or not binary_files.is_url(path):
        return False
    return request.io == "spark" or bool(_ONLY_HADOOP.match(path))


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


def _table_format(
    request: Request, listings: Sequence[Listing], names_by_hadoop: Callable[[Location], list[str]]
) -> str | None:
    seen: dict[str, list[str]] = {}

    def look(folder: Location) -> list[str]:
        names_in = lakes.names_in if folder.filesystem else names_by_hadoop
        if folder.qualified not in seen:
            seen[folder.qualified] = names_in(folder)
        return seen[folder.qualified]

    for listing in listings:
        kinds = {request.format, *(format_of(file.name) for file in listing.files)}
        if (listing.has_hidden or kinds & set(COLUMNAR)) and (kind := lakes.table_format(listing, look)):
            if request.format or len(listings) > 1:
                raise lakes.refusal(kind, listing.base)
            return kind
    return None


def _parsed(reader: Reader, request: Request, inputs: ChosenFiles, parser_for: ParserFor) -> RowSource:
    files, fetched = inputs.files, is_fetched(inputs.files)
    if options := [name for name in request.options if name not in OPTIONS.get(inputs.format, ())]:
        own = spark_sources.OWN_PARSERS.get(inputs.format)
        way = f"Leave it out, or pass --format {own} to read with Spark's parser" if own else "Leave it out"
        raise ParameterError(f"The option {shorten(options[0])} is for Spark's own readers. {way}.")
    if inputs.format in ("arrow", "parquet"):
        files = [TableFile(**vars(file)) for file in files]
    needs_heads = bool(request.labels) if inputs.format == "text" else inputs.format != "folders"
    heads = binary_files.heads(reader, files) if fetched and needs_heads else files
    parser = parser_for(inputs.format, heads)
    source_of = partial(binary_files.fetched_source if fetched else range_source, reader, request, files)
    if isinstance(parser, JsonLines):
        parser = surveyed(reader, parser, files, source_of)
    names = [*parser.schema.names, "label"] if inputs.format == "folders" else parser.schema.names
    taken = {*map(fold, names), *OWN}
    from_paths = {key: type_ for key, type_ in partition_types(files).items() if fold(key) not in taken}
    types = from_paths if inputs.format == "parquet" else {}  # In a file of text, every value is text.
    reading = FileReading(parser, [*names, *from_paths], request.skip, types)
    source = source_of(reading)
    findings = list(source.findings)
    if title := getattr(parser, "title", None):
        findings.append(note("title_row", title))
    if isinstance(parser, Tables):
        source = replace(source, unreadable=parser.unreadable)
    return replace(source, heads=heads_of(heads, parser, parser.schema.names), findings=tuple(findings))
