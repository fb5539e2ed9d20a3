"""Give each row its split. It depends on the row and the seed alone, so a row keeps it as the data grows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import ByteType

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import from_numpy, to_numpy
from sparkprep.errors import InputError, RowError, shorten
from sparkprep.kernels.curation.text_identity import splits_of, text_hashes
from sparkprep.kernels.labels.classes import canonical
from sparkprep.spark.corpus.parts import SPLIT, Part, skipped
from sparkprep.spark.row_source import FILE, OFFSET, RowSource
from sparkprep.tasks.rows import with_column

NAMES = ("train", "validation", "test")
GROUP = "_group"  # The column that --split-by or --split-col names.
_SPELLINGS = {
    "train": 0,
    "training": 0,
    "validation": 1,
    "valid": 1,
    "val": 1,
    "dev": 1,
    "test": 2,
    "testing": 2,
}


def by_fraction(source: RowSource, text: Sequence[str], seed: int, validation: float, test: float) -> Part:
    names = tuple(name for name, share in zip(NAMES, (1, validation, test), strict=True) if share)
    places, locate = np.array([0, 1, len(names) - 1], np.int8), source.locate

    def split(batch: pa.RecordBatch) -> pa.Array:
        groups = (
            canonical(batch[GROUP]) if GROUP in batch.schema.names else pa.nulls(batch.num_rows, pa.string())
        )
        hashes = hash_rows([groups])
        if groups.null_count:  # A row of no group goes by its text.
            try:
                hashes = np.where(
                    to_numpy(groups.is_null()), text_hashes([batch[name] for name in text]), hashes
                )
            except RowError as error:
                raise InputError(f"{_place(batch, error.row, locate)}{error}") from None
        return from_numpy(places[splits_of(hashes, seed, validation, test)] * _good(batch))

    return Part(with_column(source, SPLIT, ByteType(), split), names)


def by_column(source: RowSource, name: str) -> Part:
    locate = source.locate

    def split(batch: pa.RecordBatch) -> pa.Array:
        spelled = pc.utf8_lower(canonical(batch[GROUP]))
        found = to_numpy(pc.index_in(spelled, pa.array(list(_SPELLINGS))).fill_null(-1))
        if (wrong := (found < 0) & _good(batch)).any():
            row = int(wrong.argmax())
            raise InputError(
                f"{_place(batch, row, locate)}--split-col {name!r} holds {shorten(batch[GROUP][row].as_py())}, "
                "not train, validation or test. Mend it, or leave such rows out with --where."
            )
        return from_numpy(np.array([*_SPELLINGS.values(), 0], np.int8)[found])

    return Part(with_column(source, SPLIT, ByteType(), split), NAMES)


def _good(batch: pa.RecordBatch) -> np.ndarray:
    """The others are counted under train."""
    reasons = skipped(batch)
    return np.ones(batch.num_rows, bool) if reasons is None else to_numpy(reasons.is_null())


def _place(batch: pa.RecordBatch, row: int, locate: object) -> str:
    if not callable(locate) or FILE not in batch.schema.names:
        return ""
    return f"{locate(batch[FILE][row].as_py(), batch[OFFSET][row].as_py())}: "
