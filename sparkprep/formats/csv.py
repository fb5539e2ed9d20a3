"""CSV and TSV. Every field is a string, and a blank row is not a row."""

from __future__ import annotations

import codecs
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints, from_numpy, to_numpy
from sparkprep.errors import InputError, shorten
from sparkprep.formats.csv_fields import Fields, as_rfc, record_size, replaced
from sparkprep.formats.files.column_names import distinct, fold, listed
from sparkprep.formats.files.parsing import (
    LONG_LINE,
    Fault,
    Parsed,
    ParsedRows,
    blocks,
    strings_schema,
    too_large,
    undecodable,
)
from sparkprep.formats.files.text_file import TextFile, is_too_large, size_limit

# The layout of a file, worked out from its first lines: separator, title and header

SEPARATORS = (b",", b"\t", b";", b"|")
MAX_COLUMNS = 10_000
_SAMPLE_BYTES, _SAMPLE_ROWS, _SAMPLE_FILES = 1 << 16, 50, 16
# What shows that a row holds names, and is neither data nor a title.
USUAL_NAME = re.compile(
    r"(?i)(\w+_)?(id|text|sentence|review|body|content|document|message|comment|utterance|tweet|labels?|category"
    r"|intent|sentiment|source|target|src|tgt|input|output|question|answer|prompt|response|query|summary|en"
    r"|english)(_\w+|\d)?"
)
_FROM_SPARK = re.compile(r"part-\d{5,}-.*c\d{3}")
_ESCAPES = """Pass --option 'escape=\\' if a backslash escapes quotes, as Spark writes by default"""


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
    backslashes: bool = False  # Whether they escape quotes, and each other, inside a quoted field.

    @cached_property
    def is_spaced(self) -> bool:
        """Whether the header shows that a space follows each separator."""
        return 0 < self.header.count(self.separator) == self.header.count(self.separator + b" ")


def find_layout(file: TextFile, parser: Delimited) -> CsvLayout | None:
    """None for a file with no records."""
    header, separator, tabs, escape = parser.header, parser.separator, parser.tabs, parser.escape
    newline, backslashes = file.newline(), escape == "\\"
    offset, sample = _sample(file, newline, header)
    sample = as_rfc(sample) if backslashes else sample
    if declared := re.match(rb'"?sep=([^\r\n])"?\r?\n', sample):  # Excel's own line.
        offset, sample, separator = offset + declared.end(), sample[declared.end() :], declared[1]
    usual = b"\t" if tabs else b","
    present = [each for each in SEPARATORS if each in sample]
    layouts = []
    for candidate in [separator] if separator else dict.fromkeys([usual, *present]):
        quoting = not tabs or candidate != b"\t" or bool(escape) or _quotes_fields(file, sample, header)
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
    best = max(layouts, key=lambda layout: layout.fit if layout.width > 1 else 0)
    if faults := undecodable(file, best.header, np.array([0]), np.array([len(best.header)])):
        fault = faults[0]._replace(cause=f"the header is {faults[0].cause}")
        raise InputError(fault.message(str(file), "check --format"))
    return replace(best, backslashes=backslashes)


def _quotes_fields(file: TextFile, sample: bytes, header: bool) -> bool:
    """In TSV a quote is text, unless the header has them, only they make the table regular, or Excel wrote it."""
    if header and re.match(rb'"[^"\t\n]*"[\t\r\n]', sample):
        return True
    plain = Fields.of(sample, b"\t", quoting=False)
    quoted = Fields.of(sample, b"\t", final=len(sample) < _SAMPLE_BYTES)
    if len(quoted.broken) or not len(quoted.widths):
        return False
    is_excel = file.stored_head().startswith(codecs.BOM_UTF16_LE)
    uneven = [np.count_nonzero(each.widths != quoted.widths[-1]) for each in (quoted, plain)]
    titles = np.argmax(quoted.widths == quoted.widths[-1])
    return is_excel or bool(uneven[1] > uneven[0] == titles)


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
    is_prose = separator == b";" and all(line.count(b";") == line.count(b"; ") for line in lines)
    top = 0 if is_prose else _header_row(fields, lines, widths, used)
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
    if USUAL_NAME.fullmatch(lines[0].decode(errors="replace").strip('" ')):
        return 0
    for row in range(1, min(10, len(lines) - 1)):
        above, gap = max(used[:row]), fields.block[fields.ends[row - 1] : fields.starts[row]]
        remarks = all(line.startswith(b"#") for line in lines[:row]) and not lines[row].startswith(b"#")
        apart = above == 1 or remarks or gap.count(b"\n") > 1
        narrower = above < used[row] and (above == 1 or widths[0] != widths[row] or used[0] == 1)
        if apart and narrower and widths[row:].count(widths[row]) >= 0.9 * len(widths[row:]):
            return row
    return 0


