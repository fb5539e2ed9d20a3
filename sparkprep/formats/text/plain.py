"""Plain text: a row for each line, or for each file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from sparkprep.formats.files.lines import blocks, cut, spans, undecodable
from sparkprep.formats.files.rows import Rows, strings_schema
from sparkprep.formats.files.text_file import TextFile


class Lines:
    schema = strings_schema(["text"])

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Iterator[Rows]:
        for offset, block in blocks(file, start, stop):
            starts, ends = spans(block)
            faults = undecodable(file, block, starts, ends)
            yield Rows({"text": cut(block, starts, ends)}, starts + offset, faults)


def line_end_warnings(file: TextFile) -> tuple[str, ...]:
    if file.newline() == b"\n":
        return ()
    return (f"{file} has CR alone between lines, which ends no row. Save it with LF or CRLF.",)


class Documents:
    """CRLF becomes LF, so that a document is the same wherever it was saved."""

    schema = strings_schema(["text"])

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Iterator[Rows]:
        if start:
            return
        pieces = []
        for offset, chunk in file.chunks():
            size = offset + len(chunk) if file.compression else file.size
            file.check_record(0, size, "Read the file by lines, or split it.")
            pieces.append(chunk)
        text = b"".join(pieces)
        pieces.clear()
        starts = np.zeros(1, np.int64)
        faults = undecodable(file, text, starts, starts + len(text))
        if faults:
            line = next(
                rows.offsets[min(rows.faults)] for rows in Lines().parse(file, 0, None, ()) if rows.faults
            )
            faults[0] = faults[0]._replace(at=(file, int(line)))
        text = text.replace(b"\r\n", b"\n")
        yield Rows({"text": cut(text, starts, starts + len(text))}, starts, faults)
