"""Encode texts with a pretrained tokenizer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sparkprep.choices import INT32
from sparkprep.columnar.ragged import (
    Ints,
    Ragged,
    from_numpy,
    is_list,
    offsets_of,
    ranges,
    string_bytes,
    sums,
    to_numpy,
    with_nulls,
)
from sparkprep.errors import RowError
from sparkprep.kernels.base import IDS, TEXT, WORDS, Kernel, Kind, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.kernels.curation.filters import is_blank
from sparkprep.kernels.shaping import Cutting, checked_labels
from sparkprep.kernels.windows import MAX_LENGTH, Windows
from sparkprep.options import setting
from sparkprep.tokenizers.pretrained import (
    BYTES_PER_BYTE,
    Frame,
    PretrainedTokenizer,
    encode_texts,
    encode_words,
    join_pair,
    longest_first,
)

NO_WORD = -1
_INPUT = Kind("text or words", lambda type_: TEXT.accepts(type_) or WORDS.accepts(type_))
_TEXTS = Kind("text or lists of texts", _INPUT.accepts)
AS_TEXT = "Whether a special token that appears in the text, such as '[SEP]', is encoded as ordinary text."
_INTS = pa.list_(pa.int32())


@dataclass(frozen=True, kw_only=True)
class Subword(Cutting):
    """Encode texts, pairs of texts or lists of words with a pretrained tokenizer; cut, frame and pad them.

    With BERT's tokenizer and length=6, the words ["Tokenize", "it"] tagged [3, 0] become

        input_ids  [CLS]  To   ##ken  ##ize  it  [SEP]
        labels     -100   3    -100   -100   0   -100
        word_ids   -1     0    0      0      1   -1
    """

    name = "SubwordTokenizer"
    reads = ("input_col", "pair_col", "label_col")

    input_col: str = setting("Column of text, or of lists of words.")
    output_col: str = setting("Output column of token ids.")
    tokenizer: PretrainedTokenizer
    add_special_tokens: bool = setting(
        "Whether to add the model's special tokens, such as [CLS] and [SEP].", True
    )
    split_special_tokens: bool = setting(AS_TEXT, True)
    prefix: str = setting("Text to put before each text of inputCol. Special tokens in it are real.", "")
    length: int | None = setting(
        "Length of every output row, including special tokens. With None, rows are not truncated or padded.",
        None,
        at_least=1,
        at_most=MAX_LENGTH,
    )
    pair_col: str | None = setting("Column of each row's second text, for sentence pairs.", None)
    type_ids_col: str | None = setting("Output column of token type ids.", None)
    label_col: str | None = setting(
        "Column with a tag id for each word. The tag goes on the word's first subword token.", None
    )
    label_output_col: str = setting("Output column with a label for each token.", "labels")
    label_pad_id: int = setting(
        "Label for every position that is not the first token of a word.", IGNORE, **INT32
    )
    word_ids_col: str | None = setting(
        "Output column with the index of each token's word, or -1 if it belongs to none.", None
    )
    word_starts_col: str | None = setting(
        "Output column that is 1 at each token that carries a word's tag, and 0 elsewhere.", None
    )
    word_count_col: str | None = setting("Output column of the number of words in the input row.", None)
    masked: bool = setting(
        "Whether the loader should mask tokens at random and add labels, for a masked language model.", False
    )

    @property
    def _frame(self) -> Frame:
        frame = self.tokenizer.frame(bool(self.pair_col))
        if not self.add_special_tokens:
            return replace(frame, ids=[[]] * len(frame.ids), types=[[]] * len(frame.ids))
        return frame

    @property
    def texts(self) -> list[str]:
        return [name for name in (self.input_col, self.pair_col) if name]

    def describe(self, columns: Schema) -> dict[str, Column]:
        self._check(columns)
        beside = Column(
            _INTS,
            width=self._width,
            length_column=self.length_col,
            pad_side="left" if self.pad_side == "left" else "right",
        )
        ids = replace(beside, role="ids", vocabulary=self.tokenizer, pad_id=self.tokenizer.pad_id)
        ids = replace(ids, mask_id=self.tokenizer.mask_id) if self.masked else ids
        tags = self.expect(columns, self.label_col, IDS).vocabulary if self.label_col else None
        made = [
            (self.output_col, ids),
            (self.type_ids_col, replace(beside, pad_id=0)),
            (
                self.label_col and self.label_output_col,
                replace(beside, role="targets", vocabulary=tags, pad_id=self.label_pad_id),
            ),
            (self.length_col, Column(pa.int32(), "length")),
            (self.word_ids_col, replace(beside, pad_id=NO_WORD)),
            (self.word_starts_col, replace(beside, pad_id=0)),
            (self.word_count_col, Column(pa.int32())),
        ]
        self.check_distinct(*(name for name, _ in made))
        return {name: column for name, column in made if name}

    def _check(self, columns: Schema) -> None:
        kind = TEXT if self.pair_col or self.prefix else _INPUT
        words = is_list(self.expect(columns, self.input_col, kind).type)
        if not words and (self.label_col or self.word_ids_col or self.word_starts_col or self.word_count_col):
            self.refuse(
                f"labels and word ids need a list of words, but column {self.input_col!r} holds text. Put a "
                "WordTokenizer before this stage."
            )
        if self.pair_col:
            self.expect(columns, self.pair_col, TEXT)
            if self.too_long == "window":
                self.refuse("a pair cannot be split into windows. Choose another tooLong (--too-long).")
        if self.masked and (
            self.tokenizer.mask_id is None or not (self._width and self.length_col) or self.label_col
        ):
            self.refuse(
                "masked needs a tokenizer with a mask token, padded rows with a lengthCol, and no labelCol."
            )
        room = (self.length or 0) - self._frame.size
        if self.length is None and (self.too_long != "keep-head" or self.stride):
            self.refuse("tooLong and stride need a length. Set one.")
        if self.length is not None and room < 1:
            self.refuse(f"length={self.length} leaves no room beside the special tokens. Raise it.")
        self._check_stride(room)

    def row_bytes(self, batch: Batch) -> Ints:
        size = sum(np.diff(_text_offsets(batch, name)) for name in self.texts)
        # A long stride copies each token into many windows.
        copies = self.length // max(1, self.length - self._frame.size - self.stride) if self.length else 1
        return np.asarray(size) * (BYTES_PER_BYTE * copies) + 16 * (self._width or 0)

    def run(self, batch: Batch) -> Result:
        frame, words, counts = self._frame, None, None
        tokenizer = self.tokenizer.with_blanks if self.masked else self.tokenizer
        if is_list(batch[self.input_col].type):
            words = batch.ragged(self.input_col)
            rows, counts = encode_words(tokenizer, words, self.split_special_tokens)
        else:
            rows = encode_texts(tokenizer, batch[self.input_col], self.split_special_tokens, self.prefix)
        lengths, sides = rows.lengths, [rows]
        if self.pair_col:
            sides.append(encode_texts(tokenizer, batch[self.pair_col], self.split_special_tokens))
            lengths = (lengths + sides[1].lengths) * (True if rows.valid is None else rows.valid)
        room = int(lengths.max(initial=0)) if self.length is None else self.length - frame.size
        windows = placed = Windows.of(lengths, room, self.too_long, self.stride)
        sizes = [windows.size]
        if self.pair_col:
            kept = longest_first(sides[0].lengths, sides[1].lengths, room)
            rows = join_pair(sides, kept, frame.ids[1], self.too_long == "keep-tail")
            placed = replace(windows, start=0 * windows.start, size=rows.lengths[windows.parent])
            sizes = [size[windows.parent] for size in kept]

        left, filled, valid = self.pad_side == "left", windows.size + frame.size, windows.valid(rows)
        prefix, suffix, width = frame.ids[0], frame.ids[-1], self._width
        untouched = self.length is None and not prefix and not suffix
        ids = rows if untouched else placed.lay(rows, prefix, suffix, width, self.tokenizer.pad_id, left)
        begin = len(prefix) + (width - filled if left and width else 0)
        lost = int(lengths.sum() - (windows.size - windows.overlap).sum())
        flow = Flow(None, self.output_col, start=begin + windows.overlap, stop=begin + windows.size)
        flow.lost["too_long" if self.too_long == "drop" else "truncated"] = lost
        if valid is not None:
            flow.start, flow.stop = flow.start * valid, (begin + windows.size) * valid
        if self.pair_col and self.tokenizer.unknown_id is not None:  # Its tokens are not in one run.
            unknown = np.flatnonzero(to_numpy(rows.values) == self.tokenizer.unknown_id)
            flow.unknown = np.diff(np.searchsorted(unknown, rows.offsets))[windows.parent]
        result = Result({self.output_col: ids}, [flow])
        if self.type_ids_col:
            types = frame.type_ids(sizes)
            every = Windows.of(filled, int(filled.max(initial=0)), "keep-head")
            result.columns[self.type_ids_col] = every.lay(replace(types, valid=valid), (), (), width, 0, left)
        if self.length_col:
            result.columns[self.length_col] = with_nulls(filled.astype(np.int32), valid)
        if words is not None and counts is not None:
            self._align(batch, words, counts, rows, windows, result)
        if self.length is not None:
            self._account(windows, lengths + frame.size, result)
        return result

    def _align(
        self, batch: Batch, words: Ragged, counts: Ints, rows: Ragged, windows: Windows, result: Result
    ) -> None:
        """Add the columns that tie pieces to words. A word's label is in the first window that has it."""
        before, after = (len(ids) for ids in self._frame.ids)
        spelled = counts > 0
        firsts = offsets_of(counts)[:-1][spelled]

        def lay(values: Ints, pad: int, once: bool) -> Ragged:
            pieces, left = rows.with_values(values.astype(np.int32, copy=False)), self.pad_side == "left"
            return windows.lay(pieces, [pad] * before, [pad] * after, self._width, pad, left, once)

        def on_first_pieces(values: Ints | int, pad: int) -> Ragged:
            pieces = np.full(len(rows.values), pad, np.int32)
            pieces[firsts] = values
            return lay(pieces, pad, once=True)

        if self.label_col:
            given = batch.ragged(self.label_col)
            labels = checked_labels(given, words, self.label_col, self.input_col, self.label_pad_id)
            tags = to_numpy(labels.values)[spelled]
            result.columns[self.label_output_col] = on_first_pieces(tags, self.label_pad_id)
        if self.word_ids_col:
            result.columns[self.word_ids_col] = lay(
                np.repeat(ranges(0, words.lengths), counts), NO_WORD, False
            )
        if self.word_starts_col:
            result.columns[self.word_starts_col] = on_first_pieces(1, 0)
        if self.word_count_col:
            number = words.lengths.astype(np.int32)[windows.parent]
            result.columns[self.word_count_col] = with_nulls(number, windows.valid(rows))
        result.notes["words_without_pieces"] = int((~spelled).sum())


