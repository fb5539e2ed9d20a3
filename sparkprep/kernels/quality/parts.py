"""Cut long texts into parts to bound the memory, and add up counts over the parts."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Bools, Ints, Ragged, offsets_of, string_bytes, strings_from, to_numpy

PART_BYTES = 2_000_000  # `repeats.py` has 21 bits for the number of a word.

Counts = dict[str, Ints]


def at_line_ends(texts: pa.Array) -> Ragged:
    """Each text as parts of at most `PART_BYTES`. A longer line is a part of its own."""
    data, offsets = string_bytes(texts)
    inner = [
        offsets[row] + cut
        for row in np.flatnonzero(np.diff(offsets) > PART_BYTES)
        for cut in _line_cuts(data[offsets[row] : offsets[row + 1]].tobytes())
    ]
    cuts = np.array(inner, np.int64)
    parts = strings_from(data, np.sort(np.concatenate([offsets, cuts])))
    return Ragged(parts, np.arange(len(offsets)) + np.searchsorted(cuts, offsets))


def _line_cuts(text: bytes) -> Iterator[int]:
    at = 0
    while len(text) - at > PART_BYTES:
        at = text.rfind(b"\n", at, at + PART_BYTES) + 1 or text.find(b"\n", at) + 1
        if at in (0, len(text)):
            return
        yield at


def at_spaces(line: pa.Array) -> Iterator[pa.Array]:
    """One long line in parts. Where it has no space, it is cut between two characters."""
    data, _ = string_bytes(line)
    while len(data):
        stop = len(data)
        if stop > PART_BYTES:
            stop = data[:PART_BYTES].tobytes().rfind(b" ") + 1 or PART_BYTES
            while data[stop] & 0xC0 == 0x80:
                stop -= 1
        yield strings_from(data[:stop], np.array([0, stop]))
        data = data[stop:]


def added_up(pieces: list[Counts], bounds: Ints) -> Counts:
    """Sum the counts over each run of parts; for names that start with `most_`, take the maximum. No run is empty."""
    return {
        name: (np.maximum if name.startswith("most_") else np.add).reduceat(
            np.concatenate([piece[name] for piece in pieces]), bounds[:-1]
        )
        for name in pieces[0]
    }


def sums(values: Ints | Bools, bounds: Ints) -> Ints:
    """The sum of each run. The runs cover all the values.

    >>> sums(np.array([1, 2, 3]), np.array([0, 2, 2, 3])).tolist()
    [3, 0, 3]
    """
    totals, filled = np.zeros(len(bounds) - 1, np.int64), bounds[1:] > bounds[:-1]
    totals[filled] = np.add.reduceat(values, bounds[:-1][filled], dtype=np.int64)
    return totals


def run_of(bounds: Ints) -> Ints:
    """The run that each value is in."""
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def joined(lines: pa.Array, bounds: Ints) -> pa.Array:
    """Each run of lines as one text, without the empty ones."""
    filled = to_numpy(pc.binary_length(lines)) > 0
    rows = (
        Ragged(lines, bounds)
        if filled.all()
        else Ragged(lines.filter(pa.array(filled)), offsets_of(filled)[bounds])
    )
    return pc.binary_join(rows.to_arrow(), "\n")
