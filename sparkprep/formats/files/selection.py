"""Which of the listed files are data, in which format, and what their folders say about them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import unquote

import pyarrow as pa

from sparkprep.errors import InputError, ParameterError
from sparkprep.finding import Finding, serious
from sparkprep.formats.files.column_names import listed
from sparkprep.formats.files.compression import COMPRESSIONS
from sparkprep.formats.files.listing import Listing, is_hidden
from sparkprep.formats.files.saved_datasets import without_bookkeeping
from sparkprep.formats.files.signatures import UNPACK
from sparkprep.formats.files.text_file import TextFile
from sparkprep.storage import Location

_PACKED = {
    "zip tar tgz txz 7z rar": f"an archive, which may hold several files. {UNPACK}",
    "xlsx xls ods": "a spreadsheet. Save its sheet as CSV",
    "docx pdf": "a formatted document. Save it as plain text",
}
_EXTENSIONS = {
    "text": "txt text",
    "csv": "csv",
    "tsv": "tsv tab",
    "jsonl": "jsonl ndjson json",
    "parquet": "parquet pq",
    "arrow": "arrow arrows feather ipc",
    "orc": "orc",
    "avro": "avro",
    "conll": "conll iob iob2 bio",
    "conllu": "conllu",
    "packed": " ".join(_PACKED),
}
_FORMAT_OF = {f".{extension}": name for name, all_ in _EXTENSIONS.items() for extension in all_.split()}
_NOTES = re.compile(r"(readme|licen[sc]e|notice)(\.(txt|md|rst))?", re.IGNORECASE)


@dataclass(frozen=True)
class ChosenFiles:
    files: list[TextFile]
    format: str
    findings: tuple[Finding, ...]
    folder: Location | None  # The one that the files' names start from.
    is_whole: bool  # Whether these are all its files.


def format_of(name: str) -> str | None:
    """
    >>> format_of("a.CSV.gz"), format_of("train.en")
    ('csv', None)
    """
    return _FORMAT_OF.get(_extension(name))


def _extension(name: str) -> str:
    stem, extension = posixpath.splitext(name.lower())
    return posixpath.splitext(stem)[1] if extension in COMPRESSIONS else extension


def choose(
    listings: Sequence[Listing], format: str | None, source: str, guesses: Mapping[str, str] | None = None
) -> ChosenFiles:
    """A file that was named, or matched by a pattern, is read. A folder gives the files of one format."""
    root = posixpath.commonpath([listing.base.qualified for listing in listings])
    named: list[TextFile] = []
    found: list[TextFile] = []
    for listing in listings:
        prefix = posixpath.relpath(listing.base.qualified, root)
        files = without_bookkeeping(_visible(listing.files)) if listing.is_folder else listing.files
        if prefix != ".":
            files = [replace(file, name=f"{prefix}/{file.name}") for file in files]
        (found if listing.is_folder else named).extend(files)
    data = [file for file in found if not _NOTES.fullmatch(posixpath.basename(file.name))]
    unpacked = {file.name for file in data}
    data = [file for file in data if not (file.compression and posixpath.splitext(file.name)[0] in unpacked)]
    kinds = [format_of(file.name) for file in data]
    given, format = (
        format,
        format or _only_format({*kinds, *(format_of(file.name) for file in named)}, source),
    )
    if format == "folders":
        data = [file for file, kind in zip(data, kinds, strict=True) if "/" in file.name and kind != "packed"]
    elif (wanted := "text" if format == "fasttext" else format) in kinds:
        data = [file for file, kind in zip(data, kinds, strict=True) if kind == wanted]
    files = sorted({file.name: file for file in [*named, *data]}.values(), key=lambda file: file.name)
    if not files:
        where = "in a folder for each class" if format == "folders" else "to read"
        raise InputError(f"{source} has no files {where}.")
    if packed := [file for file in files if format_of(file.name) == "packed"]:
        extension = _extension(packed[0].name)[1:]
        what = next(what for extensions, what in _PACKED.items() if extension in extensions.split())
        raise InputError(f"{packed[0]} is {what}.")
    if not given and format != "arrow" and any(format_of(file.name) == "arrow" for file in named):
        raise ParameterError(f"{source} mixes arrow and {format} files. Name the files of one format.")
    left = sorted({file.name for file in found} - {file.name for file in files})
    findings = []
    if left:
        skipped = f"{source}: these files were skipped, not read as {format}: {listed(left, 3)}."
        findings.append(serious("skipped_files", skipped))
    if not given and guesses:
        format = guesses.get(format, format)
    if not given and format == "text" and not named and len(listings) == 1 and _are_classes(files):
        format = "folders"
        assumed = f"{source} is read as a folder per class, with each file as one row."
        findings.append(
            serious("class_folders", f"{assumed} To read each line as a row, pass --format text.")
        )
    folder = listings[0].base if len(listings) == 1 else None
    return ChosenFiles(files, format, tuple(findings), folder, is_whole=not (named or left))


def partition_values(name: str) -> dict[str, str | None]:
    """
    >>> partition_values("month=2024-01/a.csv")
    {'month': '2024-01'}
    """
    pairs = (folder.partition("=") for folder in name.split("/")[:-1])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, mark, value in pairs
        if key and mark
    }


def partition_types(files: Sequence[TextFile]) -> dict[str, pa.DataType]:
    """The columns in the folders' names. One holds integers or dates only if that changes no value's spelling."""
    values: dict[str, set[str | None]] = {}
    for folder in dict.fromkeys(posixpath.dirname(file.name) for file in files):
        for key, value in partition_values(f"{folder}/").items():
            values.setdefault(key, set()).add(value)
    return {key: _narrowest(pa.array(own, pa.string())) for key, own in values.items()}


def _narrowest(texts: pa.Array) -> pa.DataType:
    for type_ in (pa.int32(), pa.int64(), pa.date32()) if texts.null_count < len(texts) else ():
        with suppress(pa.ArrowInvalid):
            if texts.cast(type_).cast(pa.string()).equals(texts):
                return type_
    return pa.string()


def _visible(files: list[TextFile]) -> list[TextFile]:
    """The files that are not hidden, and not in a dataset that an earlier run wrote inside this folder."""
    manifests = [
        file.name.removesuffix("manifest.json") for file in files if file.name.endswith("/manifest.json")
    ]
    outputs = tuple(at for at in manifests if any(file.name.startswith(f"{at}pipeline/") for file in files))
    return [file for file in files if not is_hidden(file.name) and not file.name.startswith(outputs)]


def _only_format(kinds: set[str | None], source: str) -> str:
    known = sorted(kind for kind in kinds if kind and kind != "packed")
    known = [kind for kind in known if kind != "arrow"] or known  # Beside other data, Arrow is often a cache.
    if len(known) > 1:
        raise ParameterError(f"{source} mixes {' and '.join(known)} files. Pass --format, or name the files.")
    return known[0] if known else "text"


def _are_classes(files: list[TextFile]) -> bool:
    folders = {posixpath.dirname(file.name) for file in files}
    return len(folders) > 1 and all(folder and "/" not in folder and "=" not in folder for folder in folders)
