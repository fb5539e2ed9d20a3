"""One input file as a stream of UTF-8, whatever its compression and encoding."""

from __future__ import annotations

import codecs
import io
import json
import lzma
import posixpath
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from sparkprep.errors import InputError, ParameterError, shorten
from sparkprep.storage import Location

try:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
except ImportError:  # An executor may have only sparkprep's own code. Arrow reads windows of up to 128 MiB.
    zstd = None  # type: ignore[assignment]

BLOCK_BYTES, HEAD_BYTES = 1 << 20, 1 << 16
MAX_RECORD_BYTES = 256 << 20
_SHORT_LINE = 200  # An error further into a line than this also names the byte.
_SECOND = 10**9
_OPENING = 8 << 10  # Opening a file costs about as much as reading this many bytes.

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

    @property
    def weight(self) -> int:
        """The work of reading it, in bytes."""
        return _OPENING + self.size * (3 if self.compression else 1)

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


def codec_name(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError:
        raise ParameterError(f"encoding {shorten(encoding)} is unknown. Try utf-8 or cp1252.") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def is_too_large(size: Any) -> Any:
    """Of one record's size, or of an array of sizes."""
    return size > MAX_RECORD_BYTES


def size_limit() -> str:
    return f"the limit of {MAX_RECORD_BYTES >> 20} MiB"


def changed(file: TextFile) -> InputError:
    return InputError(f"{file} changed while it was in use. Run again when nothing is writing to it.")


# Compressed streams. One that is cut off or damaged raises one of `ERRORS`

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
COMPRESSIONS |= {".snappy": "snappy", ".deflate": "deflate"}  # As Hadoop writes them.
ERRORS: tuple[type[Exception], ...] = (
    OSError,
    EOFError,
    UnicodeError,
    lzma.LZMAError,
    zlib.error,
    pa.ArrowInvalid,
    *([zstd.ZstdError] if zstd else []),
)
_LZ4_FRAME = b"\x04\x22\x4d\x18\x60\x70\x73"  # The mark, and a header for independent blocks of up to 4 MiB.


def decompressed(raw: pa.NativeFile, codec: str) -> Any:
    if codec in ("xz", "deflate"):
        return io.BufferedReader(_Pieces(_streams(raw, codec)))
    if codec in ("snappy", "lz4"):
        is_frame = raw.read(1) >= _LZ4_FRAME[:1]  # Hadoop's files start with a length, which is below that.
        raw.seek(0)
        if codec == "snappy" or not is_frame:
            return io.BufferedReader(_Pieces(_hadoop_blocks(raw, codec)))
    if codec == "zstd" and zstd:
        window = zstd.DecompressionParameter.window_log_max
        return zstd.ZstdFile(raw, options={window: window.bounds()[1]})
    return pa.CompressedInputStream(raw, codec)


def compressed(data: bytes, codec: str) -> bytes:
    if codec == "xz":
        return lzma.compress(data)
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, codec) as stream:
        stream.write(data)
    return bytes(sink.getvalue())


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece = filter(None, pieces), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._piece.readinto(buffer):
            return size
        self._piece = io.BytesIO(next(self._pieces, b""))
        return self._piece.readinto(buffer)


def _streams(raw: pa.NativeFile, codec: str) -> Iterator[bytes]:
    """`lzma.open` stops without a word at padding or damage between two streams, and so loses the rest."""
    stream: Any = None
    while data := raw.read(1 << 13):  # It may grow several thousandfold.
        while data := data if stream else data.lstrip(b"\0"):
            stream = stream or (lzma.LZMADecompressor() if codec == "xz" else zlib.decompressobj())
            yield stream.decompress(data)
            data, stream = (stream.unused_data, None) if stream.eof else (b"", stream)
    if stream:
        raise EOFError("it ends inside a stream")


def _hadoop_blocks(raw: pa.NativeFile, codec: str) -> Iterator[bytes]:
    """A block is its length as text, and then compressed chunks, each after its own length."""
    while header := raw.read(4):
        left = int.from_bytes(header, "big")
        while left or len(header) < 4:
            size = int.from_bytes(raw.read(4), "big")
            if not 0 < size <= raw.size() - raw.tell():
                raise EOFError("it ends inside a block")
            text = _chunk(raw.read(size), codec)
            left -= len(text)
            yield text


def _chunk(data: bytes, codec: str) -> bytes:
    if codec == "lz4":  # Arrow must be told the length of a bare chunk, but not of one in a frame.
        frame = _LZ4_FRAME + len(data).to_bytes(4, "little") + data + bytes(4)
        return bytes(pa.CompressedInputStream(pa.BufferReader(frame), codec).read())
    digits = next((count for count, byte in enumerate(data[:4], 1) if byte < 128), 0)
    length = sum((byte & 127) << 7 * place for place, byte in enumerate(data[:digits]))
    return bytes(pa.decompress(data, length, codec, asbytes=True))


# What a file that cannot be read really is, by its first bytes, so that the advice fits

UNPACK = "Unpack it, and name the folder or the file that comes out"

_SIGNATURES = {
    rb"\x1f\x8b": ("compressed with gzip", "End its name in .gz"),
    rb"BZh\d1AY&SY": ("compressed with bz2", "End its name in .bz2"),
    rb"\xfd7zXZ\x00": ("compressed with xz", "End its name in .xz"),
    rb"\x28\xb5\x2f\xfd": ("compressed with zstd", "End its name in .zst"),
    rb"\x04\x22\x4d\x18": ("compressed with lz4", "End its name in .lz4"),
    rb"PK\x03\x04|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\x00 ]": ("an archive", UNPACK),
    rb"PAR1\x15": ("a Parquet file", "Pass --format parquet"),
    rb"ARROW1\x00|\xff\xff\xff\xff...\x00": ("an Arrow file", "Pass --format arrow"),
    # Early models have no mark. They open with their settings: width, window, epochs and so on.
    rb"\xba\x16\x4f\x2f|..\x00\x00(.\x00\x00\x00){5}[\x01-\x04]\x00\x00\x00[\x01-\x03]\x00\x00\x00": (
        "a fastText model",
        "Use the .vec file that comes with it",
    ),
    rb"\x80[\x02-\x05]": (
        "a pickle, which is never loaded",
        "Export it as text: in gensim, with save_word2vec_format",
    ),
    rb"\x93NUMPY": ("a NumPy array", "Export it as text"),
    rb"%PDF-\d": ("a PDF document", "Save it as text"),
}


def identify(head: bytes) -> tuple[str, str] | None:
    """What the file is and the way out, if it is something other than text.

    >>> identify(b"\\x1f\\x8b\\x08"), identify(b"plain")
    (('compressed with gzip', 'End its name in .gz'), None)
    """
    return next((found for mark, found in _SIGNATURES.items() if re.match(mark, head, re.DOTALL)), None)
