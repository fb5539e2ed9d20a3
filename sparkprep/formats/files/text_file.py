"""One input file as a stream of UTF-8, whatever its compression and encoding."""

from __future__ import annotations

import codecs
import json
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pyarrow as pa

from sparkprep.errors import InputError
from sparkprep.storage import Location

BLOCK_BYTES, HEAD_BYTES = 1 << 20, 1 << 16
MAX_RECORD_BYTES = 256 << 20
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}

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
        """The text from `start` on, as (offset, bytes). Only a seekable file can start past 0."""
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
        feeds = returns = 0
        for start, chunk in self.chunks():
            feeds += chunk.count(b"\n", 0, offset - start)
            returns += 0 if feeds else chunk.count(b"\r", 0, offset - start)
            if start + len(chunk) >= offset:
                break
        return f"{self}, line {(feeds or returns) + 1}"

    def check_record(self, offset: int, size: int, hint: str = "Split it into shorter ones.") -> None:
        if size > MAX_RECORD_BYTES:
            limit = MAX_RECORD_BYTES >> 20
            raise InputError(
                f"{self.place(offset)}: a record is longer than the limit of {limit} MiB. {hint}"
            )

    def check_unchanged(self) -> None:
        if self.content is None:
            info = self.location.info()
            if (info.size, info.mtime_ns) != (self.size, self.modified):
                raise changed(self)

    def _codec(self, head: bytes) -> str:
        """A file that declares its encoding with a byte-order mark overrules the option."""
        declared = json.detect_encoding(head[:4])
        return self.encoding if declared == "utf-8" else declared

    @contextmanager
    def _open(self, decompress: bool = True) -> Iterator[pa.NativeFile]:
        try:
            if self.content is None:
                raw = self.location.filesystem.open_input_file(self.location.path)
            else:
                raw = pa.BufferReader(self.content)
            compression = self.compression if decompress else None
            with pa.CompressedInputStream(raw, compression) if compression else raw as stream:
                yield stream
        except (OSError, UnicodeError) as error:
            self.check_unchanged()
            hint = " It may be cut off or damaged: fetch it again." if self.compression else ""
            raise InputError(f"{self} cannot be read ({str(error).strip()}).{hint}") from None


def changed(file: TextFile) -> InputError:
    return InputError(f"{file} changed while it was in use. Run again once the input is at rest.")
