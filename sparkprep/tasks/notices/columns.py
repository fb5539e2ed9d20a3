"""Columns that a task does not read, and a header that may have been a row."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from sparkprep.errors import shorten
from sparkprep.formats.csv import Delimited
from sparkprep.formats.files.column_names import listed
from sparkprep.spark.row_source import RowSource
from sparkprep.tasks.column_inference import Header


def unused(columns: Collection[str], used: Collection[str], where: str | None) -> list[str]:
    """A column is used through one of its fields too, or by being spelled in the condition.

    >>> unused(["id", "pair", "month", "on"], ["pair.en"], "Month = 1")
    ['id', 'on']
    """
    roots = {each[: dot.start()] for each in used for dot in re.finditer(r"\.", each)} | set(used)
    return [
        name
        for name in columns
        if name not in roots
        and not (where and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", where, re.IGNORECASE))
    ]


def unused_note(names: list[str]) -> str:
    which = "This column was" if len(names) == 1 else "These columns were"
    return f"{which} not read: {listed(names)}. --keep-col carries a column into the dataset."


def assumed_header(source: RowSource, header: Header) -> Iterator[str]:
    """Nothing shows that the first row holds names, unless a column was found by one."""
    head = next(iter(source.heads.values()), None)
    if head and isinstance(head.parser, Delimited) and head.parser.header and not header.by_name:
        row = ", ".join(shorten(name) for name in head.parser.schema.names[:8])
        yield (
            f"{header.source}: no column was found by name, and this row was taken for the header: {row}. "
            "If it is data, pass --no-header. If not, choose a column by its name."
        )
