"""Split texts into lines at line feeds. Lines are trimmed, and blank lines are left out.

>>> lines = Lines.of(pa.array([" a b \\r\\n\\r\\nc", ""]))
>>> lines.text.to_pylist(), lines.bounds.tolist(), lines.breaks.tolist()
(['a b', 'c'], [0, 2, 2], [0, 2])
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Bools, Ints, from_numpy, string_bytes, strings_from, to_numpy
from sparkprep.kernels.quality.parts import sums


@dataclass(frozen=True)
class Lines:
    text: pa.Array
    bounds: Ints  # Where each document's lines begin.
    breaks: Ints  # The line feeds between each line and the one before it. 0 for a document's first.

    @classmethod
    def of(cls, texts: pa.Array) -> Lines:
        data, offsets = string_bytes(texts)
        edges = np.sort(np.concatenate([offsets, np.flatnonzero(data == 10) + 1]), kind="stable")
        trimmed = pc.utf8_trim_whitespace(strings_from(data, edges))
        trimmed_data, trimmed_edges = string_bytes(trimmed)
        filled = np.flatnonzero(np.diff(trimmed_edges))
        bounds = np.searchsorted(edges[filled], offsets)
        breaks = np.diff(filled, prepend=0)
        breaks[bounds[bounds < len(filled)]] = 0
        text = strings_from(trimmed_data, np.append(trimmed_edges[filled], len(trimmed_data)))
        return cls(text, bounds, breaks)

    @cached_property
    def chars(self) -> Ints:
        return lengths(self.text)

    @property
    def counts(self) -> Ints:
        return np.diff(self.bounds)

    def total(self, values: Ints | Bools) -> Ints:
        """Sum a value per line into a value per document."""
        return sums(values, self.bounds)

    def only(self, kept: Bools) -> Lines:
        """These lines, with single line feeds between them."""
        places = np.flatnonzero(kept)
        bounds, breaks = np.searchsorted(places, self.bounds), np.ones(len(places), np.int64)
        breaks[bounds[bounds < len(places)]] = 0
        return Lines(self.text.take(from_numpy(places)), bounds, breaks)


def lengths(strings: pa.Array) -> Ints:
    """In characters."""
    return to_numpy(pc.utf8_length(strings))


def holding(strings: pa.Array, text: str) -> Bools:
    """Which strings contain `text`. If it has several characters, a match across two strings counts too."""
    data, offsets = string_bytes(strings)
    first, *others = text.encode()
    places = np.flatnonzero(data == first)
    for step, byte in enumerate(others, 1):
        places = places[data.take(places + step, mode="clip") == byte]
    found = np.zeros(len(strings), bool)
    found[np.searchsorted(offsets, places, "right") - 1] = True
    return found
