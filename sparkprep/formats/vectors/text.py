"""GloVe, fastText's .vec and word2vec's text: a token and its numbers a line, perhaps below a header."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ragged, from_numpy, to_numpy
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.vectors.entries import (
    MAX_WIDTH,
    NUMBER,
    Entries,
    VectorHeader,
    check_width,
    parse_numbers,
    usual_width,
    wrong_width,
)
from sparkprep.formats.word_files import PlacedLines, read_lines


def read_text(file: TextFile, header: VectorHeader | None) -> Entries:
    width, rows, skip = header.width if header else 0, 0, int(header is not None)
    for lines in read_lines(file):
        lines = replace(lines, text=pc.ascii_rtrim_whitespace(lines.text))
        filled = np.flatnonzero(to_numpy(pc.binary_length(lines.text)))
        filled, skip = filled[skip:], 0 if len(filled) else skip
        if not len(filled):
            continue
        if len(filled) < len(lines.text):
            lines = PlacedLines(file, lines.text.take(filled), lines.offsets[filled])
        width = width or _first_width(lines)
        # Split from the right, so that a token keeps the spaces inside it.
        fields = Ragged.of(pc.ascii_split_whitespace(lines.text, max_splits=width, reverse=True))
        tokens = pc.ascii_trim_whitespace(fields.values.take(from_numpy(fields.offsets[:-1])))
        # A line that opens with a space and has only numbers is the vector of the space.
        named = replace(lines, text=pc.if_else(pc.equal(tokens, ""), " ", tokens))
        is_value = np.ones(len(fields.values), bool)
        is_value[fields.offsets[:-1]] = False
        values = fields.values.filter(pa.array(is_value))
        wrong = named.match(rf"\s{NUMBER}$")
        # If every value has a decimal point, the 66 of `route 66` is part of the token, not an extra value.
        if wrong.any() and pc.all(pc.match_substring(values, ".")).as_py():
            wrong &= ~named.match(r"^[^.]*\s\d+$")
        wrong |= fields.lengths != width + 1
        if wrong.any():
            row = int(wrong.argmax())
            token, found = _split(lines.text[row].as_py())
            replace(lines, text=pc.if_else(wrong, token, tokens)).refuse(row, wrong_width(found, width))
        rows += len(tokens)
        yield named.text, parse_numbers(named, values, width)
    if header:
        header.check_rows(file, rows)


def _first_width(lines: PlacedLines) -> int:
    tokens, widths = zip(*map(_split, lines.text[:100].to_pylist()), strict=True)
    width = usual_width(np.array(widths))
    if not width:
        lines.refuse(
            0, "expected a token and numbers such as 0.5, with spaces between, but found {}. Check the file."
        )
    # Whole numbers may be item ids, but a column of fractions is part of the vectors.
    numbers = all(re.fullmatch(NUMBER, token) for token in tokens)
    if numbers and len(tokens) > 1 and 2 * sum("." in token for token in tokens) > len(tokens):
        lines.refuse(0, "{} has numbers but no token. Put each vector's token first on its line.")
    check_width(lines.file, width)
    return width


def _split(line: str) -> tuple[str, int]:
    """A token, and how many numbers follow it.

    >>> _split(". . . 0.1 -2e-3"), _split("1999 0.5")
    (('. . .', 2), ('1999', 1))
    """
    fields = line.encode().strip().rsplit(None, MAX_WIDTH + 1)
    count = sum(1 for _ in takewhile(re.compile(NUMBER.encode()).fullmatch, fields[:0:-1]))
    return b" ".join(fields[: len(fields) - count]).decode(), count
