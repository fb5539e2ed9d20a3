"""Plain text: a row for each line, or for each file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from sparkprep.formats.files.lines import LONG_LINE, blocks, cut, spans, undecodable
from sparkprep.formats.files.rows import ParsedRows, strings_schema, too_large
from sparkprep.formats.files.text_file import TextFile, is_too_large


class PlainLines:
    schema = strings_schema(["text"])

    def __init__(self, newline: bytes = b"\n") -> None:
        self.newline = newline

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        for offset, block in blocks(file, start, stop, self.newline, long_lines=True):
            starts, ends = spans(block)
            faults = {0: too_large()} if block is LONG_LINE else undecodable(file, block, starts, ends)
            yield ParsedRows({"text": cut(block, starts, ends)}, starts + offset, faults)


def line_end_warnings(file: TextFile) -> tuple[str, ...]:
    if file.newline() == b"\n":
        return ()
    return (
        f"{file} has CR alone between lines, so it is not split into rows there. Save it with LF or CRLF.",
    )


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
