"""A list of tokens and a list of tags, from any format, checked against each other."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ragged, to_numpy
from sparkprep.errors import InputError, shorten
from sparkprep.formats.files.column_names import FILE, OFFSET, SKIPPED
from sparkprep.formats.files.rows import Fault
from sparkprep.formats.reading import reasons, without

_WORDS = pa.list_(pa.string())


@dataclass(frozen=True)
class Sentences:
    tokens: str
    tags: str | None
    carried: dict[str, str]  # Each further output column's name in the input.
    skip: bool
    source: str
    locate: Callable[[str, int], str] | None = None

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return map(self._checked, batches)

    def _checked(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        tokens = _words(batch.column(self.tokens))
        tags = _words(batch.column(self.tags)) if self.tags else pa.nulls(batch.num_rows, _WORDS)
        ours, theirs = Ragged.of(tokens).lengths, Ragged.of(tags).lengths
        checked = to_numpy(tags.is_valid())
        if SKIPPED in batch.schema.names:
            checked = checked & to_numpy(batch.column(SKIPPED).is_null())
        faults = {
            row: Fault(
                "length_mismatch", f"{ours[row]} tokens but {theirs[row]} tags", "Give each token a tag"
            )
            for row in np.flatnonzero((ours != theirs) & checked).tolist()
        }
        if faults and not self.skip:
            row, fault = min(faults.items())
            raise InputError(fault.message(self._place(batch, row, tokens)))
        skipped = reasons(faults, batch.num_rows)
        if SKIPPED in batch.schema.names:
            skipped = pc.coalesce(batch.column(SKIPPED).cast(pa.string()), skipped)
        columns = [*without([tokens, tags], faults), *map(batch.column, self.carried.values()), skipped]
        return pa.RecordBatch.from_arrays(columns, ["tokens", "tags", *self.carried, SKIPPED])

    def _place(self, batch: pa.RecordBatch, row: int, tokens: pa.Array) -> str:
        if self.locate:
            return self.locate(batch.column(FILE)[row].as_py(), batch.column(OFFSET)[row].as_py())
        words = " ".join(map(str, (tokens[row].as_py() or [])[:20]))
        values = "".join(
            f", {name} {shorten(batch.column(each)[row].as_py())}" for name, each in self.carried.items()
        )
        return f"{self.source}, the row with tokens {shorten(words)}{values}"


def _words(lists: pa.Array) -> pa.Array:
    rows = Ragged.of(lists)
    return rows.with_values(rows.values.cast(pa.string())).to_arrow()