# The rows of a byte range

_BROKEN = Fault(
    "broken_quote", "a quoted field does not end at a quote", f'{_ESCAPES}. If not, write one as ""'
)
_WITNESSES = 100  # Records that must parse after a line for it to be taken as a record's start.


@dataclass(frozen=True)
class Delimited:
    """Each file has a layout of its own. Its columns are matched with the others' by name."""

    schema: pa.Schema
    header: bool = True
    separator: bytes | None = None
    tabs: bool = False
    escape: str | None = None
    title: str | None = None  # A note, if text above the header was passed over.

    @classmethod
    def of(cls, files: Sequence[TextFile], **options: Any) -> Delimited:
        """With the columns of the first files. The `options` are the fields from `header` to `escape`."""
        parser = cls(pa.schema([]), **options)
        found = ((file, layout) for file in files if (layout := find_layout(file, parser)))
        layouts = list(islice(found, _SAMPLE_FILES if parser.header else 1))
        if not layouts:
            raise InputError(f"{files[0]} is empty: it has neither a header nor a row.")
        names: dict[str, str] = {}
        for _, layout in layouts:
            names |= {fold(name): name for name in layout.names if fold(name) not in names}
        file, first = layouts[0]
        if first.titles:
            title = f"{file.place(first.start - 1)} is read as the header, below a title."
            parser = replace(parser, title=title)
        return replace(parser, schema=strings_schema([*names.values()]))

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
        layout = find_layout(file, self)
        if layout is None:
            return
        positions = _positions(file, layout, names)
        guessing = not file.compression  # A stream is read from the top, which shows where records start.
        if guessing:
            start = _record_after(file, layout, start) if start else 0
            stop = None if stop is None else _record_after(file, layout, stop)
        if stop is not None and start > stop:
            raise _inseparable(file, stop)
        if start == stop:
            return
        for offset, fields in _records(file, layout, start if guessing else 0):
            if self.escape is None and _FROM_SPARK.search(file.name):
                _check_escapes(file, offset, fields)
            starts = fields.starts + offset
            wanted = (starts >= max(start, layout.start)) & ~_repeats_header(fields, layout)
            if stop is not None:
                wanted &= starts < stop
                # This range knows where its records end, so it checks the next range's guess.
                ends = fields.size - 1 if fields.block is LONG_LINE else fields.ends
                astride = starts[(starts < stop) & (ends + offset >= stop)]
                if guessing and len(astride):
                    raise _inseparable(file, int(astride[0]))
            records = np.flatnonzero(wanted)
            columns = {name: _column(fields, layout, records, at) for name, at in positions.items()}
            yield ParsedRows(columns, starts[records], _faults(file, fields, layout, records))
            if stop is not None and offset + fields.size >= stop:
                return


def _positions(file: TextFile, layout: CsvLayout, names: Sequence[str]) -> dict[str, int]:
    found = {fold(name): position for position, name in enumerate(layout.names)}
    if missing := [name for name in names if fold(name) not in found]:
        raise InputError(
            f"{file} has no column {shorten(missing[0])}, unlike another file. "
            f"Its columns are {listed(layout.names)}."
        )
    return {name: found[fold(name)] for name in names}


def _check_escapes(file: TextFile, offset: int, fields: Fields) -> None:
    """Spark escapes with backslashes unless it is told not to, and a file does not say which it was."""
    for found in re.finditer(rb'\\[\\"]', fields.block):
        if found[0] == b'\\"' or np.searchsorted(fields.quotes, found.start()) & 1:
            raise InputError(
                f"{file.place(offset + found.start())}: a quoted field holds a backslash. {_ESCAPES}, or "
                """--option 'escape="' if it is text."""
            )


def _blocks(file: TextFile, layout: CsvLayout, start: int) -> Iterator[tuple[int, bytes]]:
    for offset, block in blocks(file, start, newline=layout.newline, long_lines=True):
        yield offset, as_rfc(block) if layout.backslashes and block is not LONG_LINE else block


