"""Normalize words, and replace them with their ids."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.choices import UnknownWord
from sparkprep.columnar.lookup import MISSING
from sparkprep.columnar.ragged import as_arrow, from_numpy, to_numpy
from sparkprep.errors import RowError, shorten
from sparkprep.kernels.base import TOKENS, WORDS, Kernel, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import Column
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class Normalize(Kernel):
    """Clean tokens, and remove those that nothing is left of.

    >>> step = Normalize(input_col="words", output_col="clean", lowercase=True, keep="a-z", stop_words=["the"])
    >>> step.run(Batch({"words": pa.array([["The", "U.S.", "1776"]])}, 1)).columns["clean"].to_arrow().to_pylist()
    [['us']]
    """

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


_SAMPLE = 5000  # Unknown words that a batch shows to the report.


@dataclass(frozen=True, kw_only=True)
class Index(Kernel):
    """Replace tokens with their ids.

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
