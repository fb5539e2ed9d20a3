"""Byte ranges to blocks of whole lines, and blocks to Arrow strings. Only LF and CRLF end a line."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Ints, from_numpy, strings_from
from sparkprep.formats.files.rows import Fault
from sparkprep.formats.files.text_file import TextFile

LF, CR = b"\n\r"


def blocks(
    file: TextFile, start: int = 0, stop: int | None = None, newline: bytes = b"\n"
) -> Iterator[tuple[int, bytes]]:
    """(offset, bytes) of the lines that begin in the range. Each block ends in LF."""
    pending: list[bytes | memoryview] = []
    begin = None  # The offset of the first line that has not been given out.
    for offset, chunk in file.chunks(max(0, start - 1)):
        if newline != b"\n":
            chunk = chunk.replace(newline, b"\n")
        if begin is None:
            skipped = chunk.find(b"\n") + 1 if start else 0
            if stop is not None and start and offset + (skipped or len(chunk)) >= stop:
                return
            if start and not skipped:
                continue
            begin = offset = offset + skipped
            chunk = chunk[skipped:]
        last = -1 if stop is None else chunk.find(b"\n", max(0, stop - 1 - offset))
        end = (last if last >= 0 else chunk.rfind(b"\n")) + 1
        file.check_record(begin, offset + (chunk.find(b"\n") if end else len(chunk)) - begin)
        if end:
            block, pending = b"".join([*pending, memoryview(chunk)[:end]]), []
            yield begin, block
            begin = offset + end
        if last >= 0:
            return
        pending.append(chunk[end:])
    if begin is not None and any(pending):
        block, pending = b"".join([*pending, b"\n"]), []
        yield begin, block


def find(block: bytes, byte: int) -> Ints:
    if byte not in block:
        return np.zeros(0, np.int64)
    return np.flatnonzero(np.frombuffer(block, np.uint8) == byte)


def spans(block: bytes, feeds: Ints | None = None) -> tuple[Ints, Ints]:
    """Where each line starts and ends, less its line break. `feeds` are the LFs that count: all, by default.

    >>> spans(b"ab\\r\\n\\nc\\rd\\n")
    (array([0, 4, 5]), array([2, 4, 8]))
    """
    feeds = find(block, LF) if feeds is None else feeds
    starts = np.concatenate([[0], feeds + 1])[:-1]
    return starts, feeds - ((np.frombuffer(block, np.uint8)[feeds - 1] == CR) & (feeds > starts))


def cut(block: bytes, starts: Ints, ends: Ints) -> pa.Array:
    """Ascending spans as strings, unchecked: see `undecodable`.

    >>> cut(b"one, two", np.array([0, 5]), np.array([3, 8])).to_pylist()
    ['one', 'two']
    """
    edges = np.zeros(2 * len(starts) + 1, np.int32)
    edges[1::2], edges[2::2] = starts, ends
    with_gaps = strings_from(np.frombuffer(block, np.uint8), edges)
    return with_gaps.take(from_numpy(np.arange(1, len(edges), 2)))


def undecodable(file: TextFile, block: bytes, starts: Ints, ends: Ints) -> dict[int, Fault]:
    """The fault of each span that is not text."""
    if _is_utf8(block):
        return {}
    if file.encoding.startswith("utf-8"):
        fault = Fault("invalid_utf8", "not valid UTF-8", "Pass --encoding (often cp1252)")
    else:
        fault = Fault("invalid_encoding", f"not valid {file.encoding}", "Pass another --encoding")
    pieces = (block[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True))
    return {row: fault for row, piece in enumerate(pieces) if not _is_utf8(piece)}


def _is_utf8(data: bytes) -> bool:
    try:
        if not data.isascii():
            strings_from(np.frombuffer(data, np.uint8), np.array([0, len(data)])).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
