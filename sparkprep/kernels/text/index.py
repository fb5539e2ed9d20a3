"""Replace tokens with their ids."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.choices import UnknownWord
from sparkprep.columnar.lookup import MISSING
from sparkprep.columnar.ragged import as_arrow, from_numpy
from sparkprep.errors import RowError, shorten
from sparkprep.kernels.base import TOKENS, Kernel, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import Column
from sparkprep.options import setting

_SAMPLE = 5000  # Unknown words that a batch shows to the report.


@dataclass(frozen=True, kw_only=True)
class Index(Kernel):
    """
    >>> vocabulary = Vocabulary(["a"], special_tokens=["<UNK>"])
    >>> step = Index(input_col="words", output_col="ids", vocabulary=vocabulary)
    >>> step.run(Batch({"words": pa.array([["a", "z"]])}, 1)).columns["ids"].to_arrow().to_pylist()
    [[1, 0]]
    """

    name = "WordIndexer"
    cheap_to_rerun = True

    input_col: str = setting("Column of words, or of integer item ids.")
    output_col: str = setting("Output column of ids.")
    vocabulary: Vocabulary
    handle_unknown: UnknownWord = setting(
        "What to do with a word that is not in the vocabulary: replace it with the unknown token, drop it, "
        "or raise an error.",
        "unk",
    )

    def describe(self, columns: Schema) -> dict[str, Column]:
        tokens = self.expect(columns, self.input_col, TOKENS)
        self.check_tokens(self.input_col, tokens.type, self.vocabulary.words.type)
        if self.handle_unknown == "unk" and self.vocabulary.unknown_id is None:
            self.refuse(
                "handleUnknown='unk' needs a special token such as '<UNK>'. Add one to specialTokens, "
                "or set handleUnknown to 'drop' or 'error'."
            )
        return {self.output_col: Column(pa.list_(pa.int32()), "ids", self.vocabulary)}

    def run(self, batch: Batch) -> Result:
        rows = batch.ragged(self.input_col, spans=True)
        ids = self.vocabulary.lookup(rows.values)
        unknown = np.flatnonzero(ids == MISSING)
        flow = Flow(self.input_col, self.output_col)
        if not len(unknown):
            return Result({self.output_col: rows.with_values(ids)}, [flow])
        every = len(unknown) // _SAMPLE + 1
        sample = as_arrow(rows.values.take(from_numpy(unknown[::every])))
        if self.handle_unknown == "error":
            raise RowError(
                f"{shorten(sample[0].as_py())} is not in the vocabulary. Set handleUnknown (--unknown) to "
                "'unk' or 'drop'. If --pipeline fixes that, add the word with --extend, or leave the row out "
                "with --where.",
                rows.row_of(unknown[0]),
            )
        if self.handle_unknown == "drop":
            flow.removed["unknown_word"] = unknown
            indexed = rows.with_values(ids).filter(ids != MISSING)
        else:
            ids[unknown] = self.vocabulary.unknown_id
            indexed = rows.with_values(ids)
        return Result({self.output_col: indexed}, [flow], tallies={"unknown": (sample, every)})
