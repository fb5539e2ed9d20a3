"""Apply an edit only to the rows or lines that match a fast pattern.

>>> texts = pa.array(["a\\nb 1\\nc", "d", None])
>>> on_lines(texts, r"\\d", pc.utf8_upper).to_pylist()
['a\\nB 1\\nc', 'd', None]
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.nested_text import Edit
from sparkprep.columnar.ragged import string_bytes, strings_from, validity


def matches(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, pattern).fill_null(False)


def count_true(flags: pa.Array) -> int:
    """`true_count` crashes pyarrow 15 on the result of a comparison."""
    return int(pc.sum(flags, min_count=0).as_py())


def where(texts: pa.Array, chosen: pa.Array, edit: Edit) -> pa.Array:
    if not (count := count_true(chosen)):
        return texts
    if count == len(texts):
        return edit(texts)
    return pc.replace_with_mask(texts, chosen, edit(texts.filter(chosen)))


def on_rows(texts: pa.Array, pattern: str, edit: Edit) -> pa.Array:
    return where(texts, matches(texts, pattern), edit)


def on_lines(texts: pa.Array, pattern: str, edit: Edit) -> pa.Array:
    """Each line comes with the line breaks that follow it."""

    def by_line(rows: pa.Array) -> pa.Array:
        data, offsets = string_bytes(rows)
        breaks = data == ord("\n")
        starts = np.zeros(len(data) + 1, bool)
        np.greater(breaks[:-1], breaks[1:], out=starts[1:-1])
        starts[offsets] = True
        bounds = np.flatnonzero(starts)
        data, new_bounds = string_bytes(on_rows(strings_from(data, bounds), pattern, edit))
        return strings_from(data, new_bounds[np.searchsorted(bounds, offsets)], validity(rows))

    return on_rows(texts, pattern, by_line)


def each(function: Callable[[str], str]) -> Edit:
    """An edit that calls a Python function on each text. It is slow, so narrow the texts down first."""
    return lambda texts: pa.array(map(function, texts.to_pylist()), pa.string(), size=len(texts))
