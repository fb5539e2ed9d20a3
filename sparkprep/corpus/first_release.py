"""Appending to a dataset whose near-duplicates release 0.1 recorded.

Its shingles ignore symbols and run through system prompts. Its keys hold each row's first 300 characters, so
those of shorter rows are made anew. For longer rows, old and new, symbols stay ignored.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.errors import RowError
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.similarity.near_duplicates import EXAMPLE_CHARACTERS, NearDeduplicate


@dataclass(frozen=True, kw_only=True)
class NearDeduplicateAsRecorded(NearDeduplicate):
    def with_system_apart(self, batch: Batch) -> tuple[pa.Array, pa.Array]:
        text, system = super().with_system_apart(batch)
        if (row := pc.index(pc.not_equal(system, ""), True).as_py()) >= 0:
            raise RowError(
                "--append cannot compare a row that has a system prompt with the rows that release 0.1 recorded. "
                "Make the dataset again in a new folder, with --append from the first run.",
                row,
            )
        words = pc.replace_substring_regex(text, r"[^\P{P}_]|\p{S}", " ")
        return pc.if_else(_is_short(text), text, words), system

    def renewed(self, keys: pa.RecordBatch) -> list[pa.RecordBatch]:
        is_short = _is_short(keys["example"])
        short = keys.filter(is_short)
        if not len(short):
            return [keys]
        plain = replace(self, input_col="example", other_cols=(), in_json=False)
        made = plain.keys(Batch({"example": short["example"]}, len(short)))
        columns = [made.get(name, short[name]) for name in keys.schema.names]
        return [pa.record_batch(columns, keys.schema.names), keys.filter(pc.invert(is_short))]


def _is_short(texts: pa.Array) -> pa.Array:
    return pc.less(pc.utf8_length(texts), EXAMPLE_CHARACTERS).fill_null(False)
