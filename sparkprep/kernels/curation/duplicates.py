"""Keys that are equal for rows that are the same.

>>> batch = Batch({"text": pa.array(["a", "a", "a"]), "label": pa.array(["1", "1.0", "2"])}, 3)
>>> keys = Deduplicate(input_cols=["text"], label_cols=["label"]).keys(batch)["hash"].to_pylist()
>>> [key == keys[0] for key in keys]
[True, True, False]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import from_numpy, is_string, to_numpy
from sparkprep.errors import RowError, shorten
from sparkprep.kernels.base import Schema
from sparkprep.kernels.batch import Batch, Columns
from sparkprep.kernels.column import Column
from sparkprep.kernels.corpus import CorpusKernel
from sparkprep.kernels.labels import canonical, comparable, nulled_if_missing
from sparkprep.kernels.text_steps import ONE_VALUE, expect_content, matches
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class KeepsOneCopy(CorpusKernel):
    """Of several copies, the one whose key `preference` sorts first is kept.

    A dataset's record has nulls for that key. They sort first, so an appended row never displaces an old one.
    """

    shown_keys = ("example", "preference")

    prefer_col: str | None = setting(
        "Keep the copy with the highest number or the latest date in this column. Missing values come last.",
        None,
    )

    def describe_preference(self, columns: Schema) -> dict[str, Column]:
        if not self.prefer_col:
            return {}
        self.expect(columns, self.prefer_col, ONE_VALUE)
        return {"preference": Column(pa.float64())}

    def preference(self, batch: Batch) -> Columns:
        if not self.prefer_col:
            return {}
        numbers = to_numpy(as_numbers(batch[self.prefer_col]))
        return {"preference": from_numpy(np.where(np.isnan(numbers), np.inf, 0.0 - np.nan_to_num(numbers)))}


def as_numbers(values: pa.Array, option: str = "preferCol (--prefer)") -> pa.Array:
    """CSV has only text, so text is read as numbers, or else as ISO 8601 times.

    >>> as_numbers(pa.array(["10", " 9.5", "1970-01-02", "1970-01-01T01:00:01+01:00", ""])).to_pylist()
    [10.0, 9.5, 86400000000.0, 1000000.0, None]
    """
    if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64())
    if not is_string(values.type):
        return values.cast(pa.float64(), safe=False)
    values = canonical(nulled_if_missing(values))
    is_time = matches(values, r"^\d{4}-\d\d-\d\d")
    times = pc.replace_substring_regex(pc.if_else(is_time, values, None), r"^.{10}$", r"\0T00")
    times = pc.replace_substring_regex(times, r"^.{11}[\d:.]+$", r"\0Z")
    try:
        numbers = pc.if_else(is_time, None, values).cast(pa.float64())
        return pc.coalesce(numbers, as_numbers(times.cast(pa.timestamp("ns", "UTC"))))
    except pa.ArrowInvalid as error:
        wrong = pc.index(values, str(error).partition("'")[2].rpartition("' as")[0]).as_py()
        wrong = wrong if wrong >= 0 else int(to_numpy(is_time).argmax())
        problem = (
            f"{option} must hold numbers, or dates such as 2024-05-31, not {shorten(values[wrong].as_py())}."
        )
        raise RowError(f"{problem} Write it so, or name another column.", wrong) from None


@dataclass(frozen=True, kw_only=True)
class Deduplicate(KeepsOneCopy):
    name = "Deduplicator"
    reads = ("input_cols", "label_cols", "prefer_col")
    takes_nulls = True

    input_cols: Sequence[str] = setting(
        "Columns that must be exactly equal in duplicates. Name the text column first."
    )
    label_cols: Sequence[str] = setting(
        "Label columns that must also be equal in duplicates. 1 and 1.0 count as the same label.", ()
    )
    label_separator: str | None = setting("Separator between labels in one field, such as ','.", None)
    no_label: str | int | None = setting(
        "A placeholder, such as -1, that is compared as a missing label.", None
    )

    def describe_keys(self, columns: Schema) -> dict[str, Column]:
        expect_content(self, columns)
        # Two hashes, because 64 bits would give false duplicates among ten billion rows.
        return {"hash": Column(pa.int64()), "check": Column(pa.int64())} | self.describe_preference(columns)

    def keys(self, batch: Batch) -> Columns:
        values = [batch[name] for name in self.input_cols]
        values += [comparable(batch[name], self.label_separator, self.no_label) for name in self.label_cols]
        first, second = (from_numpy(hash_rows(values, salt).view(np.int64)) for salt in range(2))
        return {"hash": first, "check": second, **self.preference(batch)}
