"""The layout of a CSV or TSV file, worked out from its first lines: separator, title, header."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkprep.errors import InputError
from sparkprep.formats.csv.fields import Fields
from sparkprep.formats.files.column_names import distinct
from sparkprep.formats.files.lines import LONG_LINE, blocks
from sparkprep.formats.files.text_file import TextFile, size_limit

SEPARATORS = (b",", b"\t", b";", b"|")
MAX_COLUMNS = 10_000
_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 16, 50


@dataclass(frozen=True)
class CsvLayout:
    separator: bytes
    quoting: bool
    newline: bytes
    names: list[str]
    width: int  # More than there are names, when lines end in separators.
    header: bytes  # As written.
    start: int  # No row begins before this offset.
    titles: int  # Lines of text above the header.
    fit: int  # How many of the first records agree with all this.

    @cached_property
    def is_spaced(self) -> bool:
        """Whether the header shows that a space follows each separator."""
        return 0 < self.header.count(self.separator) == self.header.count(self.separator + b" ")


def find_layout(file: TextFile, header: bool, separator: bytes | None, tabs: bool) -> CsvLayout | None:
    """None for a file with no records."""
    newline = file.newline()
    offset, sample = _sample(file, newline, header)
    if declared := re.match(rb'"?sep=([^\r\n])"?\r?\n', sample):  # Excel's own line.
        offset, sample, separator = offset + declared.end(), sample[declared.end() :], declared[1]
    usual = b"\t" if tabs else b","
    present = [each for each in SEPARATORS if each in sample]
    layouts = []
    for candidate in [separator] if separator else dict.fromkeys([usual, *present]):
        # In TSV a quote is text, unless the writer has quoted even the header.
        quoting = (
            not tabs or candidate != b"\t" or (header and bool(re.match(rb'"[^"\t\n]*"[\t\r\n]', sample)))
        )
        fields = Fields.of(sample, candidate, quoting, final=len(sample) < _SAMPLE_BYTES)
        if not len(fields.starts):
            fields = Fields.of(sample, candidate, quoting)
        if len(fields.starts):
            if fields.widths[0] > MAX_COLUMNS:
                raise InputError(
                    f"{file} has more than the limit of {MAX_COLUMNS:,} columns. Check --format."
                )
            layouts.append(_layout(fields, offset, header, candidate, quoting, newline))
        elif not layouts:
            return None
    return max(layouts, key=lambda layout: layout.fit if layout.width > 1 else 0)


def _sample(file: TextFile, newline: bytes, header: bool) -> tuple[int, bytes]:
    start, sample = 0, b""
    for offset, block in blocks(file, newline=newline, long_lines=True):
        if block is LONG_LINE:
            if header and not sample:
                raise InputError(f"{file}: the header is longer than {size_limit()}. Check --format.")
            continue
        start, sample = start if sample else offset, sample + block
        if len(sample) >= _SAMPLE_BYTES:
            return start, sample[: sample.index(b"\n", _SAMPLE_BYTES - 1) + 1]
    return start, sample


def _layout(
    fields: Fields, offset: int, header: bool, separator: bytes, quoting: bool, newline: bytes
) -> CsvLayout:
    widths = fields.widths[:_SAMPLE_ROWS].tolist()
    lines = [fields.block[fields.starts[row] : fields.ends[row]] for row in range(len(widths))]
    # The fields up to the last that holds something.
    used = [
        width - line.count(separator, len(line.rstrip(separator + b" ")))
        for width, line in zip(widths, lines, strict=True)
    ]
    usual = Counter(widths).most_common(1)[0][0]
    if not header:
        names = distinct([""] * min(usual, MAX_COLUMNS))
        fit = widths.count(usual) if 2 * widths.count(usual) > len(widths) or separator in b",\t" else 0
        return CsvLayout(separator, quoting, newline, names, usual, b"", 0, 0, fit)
    top = _header_row(fields, lines, widths, used)
    count = min(widths[top], max(used[top:]), MAX_COLUMNS)
    cells = fields.column(np.full(count, top), np.arange(count)).cast("binary").to_pylist()
    names = distinct(cell.decode("utf-8", "replace") for cell in cells)
    below = list(zip(widths[top + 1 :], used[top + 1 :], strict=True))
    padded = len(below) > 1 and all(filled <= count < width for width, filled in below)
    width = max(widths[top:]) if padded else widths[top]
    fit = sum(count <= each <= width for each in widths[top:])
    start = offset + int(fields.starts[top]) + 1
    return CsvLayout(separator, quoting, newline, names, width, lines[top], start, top, fit)


def _header_row(fields: Fields, lines: list[bytes], widths: list[int], used: list[int]) -> int:
    """The first record, unless it is a title: narrower than a regular table below it."""
    for row in range(1, min(10, len(lines) - 1)):
        above, gap = max(used[:row]), fields.block[fields.ends[row - 1] : fields.starts[row]]
        remarks = all(line.startswith(b"#") for line in lines[:row]) and not lines[row].startswith(b"#")
        apart = above == 1 or remarks or gap.count(b"\n") > 1
        narrower = above < used[row] and (above == 1 or widths[0] != widths[row] or used[0] == 1)
        if apart and narrower and widths[row:].count(widths[row]) >= 0.9 * len(widths[row:]):
            return row
    return 0
