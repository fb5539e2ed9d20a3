"""Documents' ids end to end in a `.bin` file, as nanoGPT reads them, and with Megatron's `.idx` beside it."""

from __future__ import annotations

import struct
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Ints, offsets_of
from sparkprep.formats.export.folder import ExportFolder

MEGATRON_UINT16_BELOW = 65_500  # Megatron's own rule, on the size of the vocabulary.
CHUNK = 1 << 20  # The index entries in memory at once.

_MAGIC = b"MMIDIDX\0\0"
_TYPE_CODES = {"uint16": 8, "int32": 4}


def write_tokens(
    folder: ExportFolder, prefix: str, parts: Iterable[tuple[Ints, Ints]], dtype: np.dtype[Any], index: bool
) -> dict[str, int]:
    """Each part is some documents' ids, as `dtype`, and their lengths. The result counts them."""
    documents = tokens = 0
    with tempfile.TemporaryFile() as spool:  # The index starts with its size, so the lengths wait on disk.
        with folder.create(f"{prefix}.bin") as file:
            for ids, lengths in parts:
                file.write(pa.py_buffer(ids))
                documents, tokens = documents + len(lengths), tokens + len(ids)
                if index:
                    spool.write(lengths.astype("<i4").tobytes())
        if index:
            with folder.create(f"{prefix}.idx") as file:
                for piece in _index(spool, documents, dtype):
                    file.write(piece)
    return {"documents": documents, "tokens": tokens}


def _index(spool: IO[bytes], documents: int, dtype: np.dtype[Any]) -> Iterator[bytes]:
    """A header, each sequence's length, its first byte, and each document's first sequence: here it has one."""

    def lengths() -> Iterator[bytes]:
        spool.seek(0)
        return iter(lambda: spool.read(4 * CHUNK), b"")

    yield _MAGIC + struct.pack("<QBQQ", 1, _TYPE_CODES[dtype.name], documents, documents + 1)
    yield from lengths()
    start = 0
    for chunk in lengths():
        offsets = start + dtype.itemsize * offsets_of(np.frombuffer(chunk, "<i4"))
        yield offsets[:-1].astype("<i8").tobytes()
        start = int(offsets[-1])
    for first in range(0, documents + 1, CHUNK):
        yield np.arange(first, min(first + CHUNK, documents + 1), dtype="<i8").tobytes()
