"""Join texts, put a prefix before them, split them into sentences, and take them out of passages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.characters import check_utf8
from sparkprep.columnar.ragged import Ints, Ragged, is_list, is_string, string_bytes, to_numpy
from sparkprep.columnar.spans import Words
from sparkprep.kernels.base import TEXT, Kernel, Kind, Schema, list_of
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.text.tokenize import split
from sparkprep.kernels.text_steps import TextEditor
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class Join(Kernel):
    """Join text fields. A null one counts as empty.

    >>> batch = Batch({"subject": pa.array(["Hi", None]), "body": pa.array(["there", "alone"])}, 2)
    >>> Join(input_cols=["subject", "body"], output_col="text").run(batch).columns["text"].to_pylist()
    ['Hi there', 'alone']
    """

    name = "TextJoiner"
    reads = ("input_cols",)
    takes_nulls = True

    input_cols: Sequence[str] = setting("Columns of text to join, in order.")
    output_col: str = setting("Output column of the joined text.")
    separator: str = setting("Separator to put between fields. Empty fields are skipped.", " ")

    @property
    def texts(self) -> list[str]:
        return self.inputs

    def describe(self, columns: Schema) -> dict[str, Column]:
        if not self.input_cols:
            self.refuse("inputCols is empty. Name the columns to join.")
        for name in self.input_cols:
            self.expect(columns, name, TEXT)
        return {self.output_col: Column(pa.string())}

    def run(self, batch: Batch) -> Result:
        return Result({self.output_col: join([batch[name] for name in self.input_cols], self.separator)})


def join(fields: Sequence[pa.Array], separator: str = " ") -> pa.Array:
    """An empty field brings no separator."""
    joined, *others = (field.cast(pa.string()).fill_null("") for field in fields)
    for field in others:
        both = pc.and_(pc.not_equal(joined, ""), pc.not_equal(field, ""))
        joined = pc.binary_join_element_wise(joined, field, pc.if_else(both, separator, ""))
    return joined


@dataclass(frozen=True, kw_only=True)
class Prefix(TextEditor):
    """Put a fixed text before each text, as models such as T5 and E5 want it.

    >>> batch = Batch({"text": pa.array(["Lost card", None])}, 2)
    >>> Prefix(input_col="text", output_col="text", prefix="query: ").run(batch).columns["text"].to_pylist()
    ['query: Lost card', None]
    """

    name = "TextPrefixer"

    prefix: str = setting("Text to put before each text. No space is added, so include one if you need it.")

    def edit(self, texts: pa.Array, notes: Counter[str]) -> pa.Array:
        return pc.binary_join_element_wise(
            pa.scalar(self.prefix, texts.type), texts, pa.scalar("", texts.type)
        )


ABBREVIATIONS = (
    *("mr", "mrs", "ms", "messrs", "mme", "mlle", "dr", "prof", "rev", "hon", "st", "sr", "jr", "mt"),
    *("capt", "col", "gen", "lt", "lieut", "maj", "sgt", "gov", "sen", "vs", "viz", "cf", "approx"),
)
_BEFORE_NUMBERS = ("no", "nos", "vol", "p", "pp", "fig", "ch", "art", "sec")
_MONTHS = ("jan", "feb", "mar", "apr", "jun", "jul", "aug", "sep", "sept", "oct", "nov", "dec")
_CLOSERS = "\"'”’»)\\]_*」』）"
_OPENERS = "\"'“‘«([_*"


@dataclass(frozen=True, kw_only=True)
class SplitSentences(Kernel):
    """Split prose into sentences. A line break is a space; a blank line ends a sentence.

    >>> step = SplitSentences(input_col="text", output_col="sentence")
    >>> batch = Batch({"text": pa.array(["Mr. Dick flew\\na kite. It fell."])}, 1)
    >>> step.run(batch).columns["sentence"].to_pylist()
    ['Mr. Dick flew a kite.', 'It fell.']
    """

    name = "SentenceSplitter"
    in_place = True
    changes_rows = True

    input_col: str = setting("Column of text.")
    output_col: str = setting("Output column, with one sentence in each row.")
    abbreviations: Sequence[str] = setting(
        "Abbreviations, such as 'mr', whose full stop does not end a sentence.", ABBREVIATIONS
    )

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, TEXT)
        return {self.output_col: Column(pa.string())}

    def row_bytes(self, batch: Batch) -> Ints:
        return np.diff(string_bytes(batch[self.input_col])[1]) * 16

    def run(self, batch: Batch) -> Result:
        text = batch[self.input_col]
        if (string_bytes(text)[0] >= 0xE3).any():
            check_utf8(text)
            # No space follows these marks.
            text = pc.replace_substring_regex(text, f"[。！？]+[{_CLOSERS}]*", "\\0\n\n")
        rows = split(text)
        words: Words = rows.values
        opens = np.zeros(len(words) + 1, bool)
        opens[rows.offsets] = True
        opens[self._after_stops(words)] = True
        gaps = np.searchsorted(words.starts, np.flatnonzero(words.data == ord("\n")))
        opens[gaps[1:][gaps[1:] == gaps[:-1]]] = True
        bounds = np.flatnonzero(opens)
        sentences = pc.binary_join(Ragged(words, bounds).to_arrow(), " ")
        repeats = np.diff(np.searchsorted(bounds, rows.offsets))
        return Result({self.output_col: sentences}, [], repeats, {"empty_text": repeats == 0})

    def _after_stops(self, words: Words) -> Ints:
        """The words that follow the end of a sentence."""
        last = words.data[(words.starts + words.lengths - 1)[:-1]]
        places = np.flatnonzero(((last | 32) - 97 >= 26) & (last != ord(",")))
        word, following = words.take(places).to_arrow(), words.take(places + 1).to_arrow()
        bare = pc.utf8_ltrim(word, _OPENERS)

        def matches(strings: pa.Array, pattern: str) -> Ints:
            return to_numpy(pc.match_substring_regex(strings, pattern))

        def among(stems: Sequence[str]) -> Ints:
            dotted = pa.array([f"{stem.lower().rstrip('.')}." for stem in stems], pa.string())
            return to_numpy(pc.is_in(pc.utf8_lower(bare), dotted))

        ends = matches(word, f"[.!?…।؟][{_CLOSERS}]*$") & ~matches(following, r"^\pP*\p{Ll}")
        ends &= ~among(self.abbreviations) & ~(among(_BEFORE_NUMBERS + _MONTHS) & matches(following, r"^\d"))
        initials = matches(bare, r"^(\p{Lu}\.|(\pL\.){2,})$") & ~matches(bare, r"^I\.$")
        return places[ends & ~initials] + 1


def _is_passage(type_: pa.DataType) -> bool:
    return is_string(type_) or (pa.types.is_struct(type_) and type_.get_field_index("text") >= 0)


_PASSAGES = Kind(
    "texts, objects with a text, or lists of either", lambda t: _is_passage(t) or list_of(_is_passage)(t)
)


@dataclass(frozen=True, kw_only=True)
class ReadPassages(Kernel):
    name = "PassageReader"
    changes_rows = True
    takes_nulls = True

    input_col: str = setting("Column of passages, one or a list in each row: texts, or objects with a text.")
    output_col: str = setting("Output column of their texts.")
    explode: bool = setting("Whether each passage of a list gets a row of its own.", False)

    def describe(self, columns: Schema) -> dict[str, Column]:
        listed = is_list(self.expect(columns, self.input_col, _PASSAGES).type) and not self.explode
        return {self.output_col: Column(pa.list_(pa.string()) if listed else pa.string())}

    def run(self, batch: Batch) -> Result:
        column = batch[self.input_col]
        if not is_list(column.type):
            return Result({self.output_col: _texts(column)}, [])
        rows = Ragged.of(column)
        texts = _texts(rows.values)
        if not self.explode:
            return Result({self.output_col: rows.with_values(texts).to_arrow()}, [])
        repeats = rows.lengths.astype(np.int64)
        return Result({self.output_col: texts}, [], repeats, {"empty_text": repeats == 0})


def _texts(passages: pa.Array) -> pa.Array:
    """A title goes before its text, as in Tevatron and BEIR."""
    if is_string(passages.type):
        return passages.cast(pa.string())
    names = [name for name in ("title", "text") if passages.type.get_field_index(name) >= 0]
    parts = [pc.struct_field(passages, name).cast(pa.string()).fill_null("") for name in names]
    return pc.utf8_trim_whitespace(pc.binary_join_element_wise(*parts, " "))
