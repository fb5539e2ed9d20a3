"""When two rows count as the same text, and which split a row falls in. Saved datasets depend on both."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.hashing import Hashes, hash_rows
from sparkprep.columnar.ragged import Bools, Ints, is_list, is_string, string_bytes, to_numpy
from sparkprep.columnar.random import SPLITTING, streams
from sparkprep.kernels.text.tokenize import split


def text_hashes(columns: Sequence[pa.Array]) -> Hashes:
    """Equal for texts that differ only in letter case and spacing.

    >>> len(set(text_hashes([pa.array(["Lost  card", "lost card\\n", "lost cards"])])))
    2
    """
    return hash_rows([_folded(column) for column in columns])


def splits_of(hashes: Hashes, seed: int, validation: float, test: float) -> Ints:
    """0 for train, 1 for validation and 2 for test. Growing either share takes rows from train alone.

    >>> np.bincount(splits_of(np.arange(10_000, dtype=np.uint64), 0, 0.1, 0.2)).round(-3).tolist()
    [7000, 1000, 2000]
    """
    places = (streams(hashes, seed, SPLITTING) >> np.uint64(11)) * 2.0**-53
    return np.where(places < test, 2, places >= 1 - validation).astype(np.int8)


def is_blank(column: pa.Array) -> Bools:
    """Null, empty or only whitespace.

    >>> is_blank(pa.array([" a", " \\t", "", None])).tolist()
    [False, True, True, True]
    """
    if is_list(column.type):
        return to_numpy(pc.list_value_length(column).fill_null(0)) == 0
    if not is_string(column.type):
        return to_numpy(column.is_null())
    data, offsets = string_bytes(column)
    blank = np.diff(offsets) == 0
    first = data[offsets[:-1][~blank]]
    # Only a row that starts with a space, or with the first byte of a Unicode one, needs a closer look.
    unsure = np.flatnonzero(~blank)[(first <= 32) | (first == 0xC2) | (first - 0xE1 < 3)]
    if len(unsure):
        blank[unsure] = to_numpy(
            pc.match_substring_regex(column.take(unsure), r"^[\t-\r\x1c-\x20\x{85}\pZ]*$")
        )
    return blank


def _folded(column: pa.Array) -> pa.Array:
    if is_list(column.type) and is_string(column.type.value_type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), " ")
    if not is_string(column.type):
        return column
    return pc.binary_join(split(column.fill_null(""), lowercase=True).to_arrow(), " ")
