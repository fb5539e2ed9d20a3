"""`[token, vector]` in JSON: one a line, indented, or all in one array."""

from __future__ import annotations

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ragged, to_numpy
from sparkprep.errors import InputError
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.vectors.entries import (
    MAX_WIDTH,
    Entries,
    check_width,
    parse_numbers,
    usual_width,
    wrong_width,
)
from sparkprep.formats.word_files import PlacedLines, text_blocks

# The numbers stay text for Arrow to parse: `json` would make a Python float of each.
_ENTRY = re.compile(rb'[\s,]*(\[)\s*("[^"\\]*(?:\\.[^"\\]*)*")\s*,\s*\[([^\]]*)\]\s*\]')
_ARRAY = re.compile(rb"\s*\[(?=\s*\[)")


def is_ndjson(head: bytes) -> bool:
    return bool(re.match(rb'\s*(\[\s*)?\[\s*"([^"\\]|\\.)*"\s*,\s*\[', head))


def read_ndjson(file: TextFile) -> Entries:
    array = _ARRAY.match(file.head())
    start, rest, width, skip = 0, b"", 0, array.end() if array else 0
    for offset, block in text_blocks(file):
        start, rest, skip = offset + skip - len(rest), rest + block[skip:], max(0, skip - len(block))
        found, end = [], 0
        while entry := _ENTRY.match(rest, end):
            found.append(entry)
            end = entry.end()
        if found:
            offsets = np.array([entry.start(1) for entry in found]) + start
            tokens = PlacedLines(
                file, pa.array([_token(file, entry, start) for entry in found], pa.string()), offsets
            )
            vectors = pc.ascii_trim_whitespace(pa.array([entry[3] for entry in found]).view(pa.string()))
            values = Ragged.of(pc.split_pattern(vectors, ","))
            widths = values.lengths * to_numpy(pc.not_equal(vectors, ""))
            width = width or usual_width(widths)
            check_width(file, width)
            tokens.require(widths == width, wrong_width(widths[(widths != width).argmax()], width))
            yield tokens.text, parse_numbers(tokens, pc.ascii_trim_whitespace(values.values), width)
        start, rest = start + end, rest[end:]
        if len(rest) > 100 * MAX_WIDTH:  # No entry is so long, so reading on would not complete it.
            break
    if rest.strip(b" \t\r\n,") != (b"]" if array else b""):
        place = file.place(start + len(rest) - len(rest.lstrip(b" \t\r\n,")))
        raise InputError(
            f'{place}: cut off, or not of the form ["token", [0.1, 0.2]]. Mend it, or fetch it again.'
        )


def _token(file: TextFile, entry: re.Match[bytes], start: int) -> bytes:
    try:
        return json.loads(entry[2].decode()).encode()
    except ValueError:
        raise InputError(
            f"{file.place(start + entry.start(2))}: the token is not a valid JSON string. Mend it."
        ) from None
