"""Give each row its split. With `Split`, it depends on the row and the seed alone, so it stays as the data grows.

>>> batch = Batch({"text": pa.array(["a", "b"]), "part": pa.array(["Train", "dev"])}, 2)
>>> Split(input_cols=["text"], split_col="part").run(batch).columns["split"].to_pylist()
['train', 'validation']
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.hashing import Hashes, hash_rows
from sparkprep.columnar.ragged import Ints, from_numpy, is_list, is_string, to_numpy
from sparkprep.columnar.random import SPLITTING, streams
from sparkprep.errors import RowError, shorten
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import SPLITS, Batch, Columns, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.corpus import CorpusKernel
from sparkprep.kernels.curation.duplicates import as_numbers
from sparkprep.kernels.labels import canonical, comparable
from sparkprep.kernels.text.tokenize import split
from sparkprep.kernels.text_steps import ONE_VALUE, expect_content
from sparkprep.options import setting

_NAMES = (("train", "training"), ("validation", "valid", "val", "dev"), ("test", "testing"))
_CUT = "The rows from this date on, in UTC, or this fraction of the rows: the latest{}."
SPELLINGS = {name: split for split, names in enumerate(_NAMES) for name in names}


@dataclass(frozen=True, kw_only=True)
class Splitting(Kernel):
    """A kernel that gives each row a split. It has the fields `validation` and `test`."""

    takes_nulls = True
    training_only = True

    output_col: str = setting("Output column that holds train, validation or test.", "split")

    @property
    def splits(self) -> tuple[str, ...]:
        return (SPLITS[0], *(name for name in SPLITS[1:] if getattr(self, name)))

    def describe(self, columns: Schema) -> dict[str, Column]:
        return {self.output_col: Column(pa.string(), "split")}

    def assigned(self, places: Ints) -> Result:
        return Result({self.output_col: pa.array(SPLITS).take(from_numpy(places))}, [], splits=places)


@dataclass(frozen=True, kw_only=True)
class HoldOut(Splitting):
    """What the kernels that hold out shares of the texts have in common."""

    input_cols: Sequence[str] = setting(
        "Columns of text whose hash decides the split. Case and spacing are ignored.", ()
    )
    validation: float = setting(
        "Fraction of the texts to put in the validation split.", 0.0, at_least=0, at_most=1
    )
    test: float = setting("Fraction of the texts to put in the test split.", 0.0, at_least=0, at_most=1)
    group_col: str | None = setting(
        "Rows with the same value in this column go to the same split. A row with no value is assigned by "
        "the hash of its text.",
        None,
    )
    seed: int = setting("Random seed. A different seed gives a different split.", 0)

    @property
    def texts(self) -> list[str]:
        return list(self.input_cols)

    def describe(self, columns: Schema) -> dict[str, Column]:
        if (held_out := self.validation + self.test) >= 1:
            self.refuse(f"validation and test take {held_out:g} of the rows. Leave some to train on.")
        expect_content(self, columns)
        return super().describe(columns)

    def hashes(self, batch: Batch) -> Hashes:
        """Equal for rows that must share a split."""
        groups = canonical(batch[self.group_col]) if self.group_col else pa.nulls(batch.size, pa.string())
        if not groups.null_count:
            return hash_rows([groups])
        texts = text_hashes([batch[name] for name in self.input_cols])
        return np.where(to_numpy(groups.is_null()), texts, hash_rows([groups]))


@dataclass(frozen=True, kw_only=True)
class Split(HoldOut):
    name = "DatasetSplitter"
    reads = ("input_cols", "group_col", "split_col")
    in_place = True

    split_col: str | None = setting(
        "Column that already names each row's split. The fractions are taken of the rows that it calls train.",
        None,
    )

    def describe(self, columns: Schema) -> dict[str, Column]:
        if not self.input_cols and (self.splits[1:] or not self.split_col):
            self.refuse("inputCols is empty. Name the columns that hold the text.")
        return super().describe(columns)

    def run(self, batch: Batch) -> Result:
        places = _named(batch[self.split_col]) if self.split_col else np.zeros(batch.size, np.int8)
        if self.splits[1:]:
            drawn = splits_of(self.hashes(batch), self.seed, self.validation, self.test)
            places = np.where(places > 0, places, drawn)
        return self.assigned(places)


@dataclass(frozen=True, kw_only=True)
class DropHeldOut(Kernel):
    name = "HeldOutFilter"
    reads = ("input_cols",)
    takes_nulls = training_only = changes_rows = True
    sees_held_out = False

    input_cols: Sequence[str] = setting("Columns of text to compare, ignoring case and spacing.")
    hashes: str = setting("The sorted hashes of the held-out texts, in hexadecimal.")

    def describe(self, columns: Schema) -> dict[str, Column]:
        return {}

    @cached_property
    def _held_out(self) -> Ints:
        return np.frombuffer(bytes.fromhex(self.hashes), np.int64)

    def run(self, batch: Batch) -> Result:
        texts = text_hashes([batch[name] for name in self.input_cols]).view(np.int64)
        found = self._held_out.take(np.searchsorted(self._held_out, texts), mode="clip") == texts
        return Result.dropping(pc.if_else(pa.array(found), "held_out", None))


@dataclass(frozen=True, kw_only=True)
class DecidedSplit(Splitting, CorpusKernel):
    """A row's split depends on the other rows, so the stage decides where each `goes_to`."""

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.describe_keys(columns)
        return Splitting.describe(self, columns)

    def apply(self, batch: Batch, decisions: Batch) -> Result:
        return self.assigned(to_numpy(decisions["goes_to"].fill_null(0)).astype(np.int8))


