"""Recognize an input file in a later run, without reading all of it."""

from __future__ import annotations

import hashlib
import os
import posixpath
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

from sparkprep.formats.files.compression import COMPRESSIONS
from sparkprep.formats.files.text_file import TextFile
from sparkprep.redaction import redacted

END_BYTES = 64 << 10
MOST_SAMPLED = 1000  # With more files than this, opening each would delay every run.


class InputFile(NamedTuple):
    path: str  # Absolute, and without credentials.
    name: str  # Relative to the input.
    size: int
    modified: int | None
    ends: str | None  # A hash of its first and last END_BYTES.
    format: str = ""  # How it was read.

    def is_unchanged(self, earlier: InputFile) -> bool:
        if self.size != earlier.size:
            return False
        if self.ends and earlier.ends and (self.ends != earlier.ends or self.size <= 2 * END_BYTES):
            return self.ends == earlier.ends
        return _same_time(self.modified, earlier.modified)

    def is_copy(self, earlier: InputFile) -> bool:
        """Whether it is that file in another place."""
        shorter, longer = sorted((f"/{self.name}", f"/{earlier.name}"), key=len)
        if self.size != earlier.size or not longer.endswith(shorter):
            return False
        if self.ends and earlier.ends:
            return self.ends == earlier.ends
        return self.modified is not None and self.modified == earlier.modified


class KnownFiles:
    def __init__(self, files: Iterable[InputFile]) -> None:
        self._by_path: dict[str, InputFile] = {}
        self._by_stem: dict[str, InputFile] = {}
        self._alike: dict[tuple[str, int], list[InputFile]] = {}
        for file in files:
            self._by_path[file.path] = self._by_stem[_uncompressed(file.path)] = file
            self._alike.setdefault((posixpath.basename(file.name), file.size), []).append(file)

    def find(self, file: InputFile) -> InputFile | None:
        """The known file that has this one's path, or else one that it may be a copy of, compressed or not."""
        alike = self._alike.get((posixpath.basename(file.name), file.size), ())
        copy = next(filter(file.is_copy, alike), None)
        paths = (
            file.path,
            file.path.partition("?endpoint_override=")[0],
        )  # Version 0.1 recorded no endpoint.
        by_path = next((self._by_path[path] for path in paths if path in self._by_path), None)
        return by_path or copy or self._by_stem.get(_uncompressed(file.path))


def _uncompressed(path: str) -> str:
    path, mark, endpoint = path.partition("?endpoint_override=")
    stem, extension = posixpath.splitext(path)
    return (stem if extension.lower() in COMPRESSIONS else path) + mark + endpoint


def identified(files: Sequence[TextFile], format: str) -> list[InputFile]:
    real_folder = cache(os.path.realpath)

    def path(file: TextFile) -> str:
        if file.location.is_local:
            folder, name = posixpath.split(file.location.path)
            return posixpath.join(real_folder(folder), name)
        url = redacted(file.location.shown).partition("?")[0].replace("s3a://", "s3://", 1)
        return f"{url}?endpoint_override={file.location.endpoint}" if file.location.endpoint else url

    ends: Sequence[str | None] = [None] * len(files)
    if len(files) <= MOST_SAMPLED:
        with ThreadPoolExecutor(32) as pool:
            ends = list(pool.map(_ends, files))
    return [
        InputFile(path(f), f.name, f.size, f.modified, own, format)
        for f, own in zip(files, ends, strict=True)
    ]


def _ends(file: TextFile) -> str | None:
    if not file.location.filesystem:  # Only Spark reaches it.
        return None
    try:
        with file.open_stored() as stream:
            data = stream.read(END_BYTES)
            if file.size > END_BYTES:
                stream.seek(max(END_BYTES, file.size - END_BYTES))
                data += stream.read(END_BYTES)
    except OSError:  # The reader says why.
        return None
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def _same_time(one: int | None, other: int | None) -> bool:
    """A store may give one time in seconds or milliseconds, and the other more finely.

    >>> _same_time(5_000_000_000, 5_300_000_000), _same_time(5_200_000_001, 5_200_000_002)
    (True, False)
    """
    if one is None or other is None:
        return one == other
    return abs(one - other) < next(unit for unit in (10**9, 10**6, 1) if not (one % unit and other % unit))
