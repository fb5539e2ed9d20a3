"""Compressed streams. One that is cut off or damaged raises one of `ERRORS`."""

from __future__ import annotations

import io
import lzma
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

try:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
except ImportError:  # An executor may have only sparkprep's own code. Arrow reads windows of up to 128 MiB.
    zstd = None  # type: ignore[assignment]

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
