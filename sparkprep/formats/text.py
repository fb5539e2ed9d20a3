"""Plain text, with a row for each line or each file, and fastText's labelled lines."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ragged, to_numpy
from sparkprep.formats.files.parsing import (
    LONG_LINE,
    Fault,
    Parsed,
    ParsedRows,
    blocks,
    cut,
    sections,
    spans,
    strings_schema,
    too_large,
    undecodable,
    without,
)
from sparkprep.formats.files.text_file import TextFile, is_too_large
from sparkprep.formats.jsonl import SAMPLE_BYTES, SAMPLE_FILES


class PlainLines:
    schema = strings_schema(["text"])

    def __init__(self, any_newline: bool = False) -> None:
        self.any_newline = any_newline  # Whether the lines of a file may end in CR alone.

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
        newline = file.newline() if self.any_newline else b"\n"
        for offset, block in blocks(file, start, stop, newline, long_lines=True):
            starts, ends = spans(block)
            faults = {0: too_large()} if block is LONG_LINE else undecodable(file, block, starts, ends)
            yield ParsedRows({"text": cut(block, starts, ends)}, starts + offset, faults)


_PASSAGE = 512


class Passages(PlainLines):
    """Lines with their line breaks. Those that begin in the same 512 bytes of a file are one row."""

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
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

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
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

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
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

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
        for rows in PlainLines(any_newline=True).parse(file, start, stop, names):
            lines = without(rows.columns["text"], rows.faults)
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