def _text_offsets(batch: Batch, name: str) -> Ints:
    """Where each row starts among the bytes of a column of text or of words."""
    if not is_list(batch[name].type):
        return string_bytes(batch[name])[1]
    words = Ragged.of(batch[name])
    return string_bytes(words.values)[1][words.offsets]


@dataclass(frozen=True, kw_only=True)
class SubwordLists(Kernel):
    """Encode any number of texts in a row, each apart from the others, and store them end to end.

    With BERT's tokenizer, ["a cat", "dogs"] becomes

        ids      [CLS] a cat [SEP] [CLS] dogs [SEP]
        lengths  4, 3
    """

    name = "SubwordListTokenizer"
    reads = ("input_cols",)
    takes_nulls = True

    input_cols: Sequence[str] = setting("Columns of text or of lists of texts. Blank texts are skipped.")
    output_col: str = setting("Output column of the ids of all the row's texts, concatenated.")
    lengths_col: str = setting("Output column that lists the number of ids in each text.")
    tokenizer: PretrainedTokenizer
    prefix: str = setting(
        "Text to put before each text that is not blank. Special tokens in it are real.", ""
    )
    split_special_tokens: bool = False  # For plans from before this field. The stage's default is True.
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
            pieces = encode_texts(self.tokenizer, texts.values, self.split_special_tokens, self.prefix)
            long = Windows.of(pieces.lengths * wanted, room, self.too_long).long
        except RowError as error:
            raise type(error)(str(error), texts.row_of(error.row)) from None
        lengths, long = pieces.lengths, sums(long, texts.offsets) > 0
        keep = ~long if self.too_long == "drop" else np.ones(batch.size, bool)
        kept = np.flatnonzero(wanted & keep[row])
        size = np.minimum(lengths[kept], room)
        ids = Windows(kept, 0 * kept, size, 0 * kept, None, size < lengths[kept]).lay(
            pieces, frame.ids[0], frame.ids[1]
        )
        offsets = offsets_of(np.bincount(row[kept], minlength=batch.size)[keep])

        # The special tokens lie among the texts' own, so the ledger is told only how many of those there are.
        flow = Flow(None, self.output_col, stop=sums(size, offsets))
        flow.unknown = sums(to_numpy(ids.values) == self.tokenizer.unknown_id, ids.offsets[offsets])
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
