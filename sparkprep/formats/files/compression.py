"""Compressed streams. One that is cut off or damaged raises one of `ERRORS`."""

from __future__ import annotations

import io
import lzma
import sys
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
ERRORS: tuple[type[Exception], ...] = (
    OSError,
    EOFError,
    UnicodeError,
    lzma.LZMAError,
    *([zstd.ZstdError] if zstd else []),
)


def decompressed(raw: pa.NativeFile, codec: str) -> Any:
    if codec == "xz":
        return io.BufferedReader(_Xz(raw))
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


class _Xz(io.RawIOBase):
    """`lzma.open` stops without a word at padding or damage between two streams, and so loses the rest."""

    def __init__(self, raw: pa.NativeFile) -> None:
        self._raw, self._stream = raw, lzma.LZMADecompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            data = b""
            if self._stream.eof:
                data = self._stream.unused_data
                while not (data := data.lstrip(b"\0")):
                    if not (data := self._raw.read(1 << 20)):
                        return 0
                self._stream = lzma.LZMADecompressor()
            elif self._stream.needs_input and not (data := self._raw.read(1 << 20)):
                raise EOFError("it ends inside a stream")
            if text := self._stream.decompress(data, len(buffer)):
                buffer[: len(text)] = text
                return len(text)
