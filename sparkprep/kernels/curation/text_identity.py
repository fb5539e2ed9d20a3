"""When two rows count as the same text. The splits of saved datasets depend on it."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.hashing import Hashes, hash_rows
from sparkprep.columnar.ragged import is_list, is_string
from sparkprep.kernels.base import ANYTHING, Kernel, Kind, Schema
from sparkprep.kernels.text.tokenize import split

_CONTENT = Kind(
    "text, words or ids", lambda type_: is_string(type_) or is_list(type_) or pa.types.is_integer(type_)
)


def expect_content(step: Kernel, columns: Schema) -> None:
    """Check the inputs of a step that compares rows. The first must be text, words or ids; others may be anything."""
    if not step.inputs:
        step.refuse("inputCols is empty. Name the columns that hold the text.")
    for place, name in enumerate(step.inputs):
        step.expect(columns, name, ANYTHING if place else _CONTENT)


def text_hashes(columns: Sequence[pa.Array]) -> Hashes:
    """Equal for texts that differ only in letter case and spacing.

    >>> len(set(text_hashes([pa.array(["Lost  card", "lost card\\n", "lost cards"])])))
    2
    """
    return hash_rows([_folded(column) for column in columns])


def words_as_text(column: pa.Array) -> pa.Array:
    """Lists of words joined with spaces. Any other column is returned as it is."""
    if is_list(column.type) and is_string(column.type.value_type):
        return pc.binary_join(column.cast(pa.list_(pa.string())), " ")
    return column


def _folded(column: pa.Array) -> pa.Array:
    column = words_as_text(column)
    if not is_string(column.type):
        return column
    return pc.binary_join(split(column.fill_null(""), lowercase=True).to_arrow(), " ")
