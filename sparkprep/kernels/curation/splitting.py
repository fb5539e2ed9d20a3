"""Give each row its split. It depends on the row and the seed alone, so a row keeps it as the data grows.

>>> batch = Batch({"text": pa.array(["a", "b"]), "part": pa.array(["Train", "dev"])}, 2)
>>> Split(input_cols=["text"], split_col="part").run(batch).columns["split"].to_pylist()
['train', 'validation']
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.hashing import Hashes, hash_rows
from sparkprep.columnar.ragged import Ints, from_numpy, is_list, is_string, to_numpy
from sparkprep.columnar.random import SPLITTING, streams
from sparkprep.errors import RowError, shorten
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import SPLITS, Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.labels import canonical
from sparkprep.kernels.text.tokenize import split
from sparkprep.kernels.text_steps import expect_content
from sparkprep.options import setting

_NAMES = (("train", "training"), ("validation", "valid", "val", "dev"), ("test", "testing"))
SPELLINGS = {name: split for split, names in enumerate(_NAMES) for name in names}


@dataclass(frozen=True, kw_only=True)
class HoldOut(Kernel):
    """What the kernels that hold out shares of the rows have in common."""

    takes_nulls = True
    training_only = True

    input_cols: Sequence[str] = setting(
        "Columns of text whose hash decides the split. Case and spacing are ignored.", ()
    )
    output_col: str = setting("Output column that holds train, validation or test.", "split")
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
    def splits(self) -> tuple[str, ...]:
        return tuple(
            name for name, share in zip(SPLITS, (1, self.validation, self.test), strict=True) if share
        )

    @property
    def texts(self) -> list[str]:
        return list(self.input_cols)

    def describe(self, columns: Schema) -> dict[str, Column]:
        if (held_out := self.validation + self.test) >= 1:
            self.refuse(f"validation and test take {held_out:g} of the rows. Leave some to train on.")
        expect_content(self, columns)
        return {self.output_col: Column(pa.string(), "split")}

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
        return assigned(self.output_col, places)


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

    def run(self, batch: Batch) -> Result:
        held_out = np.frombuffer(bytes.fromhex(self.hashes), np.int64)
        texts = text_hashes([batch[name] for name in self.input_cols]).view(np.int64)
        found = held_out.take(np.searchsorted(held_out, texts), mode="clip") == texts
        return Result.dropping(pc.if_else(pa.array(found), "held_out", None))


def assigned(column: str, places: Ints) -> Result:
    return Result({column: pa.array(SPLITS).take(from_numpy(places))}, [], splits=places)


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
