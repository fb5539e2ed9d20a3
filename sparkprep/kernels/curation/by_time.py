"""Keys for holding out the latest rows: each row's time, as an integer that sorts as the times do.

>>> batch = Batch({"day": pa.array(["2024-03", "2024-02-29T23:00:00-02:00", "1969-01-01"])}, 3)
>>> np.argsort(SplitByTime(input_col="day", test=0.5).keys(batch)["time"]).tolist()
[2, 0, 1]
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints, from_numpy, is_string, to_numpy
from sparkprep.errors import RowError, shorten
from sparkprep.kernels.base import Schema
from sparkprep.kernels.batch import SPLITS, Batch, Columns, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.corpus import CorpusKernel
from sparkprep.kernels.curation.duplicates import ONE_VALUE, as_numbers
from sparkprep.kernels.curation.splitting import assigned
from sparkprep.options import setting

_CUT = "The rows from this date on, in UTC, or this fraction of the rows: the latest{}."


@dataclass(frozen=True, kw_only=True)
class SplitByTime(CorpusKernel):
    name = "TimeSplitter"
    takes_nulls = True
    compares = False

    input_col: str = setting("Column of dates, timestamps or ISO 8601 text. With fractions, numbers also do.")
    output_col: str = setting("Output column that holds train, validation or test.", "split")
    validation: float | str = setting(_CUT.format(" before test"), 0.0, at_least=0, at_most=1)
    test: float | str = setting(_CUT.format(""), 0.0, at_least=0, at_most=1)

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(name for name, cut in zip(SPLITS, (1, self.validation, self.test), strict=True) if cut)

    @property
    def texts(self) -> list[str]:
        return []

    @property
    def dates(self) -> dict[str, int]:
        """The keys at which the splits that are given by a date start."""
        given = {name: cut for name in SPLITS[1:] if isinstance(cut := getattr(self, name), str)}
        try:
            return dict(
                zip(given, self._keys(pa.array(given.values(), pa.string()), True).tolist(), strict=True)
            )
        except RowError:
            self.refuse(
                f"give each of {', '.join(map(shorten, given.values()))} as a date, such as 2024-05-31."
            )

    def describe_keys(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, ONE_VALUE)
        if len(dates := self.dates) == 2 and dates["validation"] >= dates["test"]:
            self.refuse(
                f"validation starts at {self.validation}, which is not before test. Give an earlier date."
            )
        return {"time": Column(pa.int64())}

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.describe_keys(columns)
        return {self.output_col: Column(pa.string(), "split")}

    def keys(self, batch: Batch) -> Columns:
        return {"time": from_numpy(self._keys(batch[self.input_col], bool(self.dates)))}

    def apply(self, batch: Batch, decisions: Batch) -> Result:
        return assigned(self.output_col, to_numpy(decisions["goes_to"].fill_null(0)).astype(np.int8))

    def _keys(self, times: pa.Array, only_dates: bool) -> Ints:
        if is_string(times.type):
            times = pc.replace_substring_regex(times, r"^\d{4}-\d\d$", r"\0-01")
        numbers = to_numpy(as_numbers(times, "The column of times (--split-time)").fill_null(np.nan))
        if (missing := np.isnan(numbers)).any():
            problem = "the row has no time (--split-time). Give it one, or leave such rows out with --where."
            raise RowError(problem, int(missing.argmax()))
        if only_dates and not pa.types.is_temporal(times.type):
            is_date = to_numpy(pc.match_substring_regex(times.cast(pa.string()), r"^\s*\d{4}-"))
            if not is_date.all():
                problem = (
                    "a number cannot be compared with a date (--split-time). Hold out a fraction instead."
                )
                raise RowError(problem, int(is_date.argmin()))
        return sortable((numbers + 0.0).view(np.int64))


def sortable(bits: Ints) -> Ints:
    """Turns the bits of floats into integers in the same order, and back."""
    return np.where(bits < 0, bits ^ (2**63 - 1), bits)
