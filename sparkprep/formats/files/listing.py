"""From what a user names (files, folders, globs) to the files that it means."""

from __future__ import annotations

import fnmatch
import json
import posixpath
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

from pyarrow import fs

from sparkprep.errors import InputError, ParameterError, status_of
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.seals import is_intact
from sparkprep.storage import Location, split_query

_PATTERN = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Listing:
    """What one path stands for."""

    base: Location  # The folder that the files' names start from.
    files: list[TextFile]
    is_folder: bool
    has_hidden: bool = False  # Whether hidden files below `base` are among them.


class Listed(str):
    """A path that was listed already. It stands for the files of `listing`, which may be only some of its own."""

    listing: Listing

    def __new__(cls, path: str, listing: Listing) -> Listed:
        listed = super().__new__(cls, path)
        listed.listing = listing
        return listed

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def list_path(path: str, encoding: str = "utf-8") -> Listing:
    """A path that exists is never taken for a pattern."""
    try:
        location = Location.of(path)
    except ParameterError as error:
        raise ParameterError(f"{error} Try --io spark.") from None
    info = _info(location)
    if info.is_file:
        file = TextFile(location, info.base_name, info.size, info.mtime_ns, encoding)
        return Listing(parent(location), [file], False)
    base = location
    parts: list[str] = []
    while info.type == fs.FileType.NotFound and _PATTERN.search(base.path):
        base, parts = parent(base), [posixpath.basename(base.path), *parts]
        info = _info(base)
    if info.type != fs.FileType.Directory:
        raise InputError(f"{path}: no such file or folder.")
    try:
        found = _matches(base, parts) if parts else base.files()
    except OSError as error:
        raise InputError(f"{path} cannot be listed ({error}).", status_of(error)) from None
    if parts and not found:
        raise InputError(f"{path}: no file matches this pattern.")
    files = [
        TextFile(base / name, name, each.size, each.mtime_ns, encoding)
        for name, each in sorted(found.items())
    ]
    return Listing(base, files, is_folder=not parts, has_hidden=not parts)


def parent(location: Location) -> Location:
    shown, query = split_query(location.shown)
    above = posixpath.dirname(shown.rstrip("/"))
    if "://" not in shown and posixpath.basename(shown.rstrip("/")) in (".", "..", "~"):
        above = posixpath.dirname(location.path)
    return Location(location.filesystem, posixpath.dirname(location.path), (above or ".") + query)


def _info(location: Location) -> fs.FileInfo:
    try:
        return location.info()
    except OSError as error:
        raise InputError(
            f"{location} cannot be reached ({error}). Check the path, or try --io spark.", status_of(error)
        ) from None


def _matches(folder: Location, parts: Sequence[str]) -> dict[str, fs.FileInfo]:
    """Files that match, part by part. `**` is any depth, and a folder that matches stands for its files."""
    if not parts:
        return {name: info for name, info in folder.files().items() if not is_hidden(name)}
    part, rest = parts[0], parts[1:]
    found = _matches(folder, rest) if part == "**" else {}
    for name, info in folder.children().items():
        hidden = is_hidden(name if info.is_file else f"{name}/file") and name[0] != part[0]
        if hidden or not (name == part or fnmatch.fnmatchcase(name, part)):
            continue
        if info.type == fs.FileType.Directory:
            below = _matches(folder / name, parts if part == "**" else rest)
            found |= {f"{name}/{inner}": each for inner, each in below.items()}
        elif info.is_file and not rest:
            found[name] = info
    return found


def is_hidden(name: str) -> bool:
    """Whether a path inside a folder is some tool's bookkeeping.

    >>> [is_hidden(name) for name in ("_SUCCESS", ".a.crc", "_temporary/a.txt", "_b.txt", "_day=1/a.txt")]
    [True, True, True, False, False]
    """
    *folders, base = name.split("/")
    if any(folder.startswith((".", "_")) and "=" not in folder for folder in folders):
        return True
    return (
        base.startswith((".", "~$"))
        or (base[0] == "_" and "." not in base)
        or base in ("Thumbs.db", "desktop.ini")
    )


# Delta, Iceberg and Hudi tables. They keep the files of deleted rows, so only their logs can be trusted

# The folder that marks a table's root, and a file that it holds.
MARKS = {
    "delta": ("_delta_log", r".*"),
    "hudi": (".hoodie", r".*"),
    "iceberg": ("metadata", r".*\.metadata\.json(\.gz)?"),
}
_INSIDE = {kind: re.compile(rf"(.*/|){re.escape(folder)}/{file}") for kind, (folder, file) in MARKS.items()}


def names_in(folder: Location) -> list[str]:
    try:
        return list(folder.children())
    except OSError:  # It is a file, or above what the user may see.
        return []


def table_format(listing: Listing, look: Callable[[Location], list[str]] = names_in) -> str | None:
    """The format of the table whose root was named. A part of a table, or a folder around one, is refused."""
    folders = {listing.base.path: listing.base}
    for location in {file.name.rpartition("/")[0]: file.location for file in listing.files}.values():
        while not listing.has_hidden and (location := parent(location)).path not in folders:
            folders[location.path] = location
    above = listing.base
    while (above := parent(above)).path not in folders and above.path:
        folders[above.path] = above
    for folder in folders.values():
        if "=" in folder.path.rpartition("/")[2] and folder.path.startswith(f"{listing.base.path}/"):
            continue  # A partition, of which there may be thousands.
        for kind, (mark, file) in MARKS.items():
            if any(re.fullmatch(file, name) for name in look(folder / mark)):
                if listing.is_folder and folder is listing.base:
                    return kind
                raise lake_refusal(kind, folder)
    for each in listing.files:
        for kind, pattern in _INSIDE.items():
            if MARKS[kind][0] in each.name and (match := pattern.fullmatch(each.name)):
                raise lake_refusal(kind, listing.base / match[1].rstrip("/"))
    return None


