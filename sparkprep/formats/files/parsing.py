"""What the parsers share: their protocol and results, and byte ranges as blocks of whole lines."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Ints, from_numpy, strings_from, with_nulls
from sparkprep.errors import InputError
from sparkprep.formats.files.text_file import TextFile, identify, is_too_large, size_limit


class Fault(NamedTuple):
    """Why a row is bad."""

    reason: str  # For the ledger.
    cause: str
    remedy: str = "Mend it"
    at: tuple[TextFile, int] | None = None  # The file and offset, if not those of the row.
    whole_file: bool = False  # Whether every row is as bad, so that skipping is no way out.

    def message(self, place: str, other_way: str = "pass --on-bad-row skip") -> str:
        other = f", or {other_way}" if other_way and not self.whole_file else ""
        return f"{place}: {self.cause}. {self.remedy}{other}."


def too_large(remedy: str = "Split it into shorter ones") -> Fault:
    return Fault("too_large", f"a record is longer than {size_limit()}", remedy)


@dataclass
class ParsedRows:
    """Rows of one file. The values of a row that has a fault mean nothing."""

    columns: dict[str, pa.Array]
    offsets: Ints
    faults: dict[int, Fault] = field(default_factory=dict)


Parsed = Iterator[ParsedRows]


class Parser(Protocol):
    @property
    def schema(self) -> pa.Schema: ...

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
        """At least the named columns of a range's rows. Ranges that tile a file give each row once."""


def reasons(faults: dict[int, Fault], count: int) -> pa.Array:
    """The column SKIPPED."""
    if not faults:
        return pa.nulls(count, pa.string())
    column = np.full(count, None)
    column[list(faults)] = [fault.reason for fault in faults.values()]
    return pa.array(column, pa.string())


def without(column: pa.Array, faults: dict[int, Fault]) -> pa.Array:
    """The column with nulls in the bad rows."""
    if not faults:
        return column
    rows = np.arange(len(column))
    return column.take(with_nulls(rows, ~np.isin(rows, list(faults))))


def strings_schema(names: Sequence[str]) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in names])


# Byte ranges to blocks of whole lines, and blocks to Arrow strings. Only LF and CRLF end a line

LF, CR = b"\n\r"


class LongLine(bytes):
    """Stands for a line past the size limit, as a block of one short line."""


LONG_LINE = LongLine(b"?\n")


def blocks(
    file: TextFile, start: int = 0, stop: int | None = None, newline: bytes = b"\n", long_lines: bool = False
) -> Iterator[tuple[int, bytes]]:
    """(offset, bytes) of the lines that begin in the range. Each block ends in LF.

    A line past the size limit is an error, or with `long_lines` the block LONG_LINE. It is never held whole.
    """
    pending: list[bytes | memoryview] = []
    begin = None  # The offset of the first line that has not been given out.
    for offset, chunk in file.chunks(max(0, start - 1)):
        if newline != b"\n":
            chunk = chunk.replace(newline, b"\n")
        if begin is not None:
            feed = chunk.find(b"\n")
            if is_too_large(offset + (len(chunk) if feed < 0 else feed) - begin):
                if not long_lines:
                    raise InputError(too_large().message(file.place(begin), ""))
                pending = []
                yield begin, LONG_LINE
                start, begin = begin + 1, None  # As for a range that starts inside that line.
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


def sections(file: TextFile, start: int, stop: int | None, line: bytes) -> Iterator[tuple[int, bytes]]:
    """As `blocks`, of whole sections between lines that match `line`. One past the size limit is LONG_LINE."""
    divider = re.compile(rb"(?m)^%s\n" % line)
    to_last = re.compile(rb"(?ms).*^%s\n" % line)

    def divider_after(position: int) -> int | None:
        for offset, block in blocks(file, position, newline=file.newline(), long_lines=True):
            if found := divider.search(block):
                return offset + found.start()
        return None

    first, stop = divider_after(start) if start else 0, None if stop is None else divider_after(stop)
    if first is None or (stop is not None and first >= stop):
        return
    pending: list[bytes] = []
    passing = False  # Whether the rest of a section that is too large is still to come.
    for offset, block in blocks(file, first, stop, file.newline(), long_lines=True):
        start = start if pending else offset
        end = found.start() if (found := divider.search(block)) else len(block)
        if not passing and (block is LONG_LINE or is_too_large(offset + end - start)):
            pending, passing = [], True
            yield start, LONG_LINE
        if passing:
            start = offset = offset + end
            block, passing = block[end:], not found
        if whole := to_last.match(block):
            yield start, b"".join([*pending, whole[0]])
            start, pending, block = offset + whole.end(), [], block[whole.end() :]
        if block:
            pending.append(block)
    if pending:
        yield start, b"".join(pending)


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


def undecodable(
    file: TextFile, block: bytes, starts: Ints, ends: Ints, offset: int | None = None
) -> dict[int, Fault]:
    """The fault of each span that is not text. Given the block's `offset`, it points at the first bad byte."""
    if _is_utf8(block):
        return {}
    fault, faults = _not_text(file), {}
    for row, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        try:
            block[start:end].decode()
        except UnicodeDecodeError as error:
            faults[row] = fault if offset is None else fault._replace(at=(file, offset + start + error.start))
    return faults


def _not_text(file: TextFile) -> Fault:
    is_utf8, head = file.encoding.startswith("utf-8"), file.stored_head(decompress=True)
    reason = "invalid_utf8" if is_utf8 else "invalid_encoding"
    if found := identify(head):
        return Fault(reason, f"not text: the file is {found[0]}", found[1], whole_file=True)
    if (declared := json.detect_encoding(head[:4])) != "utf-8":  # Then --encoding is overruled.
        return Fault(
            reason,
            f"not valid {declared.removesuffix('-sig').upper()}, the encoding that the file's first bytes indicate",
        )
    if is_utf8:
        return Fault(reason, "not valid UTF-8", "Pass --encoding (often cp1252)")
    return Fault(reason, f"not valid {file.encoding}", "Pass another --encoding")


def _is_utf8(data: bytes) -> bool:
    try:
        if not data.isascii():
            strings_from(np.frombuffer(data, np.uint8), np.array([0, len(data)])).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
