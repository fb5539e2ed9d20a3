"""Know an input file again in a later run, by a hash of its content."""

from __future__ import annotations

import hashlib
import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from sparkprep.formats.files.selection import ChosenFiles, partition_values
from sparkprep.formats.files.text_file import BLOCK_BYTES, COMPRESSIONS, TextFile
from sparkprep.redaction import short_hash
from sparkprep.storage import split_query

PIECE_BYTES = 32 << 20  # A file's hash is that of its pieces' hashes, so that tasks can share a large file.
END_BYTES = 64 << 10
_ENDPOINT = "?endpoint_override="


class InputFile(NamedTuple):
    """Release 0.1 recorded the fields up to `format`. The later ones are hashes, since a path may be masked."""

    path: str  # Absolute, and without credentials.
    name: str  # Relative to the input.
    size: int
    modified: int | None
    ends: str | None  # A hash of its first and last END_BYTES.
    format: str = ""  # How it was read.
    content: str | None = None
    place: str = ""  # Its path, less an extension for compression.
    values: str = ""  # The class and the partition that its folders give its rows, if any.

    def is_unchanged(self, earlier: InputFile) -> bool:
        if self.content and earlier.content:
            return self.content == earlier.content
        if self.ends and earlier.ends and (self.ends != earlier.ends or self.size <= 2 * END_BYTES):
            return (self.size, self.ends) == (earlier.size, earlier.ends)
        # A store may give a time in whole seconds, or more finely.
        seconds = {(each.modified or 0) // 10**9 for each in (self, earlier)}
        return self.size == earlier.size and len(seconds) == 1

    @property
    def signs(self) -> list[Any]:
        """What a copy shares with it, surest first."""
        name = (posixpath.basename(self.name), self.size)
        return [self.content, self.ends and (*name, self.ends), (*name, self.modified)]


class KnownFiles:
    def __init__(self, files: Iterable[InputFile]) -> None:
        self._by_place: dict[str, InputFile] = {}
        self._by_sign: dict[Any, dict[str, InputFile]] = {}
        for file in files:
            if not file.place:
                file = file._replace(place=_place(file.path), values=_values(file.name, file.format))
            self._by_place[file.place] = file
            self._by_sign.setdefault(next(filter(None, file.signs)), {})[file.values] = file

    def at_place_of(self, file: InputFile) -> InputFile | None:
        """Release 0.1 recorded no endpoint."""
        return self._by_place.get(file.place) or self._by_place.get(_place(file.path.partition(_ENDPOINT)[0]))

    def original_of(self, file: InputFile) -> InputFile | None:
        """The same bytes under another class or in another partition are other rows, and no copy."""
        for alike in filter(None, map(self._by_sign.get, file.signs)):
            return alike.get(file.values) or alike.get("") if file.values else next(iter(alike.values()))
        return None


def piece_hashes(file: TextFile, start: int) -> tuple[str | None, str | None]:
    """The hash of the piece at `start`, and with the first piece the file's `ends`."""
    with suppress(OSError), file.open_stored() as stream:  # The reader says why it cannot be read.
        piece, ends = hashlib.sha256(), hashlib.blake2b(digest_size=8)
        stream.seek(start)
        for offset in range(start, min(start + PIECE_BYTES, file.size), BLOCK_BYTES):
            piece.update(block := stream.read(min(BLOCK_BYTES, file.size - offset)))
            ends.update(b"" if offset else block[:END_BYTES])
        if not start and file.size > END_BYTES:
            ends.update(stream.read_at(END_BYTES, max(END_BYTES, file.size - END_BYTES)))
        return piece.hexdigest(), ends.hexdigest()
    return None, None


def identified(chosen: ChosenFiles, pieces: Mapping[str, Sequence[Any]]) -> list[InputFile]:
    """`pieces` has the `piece_hashes` of each file that could be hashed, in order, by its location."""
    real_folder, found = cache(os.path.realpath), []
    for file in chosen.files:
        location = file.location
        if location.is_local:
            folder, name = posixpath.split(location.path)
            path = posixpath.join(real_folder(folder), name)
        else:
            path = split_query(str(location))[0].replace("s3a://", "s3://", 1)
            path += _ENDPOINT + location.endpoint if location.endpoint else ""
        hashes, (ends, *_) = zip(*pieces.get(location.shown, [(None, None)]), strict=True)
        content = hashlib.sha256("".join(hashes).encode()).hexdigest()[:32] if all(hashes) else None
        plain = (path, file.name, file.size, file.modified, ends, chosen.format)
        found.append(InputFile(*plain, content, _place(path), _values(file.name, chosen.format)))
    return found


def _place(path: str) -> str:
    path, _, endpoint = path.partition(_ENDPOINT)
    stem, extension = posixpath.splitext(path)
    return short_hash([stem if extension.lower() in COMPRESSIONS else path, endpoint])


def _values(name: str, format: str) -> str:
    values = partition_values(name) | ({"label": name.split("/")[0]} if format == "folders" else {})
    return short_hash(values) if values else ""