def lake_refusal(kind: str, root: Location) -> InputError:
    return InputError(
        f"{root} is a table in the {kind.title()} format, and its plain files may hold deleted rows. "
        f"Name that folder alone, with --format {kind}, and choose rows with --where."
    )


# Folders whose writer recorded which files hold the rows: ours, Hugging Face's, Spark's and Databricks'

Files = dict[str, TextFile]  # Those below one folder, by their names there.
_OTHER_PROGRAM = (ValueError, KeyError, TypeError, AttributeError)  # Its file has the same name as a record.


def without_bookkeeping(files: list[TextFile]) -> list[TextFile]:
    """The files without hidden ones, records, caches, and what a failed or an earlier write left."""
    left = {file.name for file in files if is_hidden(file.name)}
    for mark, leftovers in _RECORDS.items():
        marks = map(re.compile(f"(.*/|){mark}").fullmatch, (file.name for file in files))
        for folder in {match[1] for match in marks if match and not is_hidden(f"{match[1]}file")}:
            below = {file.name.removeprefix(folder): file for file in _below(files, folder)}
            left.update(folder + name for name in leftovers(below, folder))
    return [file for file in files if file.name not in left]


def _below(files: list[TextFile], folder: str) -> list[TextFile]:
    """`files` are in order of name, and there may be a record in each of thousands of partitions."""
    start = bisect_left(files, folder, key=lambda file: file.name)
    return files[start : bisect_left(files, f"{folder}\U0010ffff", key=lambda file: file.name)]


def _of_ours(files: Files, folder: str) -> Iterator[str]:
    """A dataset inside the input is an earlier run's output, and is left out whole."""
    manifest = files["manifest.json"]
    if not any(name.startswith("pipeline/") for name in files):
        return
    if folder:
        yield from files
    else:
        try:
            data = json.loads(_text(manifest))
            shards = {shard["path"] for split in data["splits"].values() for shard in split["shards"]}
            intact = is_intact(data)
        except _OTHER_PROGRAM:
            return
        if not intact:
            raise InputError(
                f"{manifest} was altered: its checksum is wrong or gone. Copy the whole folder again."
            )
        yield from _unlisted(manifest, shards, files)


def _of_hugging_face(files: Files, folder: str) -> Iterator[str]:
    state = files["state.json"]
    if not any(name.endswith(".arrow") for name in files):
        return
    yield "state.json"
    try:
        shards = {entry["filename"] for entry in json.loads(_text(state))["_data_files"]}
    except _OTHER_PROGRAM:
        return
    yield from (name for name in _unlisted(state, shards, files) if name.endswith(".arrow"))


def _of_a_stream(files: Files, folder: str) -> Iterator[str]:
    """The log has a file for each batch. Its paths are absolute, but the folder may have moved."""
    logs = (file for name, file in files.items() if re.fullmatch(_STREAM_LOG, name))
    paths = (path for log in logs for path in re.findall(r'"path"\s*:\s*"([^"]*)"', _text(log)))
    committed = {posixpath.basename(unquote(path)) for path in paths}
    return (name for name in files if posixpath.basename(name) not in committed)


def _of_databricks(files: Files, folder: str) -> Iterator[str]:
    """A write's number is in the names of its files. Its commit lists them, and those that it replaced."""
    added, writes = set(), set()
    for name, file in files.items():
        if re.fullmatch(_WRITE_MARK, name):
            writes.add(name.rpartition("_")[2])
        if name.startswith("_committed_"):
            try:
                commit = json.loads(_text(file))
                added.update(commit["added"])
                yield from commit["removed"]
            except _OTHER_PROGRAM:
                raise InputError(f"{file} is cut off or damaged. Copy the whole folder again.") from None
    for name in files.keys() - added:
        if (write := re.match(r"[^/]*-tid-(\d+)-", name)) and write[1] in writes:
            yield name


def _text(file: TextFile) -> str:
    if not file.location.filesystem:  # Only Spark reaches it.
        return ""
    return b"".join(chunk for _, chunk in replace(file, encoding="utf-8").chunks()).decode(errors="replace")


def _unlisted(record: TextFile, shards: set[str], files: Files) -> set[str]:
    if missing := sorted(shards - files.keys()):
        raise InputError(f"{record} lists {missing[0]}, which is missing. Copy the whole folder again.")
    return files.keys() - shards


_STREAM_LOG, _WRITE_MARK = r"_spark_metadata/\d+(?:\.compact)?", r"_(?:started|committed)_\d+"
# The file that marks a folder, and what gives the names in that folder that hold none of its rows.
_RECORDS: dict[str, Callable[[Files, str], Iterator[str]]] = {
    r"manifest\.json": _of_ours,
    r"state\.json": _of_hugging_face,
    _STREAM_LOG: _of_a_stream,
    _WRITE_MARK: _of_databricks,
}
