"""Plain text, with a row for each line or each file; fastText's labelled lines; and parallel files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints, Ragged, offsets_of, to_numpy
from sparkprep.errors import InputError
from sparkprep.formats.files.byte_ranges import ByteRange
from sparkprep.formats.files.parsing import (
    LF,
    LONG_LINE,
    Fault,
    ParsedRows,
    blocks,
    cut,
    sections,
    spans,
    strings_schema,
    too_large,
    undecodable,
)
from sparkprep.formats.files.text_file import TextFile, changed, is_too_large
from sparkprep.formats.jsonl import SAMPLE_BYTES, SAMPLE_FILES
from sparkprep.formats.reading import without


class PlainLines:
    schema = strings_schema(["text"])

    def __init__(self, any_newline: bool = False) -> None:
        self.any_newline = any_newline  # Whether the lines of a file may end in CR alone.

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        newline = file.newline() if self.any_newline else b"\n"
        for offset, block in blocks(file, start, stop, newline, long_lines=True):
            starts, ends = spans(block)
            faults = {0: too_large()} if block is LONG_LINE else undecodable(file, block, starts, ends)
            yield ParsedRows({"text": cut(block, starts, ends)}, starts + offset, faults)


_PASSAGE = 512


class Passages(PlainLines):
    """Lines with their line breaks. Those that begin in the same 512 bytes of a file are one row."""

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        lines = blocks(file, start + -start % _PASSAGE, stop and stop + -stop % _PASSAGE, file.newline())
        text, begin = b"", 0  # The last passage so far, which the next block may go on with.
        for offset, block in chain(lines, [(0, b"")]):
            text, begin = text + block, begin if text else offset
            edges = spans(text)[0]
            edges = edges[np.diff((edges + begin) // _PASSAGE, prepend=-1) > 0]
            edges = edges if block else np.append(edges, len(text))
            starts, ends = edges[:-1], edges[1:]
            rows = pc.replace_substring(cut(text, starts, ends), "\r\n", "\n")
            yield ParsedRows({"text": rows}, starts + begin, undecodable(file, text, starts, ends, begin))
            text, begin = text[edges[-1] :], begin + int(edges[-1])


END_OF_TEXT = rb"[ \t]*(?i:<\|(?:endoftext|end_of_text|eos|eod)\|>|</s>|<eo[sd]>|\[eos\])[ \t\r]*"


class Separated:
    """Documents between lines that hold only an end-of-text marker, without the blank lines around them."""

    schema = strings_schema(["text"])

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        for offset, block in sections(file, start, stop, END_OF_TEXT):
            lines, ends = spans(block)
            texts = cut(block, lines, ends).view(pa.binary())
            markers = to_numpy(pc.match_substring_regex(texts, f"^{END_OF_TEXT.decode()}$"))
            filled = np.flatnonzero(~markers & to_numpy(pc.match_substring_regex(texts, r"\S")))
            documents = np.cumsum(markers)[filled]
            starts = lines[filled[np.diff(documents, prepend=-1) > 0]]
            ends = ends[filled[np.diff(documents, append=len(lines)) > 0]]
            faults = (
                {0: too_large()} if block is LONG_LINE else undecodable(file, block, starts, ends, offset)
            )
            text = pc.replace_substring(cut(block, starts, ends), "\r\n", "\n")
            yield ParsedRows({"text": text}, starts + offset, faults)


class Documents:
    """CRLF becomes LF, so that a document is the same wherever it was saved."""

    schema = strings_schema(["text"])

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        if start:
            return
        pieces, starts = [], np.zeros(1, np.int64)
        for offset, chunk in file.chunks():
            if is_too_large(offset + len(chunk) if file.compression else file.size):
                fault = too_large("Split the file, or read it by lines")
                yield ParsedRows({"text": cut(b"", starts, starts)}, starts, {0: fault})
                return
            pieces.append(chunk)
        text = b"".join(pieces)
        pieces.clear()
        faults = undecodable(
            file, text, starts, starts + len(text), offset + len(chunk) - len(text) if text else 0
        )
        text = text.replace(b"\r\n", b"\n")
        yield ParsedRows({"text": cut(text, starts, starts + len(text))}, starts, faults)


# fastText's labelled lines: `__label__soup __label__salt too salty`. A label may stand anywhere

MARK = "__label__"
_SPACES = r"\t-\r\x1c-\x1f\x85\pZ"  # Those of `str.split`.
_LABEL = rf"(?:^|[{_SPACES}]){MARK}[^{_SPACES}]+"
_SEVERAL = Fault(
    "several_labels",
    "the line has several labels, but one is expected",
    "Pass --label-type multi (in sparkprep.read, labels='several')",
)


def is_fasttext(file: TextFile) -> bool:
    """Whether most of the first lines have a label."""
    lines = [line.decode(errors="replace") for line in file.head().splitlines() if line.strip()]
    return 2 * sum(bool(re.search(rf"(^|\s){MARK}\S", line)) for line in lines) > len(lines)


@dataclass(frozen=True)
class FastText:
    several: bool  # Whether `label` is a list.

    @classmethod
    def of(cls, files: Sequence[TextFile]) -> FastText:
        """Labels are lists if one of the first lines has several."""
        for file in files[:SAMPLE_FILES]:
            for rows in cls(several=False).parse(file, 0, SAMPLE_BYTES, ()):
                if _SEVERAL in rows.faults.values():
                    return cls(several=True)
        return cls(several=False)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(
            {"text": pa.string(), "label": pa.list_(pa.string()) if self.several else pa.string()}
        )

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        for rows in PlainLines(any_newline=True).parse(file, start, stop, names):
            (lines,) = without([rows.columns["text"]], rows.faults)
            words = Ragged.of(pc.utf8_split_whitespace(lines))
            marked = to_numpy(pc.starts_with(words.values, MARK))
            marks = words.filter(marked & (to_numpy(pc.binary_length(words.values)) > len(MARK)))
            values, labelled = pc.utf8_slice_codeunits(marks.values, len(MARK)), marks.lengths > 0
            if self.several:
                labels = Ragged(values, marks.offsets, labelled).to_arrow()
            else:
                labels = values.take(pa.array(marks.offsets[:-1], mask=~labelled))
                rows.faults |= dict.fromkeys(np.flatnonzero(marks.lengths > 1).tolist(), _SEVERAL)
            text = pc.utf8_trim_whitespace(pc.replace_substring_regex(lines, _LABEL, ""))
            yield ParsedRows({"text": text, "label": labels}, rows.offsets, rows.faults)


# Two files whose lines pair up by number


@dataclass(frozen=True, kw_only=True)
class Pair(TextFile):
    """A source file with its target, as one range of the source sees it."""

    target: TextFile
    target_start: int = 0
    target_stop: int | None = None  # Only for counting.
    passed: int = 0  # Lines from `target_start` on that belong to earlier ranges.
    wanted: int | None = None  # How many lines to read, if the source has extra blank lines at its end.

    def check_unchanged(self) -> None:
        super().check_unchanged()
        self.target.check_unchanged()


class Parallel:
    schema = strings_schema(["source", "target"])

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        assert isinstance(file, Pair)
        targets = PlainLines().parse(file.target, file.target_start, None, ())
        held, used = ParsedRows({}, np.zeros(0, np.int64)), file.passed
        for rows in _first(PlainLines().parse(file, start, stop, ()), file.wanted):
            pieces, done = [], 0
            while done < len(rows.offsets):
                while used >= len(held.offsets):
                    used -= len(held.offsets)
                    if (following := next(targets, None)) is None:
                        raise changed(file.target)
                    held = following
                count = min(len(rows.offsets) - done, len(held.offsets) - used)
                pieces.append(held.columns["text"].slice(used, count))
                for row, fault in held.faults.items():
                    if used <= row < used + count:
                        placed = fault._replace(at=(file.target, int(held.offsets[row])))
                        rows.faults.setdefault(done + row - used, placed)
                done, used = done + count, used + count
            columns = {"source": rows.columns["text"], "target": pa.concat_arrays(pieces)}
            yield ParsedRows(columns, rows.offsets, rows.faults)


class LineCount(NamedTuple):
    lines: int
    filled: int  # The lines up to the last that is not blank.


def _first(parts: Iterator[ParsedRows], count: int | None) -> Iterator[ParsedRows]:
    for rows in parts:
        if count is not None:
            rows = ParsedRows({"text": rows.columns["text"][:count]}, rows.offsets[:count], rows.faults)
            count -= len(rows.offsets)
        if len(rows.offsets):
            yield rows


def pair_up(
    sources: Sequence[TextFile], targets: Sequence[TextFile], tasks: list[list[ByteRange]]
) -> tuple[list[Pair], list[list[ByteRange]]]:
    """A pair for each split of the sources, with the same share of the target, ready to be counted."""
    pairs: list[Pair] = []
    runs: list[list[ByteRange]] = []
    divisible: dict[int, bool] = {}
    for task in tasks:
        runs.append([])
        for index, start, stop in task:
            source, target = sources[index], targets[index]
            if not start:
                divisible[index] = stop is not None and source.is_seekable() and target.is_seekable()
            if start and not divisible[index]:
                continue
            stop = stop if divisible[index] else None
            # Never 0, which would mean the top of the file.
            edges = [at and max(1, at * target.size // source.size) for at in (start, stop)]
            runs[-1].append(ByteRange(len(pairs), start, stop))
            pairs.append(
                Pair(**vars(source), target=target, target_start=edges[0] or 0, target_stop=edges[1])
            )
    return pairs, [run for run in runs if run]


def count_lines(pair: Pair, start: int, stop: int | None) -> tuple[LineCount, LineCount]:
    def count(file: TextFile, start: int, stop: int | None) -> LineCount:
        lines = filled = 0
        for _, data in blocks(file, start, stop, long_lines=True):
            lines += int(np.count_nonzero(np.frombuffer(data, np.uint8) == LF))
            if end := len(data.rstrip()):
                filled = lines + 1 - data.count(b"\n", end)
        return LineCount(lines, filled)

    return count(pair, start, stop), count(pair.target, pair.target_start, pair.target_stop)


def aligned(pairs: Sequence[Pair], counts: Sequence[tuple[LineCount, LineCount]]) -> list[Pair]:
    """Given each pair's `count_lines`, point it at the target line that matches its first source line."""
    groups: dict[str, list[int]] = {}
    for index, pair in enumerate(pairs):
        groups.setdefault(pair.name, []).append(index)
    result = []
    for group in groups.values():
        (ours, our_end), (theirs, their_end) = (
            _numbered([counts[i][side] for i in group]) for side in (0, 1)
        )
        # Blank lines at the end are forgiven only where the text itself ends on the same line.
        if ours[-1] != theirs[-1] and our_end != their_end:
            raise _unequal(pairs[group[0]], int(ours[-1]), int(theirs[-1]))
        for index, line in zip(group, ours, strict=False):
            holder = int(np.searchsorted(theirs[:-1], line, "right")) - 1
            start, passed = pairs[group[holder]].target_start, int(line - theirs[holder])
            wanted = max(0, int(theirs[-1] - line)) if ours[-1] > theirs[-1] else None
            result.append(
                replace(pairs[index], target_start=start, target_stop=None, passed=passed, wanted=wanted)
            )
    return result


def _numbered(counts: Sequence[LineCount]) -> tuple[Ints, int]:
    """The lines before each range, and the number of the last line that is not blank."""
    before = offsets_of(np.array([count.lines for count in counts]))
    return before, max(
        (int(at) + c.filled for at, c in zip(before, counts, strict=False) if c.filled), default=0
    )


def _unequal(pair: Pair, ours: int, theirs: int) -> InputError:
    hint = " Only LF and CRLF end a line, not CR alone." if min(ours, theirs) == 1 else ""
    lines = "line" if theirs == 1 else "lines"
    return InputError(
        f"{pair.target} has {theirs:,} {lines} but {pair} has {ours:,}. "
        f"Parallel files need one line per pair.{hint}"
    )