def _records(file: TextFile, layout: CsvLayout, start: int) -> Iterator[tuple[int, Fields]]:
    """Whole records from an offset on. One past the size limit is LONG_LINE, with its true size."""
    held: list[bytes] = []
    size = waiting = 0  # The bytes held, and those of them that were found to wait for a closing quote.
    may_end = False
    for offset, block in _blocks(file, layout, start):
        start, is_long = offset - size, block is LONG_LINE
        if not is_long:
            held.append(block)
            size += len(block)
            may_end = may_end or not waiting or b'"' in block.replace(b'""', b"")
        # Doubling, so that a very long field is not parsed again for each block.
        if may_end and (is_long or size >= 2 * waiting):
            fields = Fields.of(b"".join(held), layout.separator, layout.quoting, final=False)
            yield start, fields
            start, size = start + fields.size, size - fields.size
            held, waiting, may_end = [fields.block[fields.size :]] if size else [], size, False
        if is_long or (not may_end and is_too_large(size)):
            held.clear()
            chunks = (chunk.replace(layout.newline, b"\n") for _, chunk in file.chunks(start))
            if (large := record_size(chunks, layout.separator, layout.quoting)) is None:
                raise InputError(
                    f"{file.place(start)}: a record is longer than {size_limit()}, and its quotes do not show "
                    "where it ends, so it cannot be skipped. Look there for a quote that is never closed."
                )
            yield start, replace(Fields.of(LONG_LINE, b","), size=large)
            yield from _records(file, layout, start + large)
            return
    if size:
        yield start, Fields.of(b"".join(held), layout.separator, layout.quoting)


def _record_after(file: TextFile, layout: CsvLayout, position: int) -> int:
    """The first line from `position` on that starts a run of well-formed records.

    A line may lie inside a quoted field, and only reading from the top could prove otherwise.
    """
    following = _blocks(file, layout, position)
    offset, block = next(following, (file.size + 1, b""))
    if layout.quoting and b'"' in block:
        separator = re.escape(layout.separator)
        field = rb'(?:"[^"]*(?:""[^"]*)*"|[^"\n%s]*)' % separator
        record = re.compile(rb"[\r\n]*%s(?:%s%s){%d}\r?\n" % (field, separator, field, layout.width - 1))
        line, last_quote, is_last = 0, block.rfind(b'"'), offset + len(block) >= file.size
        while line <= last_quote:
            end, count = line, 0
            while count < _WITNESSES and (match := record.match(block, end)):
                end, count = match.end(), count + 1
            ends_in_quotes = count and not is_last and block.find(b'"', end) == last_quote
            if count == _WITNESSES or end == len(block) or ends_in_quotes:
                return offset + line
            line = block.index(b"\n", line) + 1
        if is_last:
            return offset + line if line < len(block) else file.size + 1
    return offset


def _inseparable(file: TextFile, offset: int) -> InputError:
    return InputError(
        f"{file.place(offset)}: a quoted field here is very long, or holds lines that look like rows, "
        "so the file cannot be split. Pass --partitions 1."
    )


def _repeats_header(fields: Fields, layout: CsvLayout) -> Ints:
    """Files that were joined end to end have their headers among the rows."""
    alike = (fields.ends - fields.starts == len(layout.header)) & (len(layout.names) > 1)
    data = np.frombuffer(fields.block, np.uint8)
    rows = np.flatnonzero(alike)
    differs = data[fields.starts[rows, None] + np.arange(len(layout.header))] != list(layout.header)
    alike[rows[differs.any(axis=1)]] = False
    return alike


def _column(fields: Fields, layout: CsvLayout, records: Ints, position: int) -> pa.Array:
    values = fields.column(records, position, layout.is_spaced, layout.backslashes)
    if layout.quoting or not fields.has_doubled_quotes:
        return values
    # pandas and spreadsheets wrap a TSV field that holds quotes, and double those. Nobody types that.
    wrapped = pc.match_substring_regex(values.view(pa.binary()), '^"[^"]*(""[^"]*)+"$')
    rows = np.flatnonzero(to_numpy(wrapped))
    inner = pc.replace_substring_regex(values.view(pa.binary()).take(from_numpy(rows)), '(?s)^"(.*)"$', r"\1")
    return replaced(values, rows, pc.replace_substring(inner, '""', '"').view(pa.string()))


def _faults(file: TextFile, fields: Fields, layout: CsvLayout, records: Ints) -> dict[int, Fault]:
    widths, count = fields.widths[records], len(layout.names)
    wrong = (widths < count) | (widths > layout.width)
    for position in range(count, layout.width):
        wrong |= to_numpy(pc.binary_length(pc.ascii_trim_whitespace(fields.column(records, position)))) > 0
    remedy = "If fields are quoted, use --format csv"
    if layout.quoting:
        remedy = "Quote a field that holds the separator"
    faults = {
        row: Fault("wrong_field_count", f"expected {count} fields but found {widths[row]}", remedy)
        for row in np.flatnonzero(wrong).tolist()
    }
    if len(fields.broken):
        faults |= dict.fromkeys(np.flatnonzero(np.isin(records, fields.broken)).tolist(), _BROKEN)
    large = is_too_large(fields.ends[records] - fields.starts[records]) | (fields.block is LONG_LINE)
    faults |= dict.fromkeys(np.flatnonzero(large).tolist(), too_large())
    return faults | undecodable(file, fields.block, fields.starts[records], fields.ends[records])
