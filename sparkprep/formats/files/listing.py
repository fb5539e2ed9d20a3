"""From what a user names (files, folders, globs) to the files that it means."""

from __future__ import annotations

import fnmatch
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pyarrow import fs

from sparkprep.errors import InputError, ParameterError
from sparkprep.formats.files.text_file import TextFile
from sparkprep.storage import Location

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
        raise InputError(f"{path} cannot be listed ({error}).") from None
    if parts and not found:
        raise InputError(f"{path}: no file matches this pattern.")
    files = [
        TextFile(base / name, name, each.size, each.mtime_ns, encoding)
        for name, each in sorted(found.items())
    ]
    return Listing(base, files, is_folder=not parts, has_hidden=not parts)


def parent(location: Location) -> Location:
    shown = location.shown.partition("?")[0] if "://" in location.shown else location.shown
    query = location.shown[len(shown) :] if "=" in location.shown[len(shown) :] else ""
    above = posixpath.dirname(shown.rstrip("/"))
    if "://" not in shown and posixpath.basename(shown.rstrip("/")) in (".", "..", "~"):
        above = posixpath.dirname(location.path)
    return Location(location.filesystem, posixpath.dirname(location.path), (above or ".") + query)


def _info(location: Location) -> fs.FileInfo:
    try:
        return location.info()
    except OSError as error:
        raise InputError(
            f"{location} cannot be reached ({error}). Check the path, or try --io spark."
        ) from None


def _matches(folder: Location, parts: Sequence[str]) -> dict[str, fs.FileInfo]:
    """Files that match, part by part. `**` is any depth, and a folder that matches stands for its files."""
    if not parts:
        return {name: info for name, info in folder.files().items() if not is_hidden(name)}
    part, rest = parts[0], parts[1:]
    found = _matches(folder, rest) if part == "**" else {}
    for info in folder.filesystem.get_file_info(fs.FileSelector(folder.path)):
        name = info.base_name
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
