"""A block of CSV cut into records and fields, as RFC 4180 says.

pyarrow's CSV reader does not tell where a row starts, and reads on past a quote that is never closed.

>>> fields = Fields.of(b'a,"b,""c"" d"\\ne,f\\n', b",")
>>> fields.starts.tolist(), fields.column(np.arange(2), 1).to_pylist()
([0, 14], ['b,"c" d', 'f'])
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints, from_numpy, to_numpy
from sparkprep.formats.files.parsing import CR, LF, cut, find, spans

QUOTE = ord('"')
_FURTHEST_QUOTE = 2 << 30  # A field that is still open after so many bytes is taken never to close.


@dataclass(frozen=True)
class Fields:
    block: bytes
    size: int  # The bytes that whole records take. The rest waits for its closing quote.
    starts: Ints  # Of each record that is not blank.
    ends: Ints
    first: Ints  # The index in `separators` of each record's first.
    widths: Ints
    separators: Ints
    quotes: Ints  # The opening and closing quote of each quoted field, in turn.
    broken: Ints  # The records in which a quoted field does not end properly.

    @classmethod
    def of(cls, block: bytes, separator: bytes, quoting: bool = True, final: bool = True) -> Fields:
        """`block` ends in LF. It is `final` when no more of the file follows."""
        feeds, separators = find(block, LF), find(block, ord(separator))
        quotes = unclosed = np.zeros(0, np.int64)
        if quoting and QUOTE in block:
            quotes, unclosed = _regular_quotes(block, separator) or _any_quotes(block, separator, final)
            feeds, separators = (at[np.searchsorted(quotes, at) & 1 == 0] for at in (feeds, separators))
        starts, ends = spans(block, feeds)
        data, filler = np.frombuffer(block, np.uint8), separator + b" \t\r"
        doubtful = np.flatnonzero(_among(data[starts], filler + b"\n"))
        if len(doubtful):
            rest = pc.ascii_trim(cut(block, starts[doubtful], ends[doubtful]), filler.decode())
            blank = doubtful[to_numpy(pc.binary_length(rest)) == 0]
            starts, ends = np.delete(starts, blank), np.delete(ends, blank)
        first = np.searchsorted(separators, starts)
        widths = np.searchsorted(separators, ends) - first + 1
        size = int(feeds[-1]) + 1 if len(feeds) else 0
        broken = np.searchsorted(starts, unclosed[unclosed < size], "right") - 1
        return cls(block, size, starts, ends, first, widths, np.append(separators, 0), quotes, broken)

    @cached_property
    def has_doubled_quotes(self) -> bool:
        return b'""' in self.block

    @cached_property
    def _every_quote(self) -> Ints:
        return find(self.block, QUOTE)

    def column(
        self, records: Ints, position: Ints | int, spaced: bool = False, backslashes: bool = False
    ) -> pa.Array:
        """One field of each of these records. It is empty in a record that is too short."""
        widths, last = self.widths[records], self.ends[records]
        at: Ints = self.first[records] + position
        ends = np.where(position < widths - 1, self.separators.take(at, mode="clip"), last)
        starts = np.where(position, self.separators.take(at - 1, mode="clip") + 1, self.starts[records])
        starts = np.where(position < widths, starts, last)
        if spaced and np.all(position):
            starts += (np.frombuffer(self.block, np.uint8)[starts] == ord(" ")) & (starts < ends)
        if len(self.quotes) < 2:
            return cut(self.block, starts, ends)
        opening = np.searchsorted(self.quotes, starts)
        quoted = (opening < len(self.quotes) - 1) & (self.quotes.take(opening, mode="clip") < ends)
        starts[quoted], ends[quoted] = self.quotes[opening[quoted]] + 1, self.quotes[opening[quoted] + 1]
        values = cut(self.block, starts, ends)
        if not quoted.any():
            return values
        if backslashes:
            values = pc.if_else(quoted, pc.replace_substring(values, "\\\\", "\\"), values)
        doubled = np.flatnonzero(quoted & _holds(self._every_quote, starts, ends))
        return replaced(values, doubled, pc.replace_substring(values.take(from_numpy(doubled)), '""', '"'))


def as_rfc(block: bytes) -> bytes:
    """Each quote that a backslash escapes, as a doubled one. No offset changes."""
    return b"\\\\".join(part.replace(b'\\"', b'""') for part in block.split(b"\\\\"))


def record_size(chunks: Iterable[bytes], separator: bytes, quoting: bool) -> int | None:
    """The bytes of the first record with its LF, in bounded memory. None if a quote leaves that in doubt.

    >>> record_size([b'a,"b\\n', b'c"\\nd'], b",", True), record_size([b'a,"b\\n', b'c,"d"\\n'], b",", True)
    (8, None)
    """
    size, is_open, last, edge = 0, False, b"\n", separator + b'\n"'
    for chunk in chunks:
        if is_open and size > _FURTHEST_QUOTE:
            return None
        if is_open and b'"' not in chunk and last != b'"':
            size, last = size + len(chunk), chunk[-1:]
            continue
        data = np.frombuffer(last + chunk, np.uint8)
        before, here = data[:-1], data[1:]
        quotes = (here == QUOTE) & quoting
        inside = np.logical_xor.accumulate(quotes) ^ is_open
        opens_badly = quotes & inside & ~_among(before, edge)
        closed_badly = (before == QUOTE) & quoting & (inside == quotes) & ~_among(here, edge + b"\r")
        ends = np.flatnonzero((here == LF) & ~inside)
        if (opens_badly | closed_badly)[: ends[0] if len(ends) else None].any():
            return None
        if len(ends):
            return size + int(ends[0]) + 1
        size, is_open, last = size + len(chunk), bool(inside[-1]), chunk[-1:]
    return None if is_open else size + 1


def replaced(values: pa.Array, rows: Ints, others: pa.Array) -> pa.Array:
    if not len(rows):
        return values
    order = np.arange(len(values))
    order[rows] = len(values) + np.arange(len(rows))
    return pa.concat_arrays([values, others]).take(from_numpy(order))


def _holds(positions: Ints, starts: Ints, ends: Ints) -> Ints:
    return np.searchsorted(positions, starts) < np.searchsorted(positions, ends)


def _among(values: Ints, allowed: bytes) -> Ints:
    table = np.zeros(256, bool)
    table[list(allowed)] = True
    return table[values]


def _regular_quotes(block: bytes, separator: bytes) -> tuple[Ints, Ints] | None:
    """When every quote is where the RFC puts it, they open and close in turn."""
    data, quotes = np.frombuffer(block, np.uint8), find(block, QUOTE)
    opening, closing = quotes[::2], quotes[1::2]
    if len(opening) != len(closing):
        return None
    before, after = data[opening - 1], data[closing + 1]  # Before the first byte comes the last, an LF.
    edge = separator + b'\n"'
    crlf = (after == CR) & (data.take(closing + 2, mode="clip") == LF)
    if not (_among(before, edge).all() and (_among(after, edge) | crlf).all()):
        return None
    return np.column_stack([opening[before != QUOTE], closing[after != QUOTE]]).reshape(-1), quotes[:0]


def _any_quotes(block: bytes, separator: bytes, final: bool) -> tuple[Ints, Ints]:
    """A quote inside a bare field is text. A field that opens one and does not end with it is broken."""
    spaces, edge = b"" if separator == b" " else b" ", separator + b"\n"
    body = re.compile(rb'"[^"]*(?:""[^"]*)*')
    closing = re.compile(rb'" *(?:%s|\r?\n)' % re.escape(separator))
    quotes, broken, end = [], [], 0
    while (opening := block.find(b'"', end)) >= 0:
        before, end = opening - 1, opening + 1
        while block[before] in spaces:
            before -= 1
        if block[before] not in edge:
            continue
        stop = body.match(block, opening).end()  # type: ignore[union-attr]
        if stop == len(block) and not final:
            quotes.append(opening)
            break
        if closing.match(block, stop):
            quotes += [opening, stop]
            end = stop + 1
        elif before == opening - 1:
            broken.append(opening)
    return np.array(quotes, np.int64), np.array(broken, np.int64)
