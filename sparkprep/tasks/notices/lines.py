"""Plain text whose lines are not what a task takes them for."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterator, Sequence
from itertools import pairwise

from sparkprep.formats.files.text_file import TextFile

Sample = Sequence[tuple[TextFile, list[str]]]

_SEPARATORS = {"\t": "tsv", ",": "csv", ";": "csv", "|": "csv"}
_WRAPPED = 0.25  # The share of lines that fill the width and stop in mid-sentence.


def records_as_text(sample: Sample) -> Iterator[str]:
    for file, lines in sample:
        if format := record_format(lines):
            kind = "JSON" if format == "jsonl" else "rows of a table"
            yield (
                f"The first lines of {file} all look like {kind}, but were read as plain text. Pass --format "
                f"{format} to read their fields, or --format text if they are text."
            )
            return


def shuffled_prose(sample: Sample) -> Iterator[str]:
    if file := next((file for file, lines in sample if is_wrapped(lines)), None):
        yield (
            f"{file} looks like hard-wrapped prose, and --pack shuffles it line by line. Pass --unit document "
            "to keep each file's text in order."
        )


def record_format(lines: Sequence[str]) -> str | None:
    """
    >>> record_format(['{"a": 1}']), record_format(["a,1", "b,2", "c,3"]), record_format(["Yes, sir"] * 3)
    ('jsonl', 'csv', None)
    """
    lines = [line for line in lines if line.strip()]
    if lines and all(map(_is_json, lines)):
        return "jsonl"
    return next((format for mark, format in _SEPARATORS.items() if _is_table(lines, mark)), None)


def _is_json(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict | list)
    except (ValueError, RecursionError):
        return False


def _is_table(lines: Sequence[str], separator: str) -> bool:
    quote = None if separator == "\t" else '"'
    try:
        rows = list(csv.reader((line.lstrip() for line in lines), delimiter=separator, quotechar=quote))
    except csv.Error:
        return False
    # In prose, a space follows the mark.
    spaced = sum(field.startswith(" ") for row in rows for field in row[1:])
    return len(rows) > 2 and {len(row) for row in rows} == {len(rows[0])} != {1} and spaced < len(rows) / 2


def is_wrapped(lines: Sequence[str]) -> bool:
    lengths = sorted(len(line) for line in lines if line.strip())
    if len(lengths) < 5 or not 30 <= (width := lengths[len(lengths) * 95 // 100]) <= 130:
        return False
    broken = sum(
        len(line) > 0.8 * width and line[-1] not in ".!?" and following.lstrip()[:1].islower()
        for line, following in pairwise(lines)
    )
    return broken > _WRAPPED * len(lengths)
