"""Encode any number of texts in a row, each apart from the others, and store them end to end.

With BERT's tokenizer, ["a cat", "dogs"] becomes

    ids      [CLS] a cat [SEP] [CLS] dogs [SEP]
    lengths  4, 3
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, is_list, offsets_of, to_numpy
from sparkprep.errors import RowError
from sparkprep.kernels.base import TEXT, WORDS, Kernel, Kind, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.curation.blank_rows import is_blank
from sparkprep.kernels.sequences.windows import MAX_LENGTH, Windows
from sparkprep.options import setting
from sparkprep.tokenizers.pretrained import PretrainedTokenizer
from sparkprep.tokenizers.subword_encoding import BYTES_PER_BYTE, encode_texts

_TEXTS = Kind("text or lists of texts", lambda type_: TEXT.accepts(type_) or WORDS.accepts(type_))
_INTS = pa.list_(pa.int32())


@dataclass(frozen=True, kw_only=True)
class SubwordLists(Kernel):
    name = "SubwordListTokenizer"
    reads = ("input_cols",)
    takes_nulls = True

    input_cols: Sequence[str] = setting("Columns of text or of lists of texts. Blank texts are skipped.")
    output_col: str = setting("Output column of the ids of all the row's texts, concatenated.")
    lengths_col: str = setting("Output column that lists the number of ids in each text.")
    tokenizer: PretrainedTokenizer
    prefix: str = setting("Text to put before each text that is not blank.", "")
    length: int = setting(
        "Maximum number of tokens in one text, including special tokens.", 512, at_least=1, at_most=MAX_LENGTH
    )
    too_long: str = setting(
        "What to do if a text is longer: keep its start, drop the row, or raise an error.",
        "keep-head",
        one_of=("keep-head", "drop", "error"),
    )
    max_texts: int | None = setting(
        "Maximum number of texts in a row. Those after it are left out.", None, at_least=1
    )

    @property
    def changes_rows(self) -> bool:
        return self.too_long == "drop"

    @property
    def texts(self) -> list[str]:
        return self.inputs

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        present = [n for n in self.input_cols if n in columns or not (unlabelled or n in self.optional_cols)]
        if len(present) == len(self.input_cols):
            return self
        return replace(self, input_cols=present) if present else None

    def describe(self, columns: Schema) -> dict[str, Column]:
        if not self.input_cols:
            self.refuse("inputCols is empty. Name the columns that hold the texts.")
        for name in self.input_cols:
            self.expect(columns, name, _TEXTS)
        if self.length <= self.tokenizer.frame().size:
            self.refuse(f"length={self.length} leaves no room beside the special tokens. Raise it.")
        self.check_distinct(self.output_col, self.lengths_col)
        ids = Column(
            _INTS, "ids", self.tokenizer, length_column=self.lengths_col, pad_id=self.tokenizer.pad_id
        )
        return {self.output_col: ids, self.lengths_col: Column(_INTS, "text_lengths")}

    def row_bytes(self, batch: Batch) -> int:
        return BYTES_PER_BYTE * sum(batch[name].nbytes for name in self.inputs) // max(1, batch.size)

    def run(self, batch: Batch) -> Result:
        texts, frame = self._gathered(batch), self.tokenizer.frame()
        row, room = np.repeat(np.arange(batch.size), texts.lengths), self.length - frame.size
        wanted = np.arange(len(row)) - texts.offsets[row] < (self.max_texts or len(row))
        try:
            prefixed = pc.binary_join_element_wise(self.prefix, texts.values, "")
            pieces = encode_texts(self.tokenizer, prefixed, False)
            long = Windows.of(pieces.lengths * wanted, room, self.too_long).long
        except RowError as error:
            raise type(error)(str(error), texts.row_of(error.row)) from None
        lengths, long = pieces.lengths, _sums(long, texts.offsets) > 0
        keep = ~long if self.too_long == "drop" else np.ones(batch.size, bool)
        kept = np.flatnonzero(wanted & keep[row])
        size = np.minimum(lengths[kept], room)
        ids = Windows(kept, 0 * kept, size, 0 * kept, None, size < lengths[kept]).lay(
            pieces, frame.ids[0], frame.ids[1]
        )
        offsets = offsets_of(np.bincount(row[kept], minlength=batch.size)[keep])

        # The special tokens lie among the texts' own, so the ledger is told only how many of those there are.
        flow = Flow(None, self.output_col, stop=_sums(size, offsets))
        flow.unknown = _sums(to_numpy(ids.values) == self.tokenizer.unknown_id, ids.offsets[offsets])
        flow.unknown -= np.diff(offsets) * sum(side.count(self.tokenizer.unknown_id) for side in frame.ids)
        flow.lost = {
            "too_long": int(lengths[~keep[row]].sum()),
            "extra_texts": int(lengths[keep[row] & ~wanted].sum()),
            "truncated": int(lengths[kept].sum() - size.sum()),
        }
        result = Result({self.output_col: Ragged(ids.values, ids.offsets[offsets])}, [flow])
        result.columns[self.lengths_col] = Ragged(from_numpy(ids.lengths.astype(np.int32)), offsets)
        longest = np.maximum.reduceat(lengths * wanted, texts.offsets[:-1][texts.lengths > 0])
        result.tallies["lengths"] = (from_numpy(longest + frame.size), 1)
        result.notes["rows_without_texts"] = int((texts.lengths == 0).sum())
        if self.too_long == "drop":
            result.repeats, result.dropped = 1 * keep, {"too_long": long}
        else:
            result.notes["rows_cut"] = int(long.sum())
        return result

    def _gathered(self, batch: Batch) -> Ragged:
        """Each row's texts that are not blank, in the order of the columns."""
        columns = [
            Ragged.of(column) if is_list(column.type) else Ragged(column, np.arange(batch.size + 1))
            for column in map(batch.__getitem__, self.input_cols)
        ]
        texts = pa.concat_arrays([column.values.cast(pa.string()) for column in columns])
        row = np.concatenate([np.repeat(np.arange(batch.size), column.lengths) for column in columns])
        real = np.flatnonzero(~is_blank(texts))
        order = real[np.argsort(row[real], kind="stable")]
        return Ragged(texts.take(from_numpy(order)), offsets_of(np.bincount(row[real], minlength=batch.size)))


def _sums(values: Ints, offsets: Ints) -> Ints:
    return np.diff(offsets_of(values)[offsets])