@dataclass(frozen=True, kw_only=True)
class Stratify(DecidedSplit, HoldOut):
    """Its keys are a row's label, and its place in a seeded order of texts.

    >>> batch = Batch({"text": pa.array(["a", "A ", "b"]), "y": pa.array(["1", "1.0", "2"])}, 3)
    >>> keys = Stratify(input_cols=["text"], label_cols=["y"], test=0.5).keys(batch)
    >>> [len(keys[name].unique()) for name in ("place", "label")]
    [2, 2]
    """

    name = "StratifiedSplitter"
    always_recorded = False
    reads = ("input_cols", "label_cols", "group_col")

    label_cols: Sequence[str] = setting("Columns of labels. Each combination of them counts as one label.")
    label_separator: str | None = setting("Separator between labels in one field, such as ','.", None)
    no_label: str | int | None = setting("A placeholder, such as -1, that counts as a missing label.", None)

    def describe_keys(self, columns: Schema) -> dict[str, Column]:
        for name, given in (("inputCols", self.input_cols), ("labelCols", self.label_cols)):
            if not given:
                self.refuse(f"{name} is empty. Name the columns of text and of labels.")
        HoldOut.describe(self, columns)
        return {"label": Column(pa.int64()), "place": Column(pa.int64())}

    def keys(self, batch: Batch) -> Columns:
        labels = [comparable(batch[name], self.label_separator, self.no_label) for name in self.label_cols]
        # A row with no text makes no sample, so it takes none of its label's share.
        labels.append(batch[self.input_cols[0]].is_null().cast(pa.int64()))
        hashes = {"label": hash_rows(labels), "place": self.hashes(batch)}
        return {
            name: from_numpy(streams(h, self.seed, SPLITTING).view(np.int64)) for name, h in hashes.items()
        }


@dataclass(frozen=True, kw_only=True)
class SplitByTime(DecidedSplit):
    """Its key is a row's time, as an integer that sorts as the times do.

    >>> batch = Batch({"day": pa.array(["2024-03", "2024-02-29T23:00:00-02:00", "1969-01-01"])}, 3)
    >>> np.argsort(SplitByTime(input_col="day", test=0.5).keys(batch)["time"]).tolist()
    [2, 0, 1]
    """

    name = "TimeSplitter"
    compares = False
    texts = ()

    input_col: str = setting("Column of dates, timestamps or ISO 8601 text. With fractions, numbers also do.")
    validation: float | str = setting(_CUT.format(" before test"), 0.0, at_least=0, at_most=1)
    test: float | str = setting(_CUT.format(""), 0.0, at_least=0, at_most=1)
    undated: Literal["error", "train"] = setting(
        "Whether a row with no time stops the job, or trains.", "error"
    )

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

    def keys(self, batch: Batch) -> Columns:
        return {"time": from_numpy(self._keys(batch[self.input_col], bool(self.dates)))}

    def _keys(self, times: pa.Array, only_dates: bool) -> Ints:
        if is_string(times.type):
            times = pc.replace_substring_regex(times, r"^\d{4}-\d\d$", r"\0-01")
        numbers = to_numpy(as_numbers(times, "The column of times (--split-time)").fill_null(np.nan))
        missing = np.isnan(numbers)
        if missing.any() and self.undated == "error":
            problem = "the row has no time (--split-time). Give it one, or leave such rows out with --where."
            raise RowError(problem, int(missing.argmax()))
        if only_dates and not pa.types.is_temporal(times.type):
            is_date = (
                to_numpy(pc.match_substring_regex(times.cast(pa.string()), r"^\s*\d{4}-").fill_null(True))
                | missing
            )
            if not is_date.all():
                problem = (
                    "a number cannot be compared with a date (--split-time). Hold out a fraction instead."
                )
                raise RowError(problem, int(is_date.argmin()))
        return sortable(np.where(missing, -np.inf, numbers + 0.0).view(np.int64))


def sortable(bits: Ints) -> Ints:
    """Turns the bits of floats into integers in the same order, and back."""
    return np.where(bits < 0, bits ^ (2**63 - 1), bits)


def splits_of(hashes: Hashes, seed: int, validation: float, test: float) -> Ints:
    """0 for train, 1 for validation and 2 for test. Growing either share takes rows from train alone.

    >>> np.bincount(splits_of(np.arange(10_000, dtype=np.uint64), 0, 0.1, 0.2)).round(-3).tolist()
    [7000, 1000, 2000]
    """
    places = (streams(hashes, seed, SPLITTING) >> np.uint64(11)) * 2.0**-53
    return np.where(places < test, 2, places >= 1 - validation).astype(np.int8)


def _named(names: pa.Array) -> Ints:
    found = pc.index_in(pc.utf8_lower(canonical(names)), pa.array(list(SPELLINGS)))
    if found.null_count:
        row = int(to_numpy(found.is_null()).argmax())
        raise RowError(
            f"splitCol (--split-col) holds {shorten(names[row].as_py())}, not train, validation or test. "
            "Mend it, or leave such rows out with --where.",
            row,
        )
    return np.array([*SPELLINGS.values()], np.int8)[to_numpy(found)]


def text_hashes(columns: Sequence[pa.Array]) -> Hashes:
    """Equal for texts that differ only in letter case and spacing. The splits of saved datasets depend on it.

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
