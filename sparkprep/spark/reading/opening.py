"""From a request to a source: what is at these paths, and who reads it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from sparkprep.errors import InputError, ParameterError, shorten
from sparkprep.formats.files import lakes
from sparkprep.formats.files.column_names import OWN, fold
from sparkprep.formats.files.listing import Listed, Listing, list_path
from sparkprep.formats.files.parsing import Parser
from sparkprep.formats.files.selection import Inputs, choose, format_of, partition_values
from sparkprep.formats.files.text_file import TextFile, changed
from sparkprep.formats.head import heads_of
from sparkprep.formats.reading import FileReading
from sparkprep.formats.tables.arrow import TableFile, cut_stream_warnings
from sparkprep.formats.text import Documents, FastText, PlainLines, line_end_warnings
from sparkprep.spark.reading import binary_files, spark_parsers, spark_sources
from sparkprep.spark.reading.intake import admitted
from sparkprep.spark.reading.ranges import range_source
from sparkprep.spark.reading.request import Request
from sparkprep.spark.row_source import RowSource
from sparkprep.spark.session.absent import NoSpark
from sparkprep.spark.session.sail import is_sail
from sparkprep.storage import Location

PARSED = ("text", "folders", "csv", "tsv", "jsonl", "conll", "conllu", "tfjs", "fasttext", "arrow")
COLUMNAR = ("parquet", "orc", "avro")
ParserFor = Callable[[str, Sequence[TextFile]], Parser]


def open_source(
    request: Request, parser_for: ParserFor, guesses: Mapping[str, str] | None = None
) -> RowSource:
    """`parser_for` gets the format, and files whose heads it can read. `guesses` overrule extensions."""
    if request.paths[0].startswith("table:"):
        return spark_sources.as_source(request, spark_sources.table(request))
    if request.format and request.format not in PARSED + COLUMNAR:
        return spark_sources.as_source(request, spark_sources.load(request, request.format, request.paths))
    listings = list_paths(request)
    if lake := _table_format(request, listings):
        return spark_sources.as_source(
            request, spark_sources.load(request, lake, [listings[0].base.for_spark])
        )
    (inputs,) = admitted(choose(listings, request.format, str(request), guesses))
    source = (_columnar if inputs.format in COLUMNAR else _parsed)(request, inputs, parser_for)
    if inputs.format in COLUMNAR or request.io == "spark":
        source = replace(source, check_unchanged=partial(_check_unchanged, request, inputs))
    return replace(source, warnings=inputs.warnings + source.warnings)


def _columnar(request: Request, inputs: Inputs, parser_for: ParserFor) -> RowSource:
    # Sail's reader does not tell a row's file and index.
    by_pyarrow = is_sail(request.spark) or (isinstance(request.spark, NoSpark) and not request.options)
    if by_pyarrow and inputs.format == "parquet":
        return _parsed(request, inputs, parser_for)
    try:
        frame = spark_sources.load_files(request, inputs, inputs.format)
    except InputError as error:
        if "Parquet type" not in str(error):
            raise
        if request.options:
            raise InputError(f"{error} Leave out --option, and pyarrow reads it.") from None
        return _parsed(request, inputs, parser_for)  # One such column makes Spark refuse the whole file.
    source = spark_sources.as_source(request, spark_sources.with_row_index(frame, inputs))
    if inputs.format == "parquet":
        source = replace(source, heads=heads_of(inputs.files, None, source.schema.names))
    return source


def _check_unchanged(request: Request, inputs: Inputs) -> None:
    """Spark's readers take a file as they find it, in each pass anew. Files added since are not read."""
    request = replace(request, paths=[str(path) for path in request.paths])  # To be listed anew.
    now = {f.location.path: (f.size, f.modified) for each in list_paths(request) for f in each.files}
    for file in inputs.files:
        if now.get(file.location.path) != (file.size, file.modified):
            raise changed(file)


def list_paths(request: Request) -> list[Listing]:
    return [
        path.listing
        if isinstance(path, Listed)
        else binary_files.list_url(request, path)
        if request.io == "spark" and binary_files.is_url(path)
        else list_path(path, request.encoding)
        for path in request.paths
    ]


def _table_format(request: Request, listings: Sequence[Listing]) -> str | None:
    seen: dict[str, list[str]] = {}

    def look(folder: Location) -> list[str]:
        names_in = lakes.names_in if folder.filesystem else partial(binary_files.names_in, request)
        if folder.path not in seen:
            seen[folder.path] = names_in(folder)
        return seen[folder.path]

    for listing in listings:
        kinds = {request.format, *(format_of(file.name) for file in listing.files)}
        if (listing.has_hidden or kinds & set(COLUMNAR)) and (kind := lakes.table_format(listing, look)):
            if request.format or len(listings) > 1:
                raise lakes.refusal(kind, listing.base)
            return kind
    return None


def _parsed(request: Request, inputs: Inputs, parser_for: ParserFor) -> RowSource:
    files, by_spark = inputs.files, request.io == "spark"
    options = [name for name in request.options if (name, inputs.format) != ("schema", "jsonl")]
    if options and not (by_spark and inputs.format in spark_parsers.FORMATS):
        hint = "Pass --io spark to use it" if inputs.format in spark_parsers.FORMATS else "Leave it out"
        raise ParameterError(f"The option {shorten(options[0])} is for Spark's own readers. {hint}.")
    if inputs.format in ("arrow", "parquet"):
        files = [TableFile(**vars(file)) for file in files]
    needs_heads = (
        bool(request.labels) if inputs.format == "text" else inputs.format not in ("folders", "conllu")
    )
    heads = binary_files.heads(request, files) if by_spark and needs_heads else files
    parser = parser_for(inputs.format, heads)
    names = parser.schema.names + ["label"] * (inputs.format == "folders")
    taken = {*map(fold, names), *OWN}
    from_paths = dict.fromkeys(key for file in files for key in partition_values(file.name))
    reading = FileReading(parser, names + [key for key in from_paths if fold(key) not in taken], request.skip)
    is_large = max(file.size for file in files) > binary_files.MAX_FILE_BYTES
    source: RowSource
    if not by_spark:
        source = range_source(request, files, reading)
    elif (
        (options or is_large)
        and inputs.format in spark_parsers.FORMATS
        and not isinstance(parser, Documents | FastText)
    ):
        source = spark_parsers.native_source(request, inputs, parser, heads[0])
    else:
        source = binary_files.fetched_source(request, files, reading)
    source = replace(source, heads=heads_of(heads, parser, parser.schema.names))
    titles = (title,) if (title := getattr(parser, "title", None)) else ()
    endings = line_end_warnings(files[0]) if isinstance(parser, PlainLines) and not by_spark else ()
    at_hand = files if all(file.location.filesystem for file in files) else heads
    cut = cut_stream_warnings(at_hand) if inputs.format == "arrow" else ()
    return replace(source, warnings=source.warnings + titles + endings + cut)
