"""Where the records of a JSON file lie: one a line, in one array, or indented one after another."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints, to_numpy
from sparkprep.errors import InputError
from sparkprep.formats.files.lines import LF, LONG_LINE, blocks, cut, find, spans, undecodable
from sparkprep.formats.files.rows import Fault, too_large
from sparkprep.formats.files.text_file import TextFile, is_too_large

MAX_DEPTH = 50
_SCAN_BYTES = 1 << 20
_TOO_DEEP = Fault(
    "json_too_deep", f"JSON is nested deeper than the limit of {MAX_DEPTH} levels", "Flatten it"
)
_ARRAY = re.compile(rb"\s*\[\s*(\{|\]|\[\s*\[\s*[\[{\]])")
_INDENTED = re.compile(rb'\s*\{[ \t]*[\r\n]\s*"')


@dataclass(frozen=True)
class Records:
    file: TextFile
    block: bytes  # JSON Lines.
    starts: Ints
    ends: Ints
    offsets: Ints
    faults: dict[int, Fault]

    def values(self) -> Iterator[tuple[int, Any]]:
        """Each good record as Python values. A broken one joins `faults` instead."""
        for row, (start, end) in enumerate(zip(self.starts.tolist(), self.ends.tolist(), strict=True)):
            if row not in self.faults:
                try:
                    yield row, json.loads(self.block[start:end].decode())
                except ValueError as error:
                    detail = getattr(error, "msg", "a number is too long")
                    before = getattr(error, "doc", "")[: getattr(error, "pos", 0)]
                    at = self.file, int(self.offsets[row]) + len(before.encode())
                    self.faults[row] = Fault("broken_json", f"not valid JSON ({detail})", at=at)


def is_json_lines(file: TextFile) -> bool:
    head = file.head()
    return not (_ARRAY.match(head) or _INDENTED.match(head))


def records(file: TextFile, start: int = 0, stop: int | None = None) -> Iterator[Records]:
    by_line = is_json_lines(file)
    if start and not by_line:
        return
    for offset, block in (
        blocks(file, start, stop, file.newline(), long_lines=True) if by_line else _as_lines(file)
    ):
        starts, ends = spans(block)
        data = np.frombuffer(block, np.uint8)
        if ((data[starts] <= 32) | (data[ends - 1] <= 32) | (data[ends - 1] == ord(","))).any():
            lines = cut(block, starts, ends)
            starts = ends - to_numpy(pc.binary_length(pc.ascii_ltrim(lines, " \t\r")))
            ends = starts + to_numpy(
                pc.binary_length(pc.ascii_rtrim(pc.ascii_ltrim(lines, " \t\r"), " \t\r,"))
            )
            starts, ends = starts[starts < ends], ends[starts < ends]
        deep = [row for row in _crowded(data, starts, ends) if _is_deep(block[starts[row] : ends[row]])]
        faults = dict.fromkeys(deep, _TOO_DEEP) | undecodable(file, block, starts, ends, offset)
        large = [0] if block is LONG_LINE else np.flatnonzero(is_too_large(ends - starts)).tolist()
        faults |= dict.fromkeys(large, too_large())
        if len(starts):
            yield Records(file, block, starts, ends, starts + offset, faults)


def _crowded(data: Ints, starts: Ints, ends: Ints) -> list[int]:
    """The records that may have enough brackets to be too deep."""
    counts = ends - starts
    if len(data) < 8 * _SCAN_BYTES:  # In a huge block, the places of all brackets take too much memory.
        opening = np.flatnonzero(data | 32 == ord("{"))  # "[" differs from "{" in that one bit.
        counts = np.searchsorted(opening, ends) - np.searchsorted(opening, starts)
    return [*np.flatnonzero(counts > MAX_DEPTH).tolist()]


def _is_deep(record: bytes) -> bool:
    return any(depths.max(initial=0) > MAX_DEPTH for _, depths in _Brackets().scan(record))


class _Brackets:
    """Finds the brackets outside strings, and the depth after each, in a text that comes in pieces.

    >>> list(_Brackets().scan(b'{"]": []}'))
    [(array([0, 6, 7, 8]), array([1, 2, 1, 0]))]
    """

    def __init__(self) -> None:
        self._depth = self._quotes = 0
        self._escape = b""

    def scan(self, text: bytes) -> Iterator[tuple[Ints, Ints]]:
        for start in range(0, len(text), _SCAN_BYTES):
            piece = self._escape + text[start : start + _SCAN_BYTES]
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")[len(self._escape) :]
            folded, quotes = np.frombuffer(piece, np.uint8) | 32, find(piece, ord('"'))
            at = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
            at = at[(np.searchsorted(quotes, at) + self._quotes) & 1 == 0]
            depths = self._depth + np.cumsum(np.where(folded[at] == ord("{"), 1, -1))
            self._depth = int(depths[-1]) if len(at) else self._depth
            self._quotes += len(quotes)
            self._escape = b"\\" * piece.endswith(b"\\")
            yield at + start, depths

    def lowest(self, text: bytes) -> int:
        return min([int(depths.min(initial=1)) for _, depths in self.scan(text)], default=1)

    def end(self, chunks: Iterator[tuple[int, bytes]]) -> tuple[int, bytes] | None:
        """Pass over the open record. Gives the offset just after it, and the rest of that chunk."""
        for offset, chunk in chunks:
            for at, depths in self.scan(chunk):
                if len(closing := at[depths == 0]):
                    end = int(closing[0]) + 1
                    return offset + end, chunk[end:]
        return None


def _as_lines(file: TextFile) -> Iterator[tuple[int, bytes]]:
    """Stream an array, or indented objects, as JSON Lines in which each record keeps its offset."""
    is_array = bool(_ARRAY.match(file.head()))
    held: list[bytes] = []
    begin, waiting = None, 0
    long: _Brackets | None = None  # Follows a record that outgrows its blocks, which are joined at its end.
    chunks = file.chunks()
    for offset, chunk in chunks:
        if begin is None:
            skipped = chunk.index(b"[") + 1 if is_array else 0
            begin, chunk = offset + skipped, chunk[skipped:]
        held.append(chunk)
        waiting += len(chunk)
        if long is None or long.lowest(chunk) <= 0:
            size, lines = _whole_records(rest := b"".join(held))
            if size:
                yield begin, lines
            begin, waiting, held = begin + size, waiting - size, [rest[size:]]
            long = _Brackets() if waiting > len(chunk) else None
            if long and long.lowest(held[0]) < 0 and held[0].strip(b" \t\r\n,") != b"]":
                break  # Something follows the end of the array.
        if long and is_too_large(waiting):
            begin += len(held[0]) - len(held[0].lstrip(b" \t\r\n,"))
            held = []
            yield begin, LONG_LINE
            if (after := long.end(chunks)) is None:
                raise _broken(file, begin)
            begin, waiting, held, long = after[0], len(after[1]), [after[1]], None
    rest = b"".join(held)
    size, lines = _whole_records(rest)
    if size:
        yield begin or 0, lines
    if rest[size:].strip(b" \t\r\n,") != (b"]" if is_array else b""):
        raise _broken(file, (begin or 0) + len(rest) - len(rest[size:].lstrip(b" \t\r\n,")))


def _broken(file: TextFile, offset: int) -> InputError:
    return InputError(
        f"{file.place(offset)}: the JSON is cut off or broken from here on. Mend it, or fetch it again."
    )


def _whole_records(text: bytes) -> tuple[int, bytes]:
    outer = [(at[depths <= 1], depths[depths <= 1]) for at, depths in _Brackets().scan(text or b" ")]
    at, depths = map(np.concatenate, zip(*outer, strict=True))
    inside = np.minimum.accumulate(depths) >= 0
    ends = at[inside & (depths == 0)] + 1
    if not len(ends):
        return 0, b""
    data = np.frombuffer(text[: ends[-1]].replace(b"\n", b" ") + b"\n", np.uint8).copy()
    # The separator between two records becomes the line break. Anything else between them is left as a bad row.
    starts = np.append(0, ends[:-1])
    for start, stop in zip(starts.tolist(), at[np.searchsorted(at, starts)].tolist(), strict=True):
        gap = text[start:stop].replace(b"\n", b" ")
        data[start:stop] = list(gap.replace(b",", b"\n")) if gap.strip() else LF
    return int(ends[-1]), data.tobytes()
