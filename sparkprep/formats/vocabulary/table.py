"""A vocabulary saved as a table, whose header says where the words and the numbers are: `id,word,count`."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints
from sparkprep.errors import InputError
from sparkprep.formats.csv.delimited import Delimited
from sparkprep.formats.files.text_file import TextFile

NAMES = {
    "words": r"word|token|term|item",
    "counts": r"(?:\w+_)?(?:counts?|freq|frequency|occurrences|n)",
    "ids": r"(?:\w+_)?(?:id|idx|index)",
}


def word_table(file: TextFile, format: str) -> tuple[pa.Array, Ints] | None:
    """Each row as its word, a tab and its number, and the row's offset. None without such a header."""
    header = re.match(rb"\s*?([^\r\n]{1,1000})[\r\n]", file.head())
    cells = re.split(r"[\t,;]", header[1].decode(errors="replace")) if header else []
    places = [_place(cells, kind) for kind in ("words", format)]
    if None in places or (places, len(cells)) == ([0, 1], 2):
        return None
    parser = Delimited.of([file], tabs=bool(header and b"\t" in header[1]))
    found = [_place(parser.schema.names, kind) for kind in ("words", format)]
    names = [parser.schema.names[place] for place in found if place is not None]
    if len(names) < 2:
        return None
    lines, offsets = [pa.array([], pa.string())], [np.zeros(0, np.int64)]
    for rows in parser.parse(file, 0, None, names):
        if rows.faults:
            row, fault = min(rows.faults.items())
            remedy = fault.remedy if fault.reason.startswith("invalid_") else "Mend the line"
            raise InputError(f"{file.place(int(rows.offsets[row]))}: {fault.cause}. {remedy}.")
        lines.append(pc.binary_join_element_wise(*(rows.columns[name] for name in names), "\t"))
        offsets.append(rows.offsets)
    return pa.concat_arrays(lines), np.concatenate(offsets)


def _place(cells: list[str], kind: str) -> int | None:
    named = (place for place, cell in enumerate(cells) if re.fullmatch(NAMES[kind], cell.strip('" ').lower()))
    return next(named, None)
