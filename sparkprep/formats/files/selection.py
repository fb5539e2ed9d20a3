"""Which of the listed files are data, in which format, and what their folders say about them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import unquote

import pyarrow as pa

from sparkprep.errors import InputError, ParameterError
from sparkprep.finding import Finding, note
from sparkprep.formats.files.column_names import listed
from sparkprep.formats.files.listing import Listing, is_hidden, parent, without_bookkeeping
from sparkprep.formats.files.text_file import COMPRESSIONS, UNPACK, TextFile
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
# What lies beside data and holds none of it, by name.
_NOTES = re.compile(r"(readme|licen[sc]e|notice|citation|changelog)(\.(txt|md|rst|cff))?", re.IGNORECASE)
_NO_ROWS = re.compile(
    r"dataset_(infos?|dict)\.json|cache-.*\.arrow|(md5|sha\d+)sums?(\.txt)?"
    r"|.*\.(png|jpe?g|gif|ico|webp|woff2?|ttf|mp[34]|wav|pyc|o|class|jar|md5|sha\d+|lock)",
    re.IGNORECASE,
)
# What a tree of source files is made of. Not cs, ml and pl, which are languages in parallel corpora.
_CODE = re.compile(
    r".*\.(pyi?|ipynb|[cm]?jsx?|tsx?|vue|s?css|java|kt|scala|c|cc|cpp|h|hpp|cu|go|rs|rb|php|swift|lua|r|jl"
    r"|hs|exs?|dart|zig|sh|sql)",
    re.IGNORECASE,
)
_PROSE = re.compile(r".*\.(md|rst|html?|tex)", re.IGNORECASE)
_SETTINGS = re.compile(
    r".*\.(toml|ya?ml|cfg|ini)|(Make|Docker)file|(requirements.*|CMakeLists)\.txt|(package|tsconfig).*\.json"
)


@dataclass(frozen=True)
class ChosenFiles:
    files: list[TextFile]
    format: str
    findings: tuple[Finding, ...]
    folder: Location  # The one that the files' names start from.
    is_whole: bool  # Whether Spark, given that folder, would read just these.
    is_code: bool  # Whether they are a tree of source files.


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
    listings: Sequence[Listing], format: str | None, source: str, classes: bool = False
) -> ChosenFiles:
    """A file that was named, or matched by a pattern, is read. A folder gives the files of one format.

    With `classes`, text files in sibling folders get the format "folders".
    """
    root = posixpath.commonpath([listing.base.qualified for listing in listings])
    named: list[TextFile] = []
    found: list[TextFile] = []
    for listing in listings:
        prefix = posixpath.relpath(listing.base.qualified, root)
        files = without_bookkeeping(listing.files) if listing.is_folder else listing.files
        if prefix != ".":
            files = [replace(file, name=f"{prefix}/{file.name}") for file in files]
        (found if listing.is_folder else named).extend(files)
    unpacked = {file.name for file in found}
    data = [file for file in found if not (file.compression and posixpath.splitext(file.name)[0] in unpacked)]
    data = _without(data, _NO_ROWS)
    given, is_code = format, format in (None, "text") and _is_code([*named, *data], format, source)
    if is_code:
        format, data = "text", [file for file in data if format_of(file.name) != "packed"]
    else:
        format, data = _of_one_format(_without(data, _NOTES), named, format, source)
    files = sorted({file.name: file for file in [*named, *data]}.values(), key=lambda file: file.name)
    if not files:
        where = "in a folder for each class" if format == "folders" else "to read"
        raise InputError(f"{source} has no files {where}.")
    if packed := [file for file in files if format_of(file.name) == "packed"]:
        extension = _extension(packed[0].name)[1:]
        what = next(what for extensions, what in _PACKED.items() if extension in extensions.split())
        raise InputError(f"{packed[0]} is {what}.")
    findings = []
    if left := sorted(unpacked - {file.name for file in files}):
        findings.append(
            note("skipped_files", f"{source}: these files are not {format} data: {listed(left, 3)}.")
        )
    is_folder = not named and len(listings) == 1
    if classes and is_folder and format == "text" and not (given or is_code) and _are_classes(files):
        format = "folders"
        findings.append(
            note("class_folders", f"{source} has a folder for each class, and a file for each row.")
        )
    folder = listings[0].base
    while len(folder.qualified.rstrip("/")) > len(root) and parent(folder).path != folder.path:
        folder = parent(folder)
    seen = [file for file in listings[0].files if not is_hidden(file.name) or "_spark_metadata/" in file.name]
    return ChosenFiles(files, format, tuple(findings), folder, is_folder and len(seen) == len(files), is_code)


def _without(files: Sequence[TextFile], *kinds: re.Pattern[str]) -> list[TextFile]:
    return [f for f in files if not any(kind.fullmatch(posixpath.basename(f.name)) for kind in kinds)]


def _is_code(files: list[TextFile], format: str | None, source: str) -> bool:
    """Whether source files outnumber those that may be data."""
    rest = _without(files, _CODE)
    others = _without(rest, _NOTES, _PROSE, _SETTINGS)
    if len(files) - len(rest) <= len(others):
        return False
    code_size = sum(file.size for file in files) - sum(file.size for file in rest)
    if not format and (data := [f.name for f in others if format_of(f.name) or f.size > code_size]):
        raise ParameterError(
            f"{source} holds source code, and also {listed(data, 3)}. To read every file as text, pass "
            "--format text. To read only the data, name its files."
        )
    return True


def _of_one_format(
    found: list[TextFile], named: list[TextFile], given: str | None, source: str
) -> tuple[str, list[TextFile]]:
    """The format, and those of a folder's files that are in it."""
    if given == "folders":
        return given, [file for file in found if "/" in file.name and format_of(file.name) != "packed"]
    kinds = sorted({format_of(file.name) or "packed" for file in [*named, *found]} - {"packed"})
    if not given and len(kinds) > 1:
        raise ParameterError(f"{source} mixes {' and '.join(kinds)} files. Pass --format, or name the files.")
    format = given or (kinds[0] if kinds else "text")
    wanted = "text" if format == "fasttext" else format
    own = [file for file in found if format_of(file.name) == wanted]
    if not own:
        return format, found
    others = [file for file in found if format_of(file.name) != wanted]
    others = _without(others, _CODE, _SETTINGS, *([] if format == "text" else [_PROSE]))
    if others and not given:
        raise ParameterError(
            f"{source} holds {format} files, and also {listed([file.name for file in others], 3)}. To leave "
            f"those out, pass --format {format}. To read them too, name the files, as with the pattern '*'."
        )
    return format, own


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


def _are_classes(files: list[TextFile]) -> bool:
    folders = {posixpath.dirname(file.name) for file in files}
    return len(folders) > 1 and all(folder and "/" not in folder and "=" not in folder for folder in folders)
