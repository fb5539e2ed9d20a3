"""`read`: rows of named columns, from files, from a table or from a dataset that sparkprep wrote."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame

from sparkprep.dataset.manifest import MANIFEST, Manifest, read_manifest
from sparkprep.errors import DatasetError, ParameterError, shorten
from sparkprep.formats.files.column_names import OWN, resolve_column
from sparkprep.formats.files.listing import parent
from sparkprep.loader import Dataset
from sparkprep.loader.spark_frames import frame_of, joined_splits
from sparkprep.options import Rule
from sparkprep.reading.opening import open_source
from sparkprep.reading.request import Paths, Reader, Request, for_users, session_of
from sparkprep.reading.source import RowSource, nested_types, picked, roots
from sparkprep.reading.spark_sources import as_source, filtered
from sparkprep.storage import Location

EVERY_SPLIT = "*"


def read_source(
    reader: Reader,
    path: Paths,
    *,
    format: str | None = None,
    columns: Sequence[str | int] | None = None,
    header: bool | None = True,
    separator: str | None = None,
    encoding: str = "utf-8",
    on_bad_row: str = "error",
    unit: str | None = "line",
    where: str | None = None,
    io: str = "arrow",
    partitions: int | None = None,
    options: Mapping[str, Any] | None = None,
    labels: str | None = None,
    split: str | None = EVERY_SPLIT,
) -> RowSource:
    """Read files or a table as a DataFrame.

    Args:
        spark: The Spark session.
        path: A file, a folder or a glob, a list of those, or `table:db.name`.
        format: csv, tsv, jsonl, parquet, arrow, text, fasttext, folders (one folder for each class), or the
            name of a Spark data source. spark:csv, spark:json and spark:text are Spark's own parsers. By default,
            it is inferred from the file names.
        columns: The columns to keep, by name or by position from 0. By default, all are kept. A nested field
            has a dotted name, such as `translation.en`.
        header: Whether CSV and TSV files have a header row. Without one, the columns are `_c0`, `_c1` and so
            on.
        separator: The separator between CSV or TSV fields. By default, it is detected from the first lines.
        encoding: The text encoding. A byte-order mark in a file overrides it.
        on_bad_row: "error" stops at a row that cannot be read, and names its file and line. "skip" leaves the
            row out and counts it in the ledger.
        unit: For plain text, whether each "line" or each whole "file" is one row, or each "passage" of
            about 512 bytes of whole lines. Unless it is "line", lines that hold only an end-of-text marker
            separate the rows.
        where: A SQL condition that rows must meet. It may use columns that are not kept.
        io: "arrow" opens the files with pyarrow. "spark" opens a URL with Hadoop's file systems and credentials.
        partitions: The number of partitions to read in. By default, enough to use all cores.
        options: Options for the Spark data source. For JSON, "schema" declares the types of columns, as in
            "label string, score double", and "field" names the key that holds the rows. For CSV, "escape" is
            the character that escapes a quote.
        labels: For fastText files, whether a line has "one" label or "several". "auto" decides from the first
            lines. If this is set, a text file whose lines contain `__label__` is read as fastText.
        split: For a dataset that sparkprep wrote, the split to read. The default, "*", reads all splits and,
            if there are several, adds a column `split`. None reads the shards as plain Parquet, without their
            vocabularies.
    """
    request = Request.of(path, format, encoding, on_bad_row, io, partitions, options)
    Rule(str | None, one_of=("line", "file", "passage")).check("unit", unit)
    Rule(str | None, one_of=("auto", "one", "several")).check("labels", labels)
    # A task passes no split, and one that takes no labels has no use for classes.
    request = replace(request, labels=labels, classes=bool(labels or split))
    rows = None
    if split and request.format in (None, "parquet") and not request.options:
        rows = read_dataset(session_of(reader), request.paths, split, io == "spark")
    if rows is not None:
        source = as_source(reader, request, rows)
    elif split not in (None, EVERY_SPLIT):
        raise ParameterError(
            f"split={shorten(split)} is for a dataset's folder, and {request} is not read as one."
        )
    else:
        source = open_source(reader, replace(request, header=header, separator=_byte(separator), unit=unit))
    if columns is None:
        return filtered(source, where, request)
    wanted = [columns] if isinstance(columns, str | int) else columns
    nested = list(nested_types(source.schema))
    names = list(dict.fromkeys(resolve_column(source.schema.names, each, request, nested) for each in wanted))
    source = picked(filtered(source, where, request, roots(source.schema, names)), names)
    return source.arranged({name: name for name in names if name not in OWN})


read = for_users(read_source)


def _byte(separator: str | None) -> bytes | None:
    if separator is None:
        return None
    byte = {"\\t": "\t", "tab": "\t"}.get(separator, separator).encode()
    if len(byte) != 1 or byte in b'"\r\n':
        raise ParameterError(f"separator must be one ASCII character, such as ';', not {shorten(separator)}.")
    return byte


# The datasets that sparkprep wrote


def read_dataset(spark: Any, paths: Sequence[str], split: str, by_spark: bool) -> DataFrame | None:
    """None unless each path is a dataset, or the folder of one of its splits."""
    found = []
    for path in paths:
        if (each := dataset_at(path)) is None:
            return None
        found.append(each)
    by_split: dict[str, list[tuple[Location, Manifest]]] = {}
    for root, manifest, names in found:
        for name in names if split == EVERY_SPLIT else [split]:
            by_split.setdefault(name, []).append((root, manifest))
    try:
        Dataset([(root, manifest) for root, manifest, _ in found], next(iter(by_split)))
    except DatasetError:
        if len(found) > 1 and split == EVERY_SPLIT:  # Unlike datasets have no vocabulary in common.
            return None
        raise
    frames = {
        name: frame_of(spark, Dataset(parts, name)._source, by_spark) for name, parts in by_split.items()
    }
    return joined_splits(frames) if len(frames) > 1 else frames.popitem()[1]


def dataset_at(path: str) -> tuple[Location, Manifest, list[str]] | None:
    """A dataset, and those of its splits that the path covers."""
    with suppress(ParameterError, OSError):  # Only Spark can open this location.
        folder = Location.of(path)
        for root in (folder, parent(folder)) if folder.exists() and not folder.info().is_file else ():
            if root.path and (root / MANIFEST).exists() and (root / "pipeline").exists():
                manifest, name = read_manifest(root), folder.path.rpartition("/")[2]
                names = [each for each in manifest.splits if root is folder or each == name]
                return (root, manifest, names) if names else None
    return None
