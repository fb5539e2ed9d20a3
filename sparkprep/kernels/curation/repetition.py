"""Keys for thinning what a corpus has too much of: lines that many documents share, and rows of one value."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.characters import character_counts, check_utf8
from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    Ragged,
    from_numpy,
    holding,
    sums,
    to_numpy,
    validity,
    with_nulls,
)
from sparkprep.kernels.base import TEXT, Schema
from sparkprep.kernels.batch import Batch, Columns, Result
from sparkprep.kernels.cleaning.code import without_code
from sparkprep.kernels.column import Column
from sparkprep.kernels.corpus import CorpusKernel
from sparkprep.kernels.curation.filters import is_blank
from sparkprep.kernels.labels import canonical
from sparkprep.kernels.quality.counts import duplicates
from sparkprep.kernels.text_steps import ONE_VALUE
from sparkprep.options import setting

_SHORT_BYTES = 40
_STRUCTURAL = r"^(?:#+ .*|.*:|\S+\s*\S*)$"  # A heading, a lead-in, or one or two words.


@dataclass(frozen=True, kw_only=True)
class RemoveRepeatedLines(CorpusKernel):
    """A document's keys are its own hash, and that of each different line of it that may be removed.

    >>> batch = Batch({"text": pa.array(["All rights reserved\\n---\\nx = f(y)\\nAll rights reserved"])}, 1)
    >>> RemoveRepeatedLines(input_col="text", min_documents=2).keys(batch)["lines"].lengths.tolist()
    [1]
    """

    name = "RepeatedLineRemover"
    takes_nulls = True
    in_place = True

    input_col: str = setting("Column of text. The text without the repeated lines replaces it.")
    min_documents: int = setting("Remove a line if at least this many different texts have it.", at_least=2)

    def describe_keys(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, TEXT)
        return {"lines": Column(pa.list_(pa.int64())), "text": Column(pa.int64())}

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.describe_keys(columns)
        return {self.input_col: Column(pa.string())}

    def keys(self, batch: Batch) -> Columns:
        lines, hashes, counts, _ = _lines(batch[self.input_col])
        text = from_numpy(hash_rows([batch[self.input_col]]).view(np.int64))
        return {"lines": Ragged(from_numpy(hashes), lines.offsets).filter(counts), "text": text}

    def apply(self, batch: Batch, decisions: Batch) -> Result:
        """A row's decision has the hashes of its repeated `lines`, and which of those are `shown` in the report."""
        text = batch[self.input_col].cast(pa.string())
        repeated, shown = (to_numpy(decisions[name].flatten()) for name in ("lines", "shown"))
        if not len(repeated):
            return Result({self.input_col: text}, [])
        lines, hashes, counts, may_go = _lines(text)
        goes = may_go & np.isin(hashes, repeated)
        removed = sums(goes, lines.offsets)
        left = pc.utf8_trim(pc.binary_join(lines.filter(~goes).to_arrow(), "\n"), "\r\n")
        made = pc.if_else(pa.array(removed > 0), left, text)
        stays = (removed == 0) | ~is_blank(made)
        notes = {
            "repeated_lines": int(removed[stays].sum()),
            "repeated_line_characters": int((character_counts(text) - character_counts(made))[stays].sum()),
        }
        listed = lines.values.filter(pa.array(counts & np.isin(hashes, repeated[shown])))
        tallies = {"lines": (pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(listed), 0, 300), 1)}
        columns = {self.input_col: made.filter(pa.array(stays))}
        return Result(columns, [], stays.astype(np.int64), {"repeated_line": ~stays}, notes, tallies)


def _lines(texts: pa.Array) -> tuple[Ragged, Ints, Bools, Bools]:
    """The lines, their hashes, which count for their document, and which may be removed."""
    check_utf8(texts)
    texts = texts.cast(pa.string()).fill_null("")
    lines, prose = (Ragged.of(pc.split_pattern(each, "\n")) for each in (texts, without_code(texts)))
    trimmed = pc.utf8_trim_whitespace(lines.values)
    may_go = to_numpy(pc.equal(lines.values, prose.values)) & holding(trimmed, r"\pL")
    short = np.flatnonzero(may_go & (to_numpy(pc.binary_length(trimmed)) <= _SHORT_BYTES))
    may_go[short] = ~holding(trimmed.take(short), _STRUCTURAL)
    hashes, counts = hash_rows([trimmed]).view(np.int64), may_go.copy()
    candidates = Ragged(from_numpy(hashes), lines.offsets).filter(may_go)
    counts[may_go] = ~duplicates(candidates.values, candidates.offsets)
    return lines, hashes, counts, may_go


@dataclass(frozen=True, kw_only=True)
class LimitGroups(CorpusKernel):
    name = "GroupLimiter"
    reads = ("group_col",)
    takes_nulls = True
    texts = ()

    group_col: str = setting("Column whose values are the groups. A row with no value is always kept.")
    limit: int = setting("Maximum number of rows to keep for each value.", at_least=1)
    seed: int = setting("Random seed. A different seed keeps different rows.", 0)
    keep_held_out: bool = setting(
        "Whether to keep every row that an earlier stage assigned to validation or test.", False
    )

    def describe_keys(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.group_col, ONE_VALUE)
        return {"group": Column(pa.int64())}

    def keys(self, batch: Batch) -> Columns:
        values = canonical(batch[self.group_col])
        return {"group": with_nulls(hash_rows([values]).view(np.int64), validity(values))}
