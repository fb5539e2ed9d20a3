"""Clean tokens, and remove those that nothing is left of.

>>> step = Normalize(input_col="words", output_col="clean", lowercase=True, keep="a-z", stop_words=["the"])
>>> step.run(Batch({"words": pa.array([["The", "U.S.", "1776"]])}, 1)).columns["clean"].to_arrow().to_pylist()
[['us']]
"""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import to_numpy
from sparkprep.kernels.base import WORDS, Kernel, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import Column
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class Normalize(Kernel):
    name = "TokenNormalizer"
    cheap_to_rerun = True

    input_col: str = setting("Column of words.")
    output_col: str = setting("Output column of normalized words.")
    form: Literal["NFC", "NFKC", "NFD", "NFKD"] | None = setting(
        "Unicode normalization form to apply, if any.", None
    )
    lowercase: bool = setting("Whether to lowercase the words, after Unicode normalization.", False)
    keep: str | None = setting(
        "Characters to keep, written as the inside of an RE2 character class, such as 'a-z0-9' or '\\pL'.",
        None,
    )
    stop_words: Sequence[str] = setting(
        "Words to remove. They are normalized in the same way as the input.", ()
    )
    ignore_case: bool = setting(
        "Whether to match stop words in any case. Other words keep their case.", False
    )

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, WORDS)
        try:
            self._clean(pa.array(["a"]))
        except pa.ArrowInvalid as error:
            self.refuse(
                f"keep={self.keep!r} is not the inside of a character class, such as 'a-z0-9' ({error})."
            )
        return {self.output_col: Column(pa.list_(pa.string()))}

    def run(self, batch: Batch) -> Result:
        rows = batch.ragged(self.input_col)
        # Cleaning is slow, so each distinct word is cleaned once.
        encoded = rows.values.cast(pa.string()).dictionary_encode()
        distinct, places = self._clean(encoded.dictionary), to_numpy(encoded.indices)
        empty = (to_numpy(pc.binary_length(distinct)) == 0)[places]
        stopped = to_numpy(pc.is_in(self._folded(distinct), self._stop_words))[places] & ~empty
        removed = {"empty_token": np.flatnonzero(empty), "stop_word": np.flatnonzero(stopped)}
        kept = rows.with_values(places).filter(~(empty | stopped))
        flow = Flow(self.input_col, self.output_col, removed)
        return Result({self.output_col: kept.with_values(distinct.take(kept.values))}, [flow])

    @cached_property
    def _stop_words(self) -> pa.Array:
        return self._folded(self._clean(pa.array(self.stop_words, pa.string())))

    def _folded(self, words: pa.Array) -> pa.Array:
        return pc.utf8_lower(words) if self.ignore_case else words

    def _clean(self, words: pa.Array) -> pa.Array:
        if self.form:
            # Older versions of Arrow's utf8_normalize decompose, but never compose.
            wide = pc.invert(pc.string_is_ascii(words))
            normal = map(partial(unicodedata.normalize, self.form), words.filter(wide).to_pylist())
            words = pc.replace_with_mask(words, wide, pa.array(list(normal), pa.string()))
        if self.lowercase:
            words = pc.utf8_lower(words)
        return pc.replace_substring_regex(words, f"[^{self.keep}]+", "") if self.keep else words
