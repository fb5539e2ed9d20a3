"""What the parsers of vector files share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkprep.columnar.ragged import Ints, to_numpy
from sparkprep.errors import InputError, shorten
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.word_files import PlacedLines

MAX_WIDTH = 100_000
NUMBER = r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:nan|inf|infinity))"

Matrix = NDArray[np.float32]
Entries = Iterator[tuple[pa.Array, Matrix]]  # Tokens and their vectors, a block at a time.


class VectorHeader(NamedTuple):
    """The first line of a word2vec or fastText file."""

    rows: int
    width: int
    size: int  # In bytes.

    @classmethod
    def of(cls, head: bytes) -> VectorHeader | None:
        found = re.match(rb"\s*(\d{1,18})[ \t]+(\d{1,18})[ \t]*(?:\r*\n|\r|\Z)", head)
        return cls(int(found[1]), int(found[2]), found.end()) if found else None

    def check_rows(self, file: TextFile, rows: int) -> None:
        if rows != self.rows:
            fewer = rows < self.rows
            raise InputError(
                f"{file} has {'fewer' if fewer else 'more'} vectors than its header says: {rows:,}, not "
                f"{self.rows:,}. Fetch it again, or mend the header."
            )


def check_width(file: TextFile, width: int) -> None:
    if not 1 <= width <= MAX_WIDTH:
        raise InputError(f"{file} has vectors of {width:,} numbers, outside the limit of 1 to {MAX_WIDTH:,}.")


def usual_width(widths: Ints) -> int:
    """The commonest of the first few, so that a wrong first vector is the one that gets the blame."""
    sample = widths[:100].tolist()
    return int(max(sample, key=sample.count))


def wrong_width(found: int, width: int) -> str:
    return f"the vector of {{}} has width {found:,}, not {width:,}. Mend or remove it."


def parse_numbers(tokens: PlacedLines, values: pa.Array, width: int) -> Matrix:
    """A row of `width` values for each token."""
    try:
        numbers = to_numpy(values.cast(pa.float32()))
        good = np.isfinite(numbers)
    except pa.ArrowInvalid:
        good = to_numpy(pc.match_substring_regex(values, f"^{NUMBER}$"))
        if good.all():
            raise
    if not good.all():
        place = int(good.argmin())
        value = shorten(values[place].as_py())
        tokens.refuse(
            place // width,
            f"the vector of {{}} holds {value}, which is not a finite number. Mend or remove it.",
        )
    return numbers.reshape(-1, width)
