"""One input file as a stream of UTF-8, whatever its compression and encoding."""

from __future__ import annotations

import codecs
import json
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from sparkprep.errors import InputError
from sparkprep.formats.files.compression import COMPRESSIONS, ERRORS, decompressed
from sparkprep.formats.files.signatures import identify
from sparkprep.storage import Location

BLOCK_BYTES, HEAD_BYTES = 1 << 20, 1 << 16
MAX_RECORD_BYTES = 256 << 20
_SHORT_LINE = 200  # An error further into a line than this also names the byte.
_SECOND = 10**9

# What cannot be decoded becomes invalid UTF-8, so that a parser blames the one row that holds it.
codecs.register_error("sparkprep.mark", lambda error: ("\udcff", error.end))


@dataclass(frozen=True)
class TextFile:
    """Offsets count bytes of the text as UTF-8, after decompression."""

    location: Location
    name: str  # Relative to the input.
    size: int
    modified: int | None = None
    encoding: str = "utf-8"
    content: bytes | None = None  # The stored bytes, when they have been fetched.

    @classmethod
    def of(cls, path: str | Location, encoding: str = "utf-8") -> TextFile:
        location = Location.of(path)
        info = location.info()
        return cls(location, info.base_name, info.size, info.mtime_ns, encoding)

    def __str__(self) -> str:
        return str(self.location)

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(posixpath.splitext(self.name)[1].lower())

    def is_seekable(self) -> bool:
        if self.compression:
            return False
        with self._open() as stream:
            return self._codec(stream.read(4)).startswith("utf-8")

    def chunks(self, start: int = 0, step: int | None = None) -> Iterator[tuple[int, bytes]]:
        """The text from `start` on, as (offset, bytes). Unless it is seekable, the file is read up to there."""
        if start and not self.is_seekable():
            for offset, chunk in self.chunks(0, step):
                if offset + len(chunk) > start:
                    yield max(offset, start), chunk[max(0, start - offset) :]
            return
        step = min(step or BLOCK_BYTES, self.size * (1000 if self.compression else 1) + 1)
        with self._open() as stream:
            if start:
                stream.seek(start)
            chunk = stream.read(max(4, step))
            codec = "utf-8" if start else self._codec(chunk)
            if codec == "utf-8-sig":
                start, chunk = len(codecs.BOM_UTF8), chunk.removeprefix(codecs.BOM_UTF8)
            decoder = codecs.getincrementaldecoder(codec)("sparkprep.mark")
            while True:
                following = stream.read(step)
                if not codec.startswith("utf-8"):
                    chunk = decoder.decode(chunk, not following).encode("utf-8", "surrogatepass")
                if chunk:
                    yield start, chunk
                if not following:
                    return
                start, chunk = start + len(chunk), following

    def estimated_length(self) -> int:
        """A compressed file's decompressed size, estimated from the compression ratio of its start."""
        with self.open_stored() as raw:
            start = raw.read(BLOCK_BYTES)
        length = 0
        with suppress(*ERRORS), decompressed(pa.BufferReader(start), str(self.compression)) as stream:
            while length < 64 * BLOCK_BYTES and (chunk := stream.read(HEAD_BYTES)):
                length += len(chunk)
        return max(self.size, self.size * length // len(start))

    def head(self) -> bytes:
        """The first 64 KiB or so."""
        return next(self.chunks(step=HEAD_BYTES), (0, b""))[1]

    def newline(self) -> bytes:
        """LF, unless lines end in CR alone, as spreadsheets on a Mac may save them."""
        head = self.head()
        return b"\r" if head.count(b"\r") > 2 * head.count(b"\n") and b"\r" in head[:-1] else b"\n"

    def in_memory(self) -> TextFile:
        """Parsers look at the head more than once, which should not cost a small file several requests."""
        if self.content is not None or self.size > BLOCK_BYTES:
            return self
        with self._open(decompress=False) as stream:
            return replace(self, content=stream.read(self.size))

    def place(self, offset: int) -> str:
        """Such as "a.csv, line 8". It reads the file up to there, so it is for errors only."""
        feeds = returns = line_start = 0
        for start, chunk in self.chunks():
            before = chunk[: max(0, offset - start)]
            feeds += before.count(b"\n")
            returns += 0 if feeds else before.count(b"\r")
            if (last := before.rfind(b"\n" if feeds else b"\r")) >= 0:
                line_start = start + last + 1
            if start + len(chunk) >= offset:
                break
        within = f", byte {offset - line_start + 1:,}" if offset - line_start > _SHORT_LINE else ""
        return f"{self}, line {(feeds or returns) + 1}{within}"

    def check_unchanged(self) -> None:
        if self.content is None:
            info = self.location.info()
            if info.size != self.size or not self._has_time(info.mtime_ns):
                raise changed(self)

    def open_stored(self) -> pa.NativeFile:
        if self.content is None:
            return self.location.filesystem.open_input_file(self.location.path)
        return pa.BufferReader(self.content)

    def stored_head(self, decompress: bool = False) -> bytes:
        """Enough of the first bytes to tell what kind of file it is."""
        with self._open(decompress) as stream:
            return bytes(stream.read(512))

    def _has_time(self, now: int | None) -> bool:
        """An object store may list a time in milliseconds, and report it for one file in whole seconds."""
        if now is None or self.modified is None or self.location.is_local:
            return now == self.modified
        is_coarse = now % _SECOND == 0 or self.modified % _SECOND == 0
        return abs(now - self.modified) < (_SECOND if is_coarse else 1)

    def _codec(self, head: bytes) -> str:
        """A file that declares its encoding with a byte-order mark overrules the option."""
        declared = json.detect_encoding(head[:4])
        return self.encoding if declared == "utf-8" else declared

    @contextmanager
    def _open(self, decompress: bool = True) -> Iterator[Any]:
        codec = self.compression if decompress and self.size else None
        try:
            with self.open_stored() as raw, decompressed(raw, codec) if codec else nullcontext(raw) as stream:
                yield stream
        except ERRORS as error:
            self.check_unchanged()
            hint = f" {self._advice(codec, error)}." if codec else ""
            raise InputError(f"{self} cannot be read ({str(error).strip()}).{hint}") from None

    def _advice(self, codec: str, error: Exception) -> str:
        head = self.stored_head()
        found = identify(head)
        if found and not found[0].endswith(codec):
            return "It is {}. {}".format(*found)
        if not found and len(head) > 8 and min(head) >= ord("\t"):
            return f"It is not compressed. Take {posixpath.splitext(self.name)[1]} off its name"
        if "too much memory" in str(error):
            return "It was compressed with a long window. Install backports.zstd on every machine, or decompress it"
        return "It may be cut off or damaged: fetch it again"


def is_too_large(size: Any) -> Any:
    """Of one record's size, or of an array of sizes."""
    return size > MAX_RECORD_BYTES


def size_limit() -> str:
    return f"the limit of {MAX_RECORD_BYTES >> 20} MiB"


def changed(file: TextFile) -> InputError:
    return InputError(f"{file} changed while it was in use. Run again when nothing is writing to it.")
