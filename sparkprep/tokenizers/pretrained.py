"""A pretrained subword tokenizer as data, and how it encodes texts, lists of words and pairs of texts."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.assets.vocabulary import Vocabulary, whole_ids
from sparkprep.columnar.characters import check_utf8
from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    Ragged,
    from_numpy,
    offsets_of,
    ranges,
    string_bytes,
    to_numpy,
    validity,
)
from sparkprep.errors import ParameterError, RowError, RowTooLarge
from sparkprep.tokenizers.chat_template import ChatTemplate
from sparkprep.tokenizers.encoder import Encoder, replaced


class PretrainedTokenizer(Vocabulary):
    """A pretrained model's tokenizer and vocabulary, as `read_tokenizer` returns it.

    `encode` and `text` need the `tokenizers` package. Looking up tokens and special ids does not.
    """

    # The table's `definition` column holds the JSON in its first row. The facts are:
    #   specials       the id of each special token
    #   added          the flags of each token that is matched before the model runs
    #   roles          the token that is `pad`, `bos`, `eos`, `unk` and so on, as chat templates name them
    #   unknown_id, start_id
    #   single, pair   the `Frame` of special tokens around one text, and around two
    #   word_prefix    what a word needs before it to be encoded as in a sentence
    #   settings       what an export passes on to transformers, such as `model_max_length`
    #   chat_template, date
    #   tool_template  for conversations with tools; only where the model has one
    kind = "tokenizer"

    @property
    def definition(self) -> str:
        """The `tokenizer.json`, with its own truncation and padding switched off."""
        return str(self.table["definition"][0].as_py())

    @cached_property
    def pad_id(self) -> int:
        """The id of the padding token. A model that has none, such as GPT-2, pads with its EOS token.

        That is safe, because attention masks are made from the rows' lengths and not from their ids.
        """
        return next(id_ for id_ in (self._role("pad"), self.eos_id, 0) if id_ is not None)

    @cached_property
    def unknown_id(self) -> int | None:
        """The id of the unknown token, or None if the model has none."""
        return self.facts["unknown_id"]

    @cached_property
    def bos_id(self) -> int | None:
        """The id of the token that begins a text, or None if the model has none."""
        return self._role("bos")

    @cached_property
    def eos_id(self) -> int | None:
        """The id of the token that ends a text, or None if the model has none."""
        return self._role("eos")

    @cached_property
    def mask_id(self) -> int | None:
        """The id of the mask token, or None if the model has none."""
        return self._role("mask")

    @cached_property
    def opens_word(self) -> Bools:
        """For each id, whether its token starts a word.

        In WordPiece, those are the tokens without `##`. In other tokenizers, they begin with a space marker.
        """
        if prefix := json.loads(self.definition)["model"].get("continuing_subword_prefix"):
            opens = pc.invert(pc.starts_with(self.words, prefix))
        else:
            opens = pc.match_substring_regex(self.words, r"^[ĠĊĉ▁\s]")
        table = np.ones(len(self), bool)
        table[self.word_ids] = to_numpy(opens)
        return table

    @property
    def start_id(self) -> int:
        """The id that the decoder of an encoder-decoder model starts with."""
        return next(id_ for id_ in (self.facts["start_id"], self.bos_id, self.pad_id) if id_ is not None)

    @property
    def word_prefix(self) -> str:
        return str(self.facts["word_prefix"])

    @property
    def takes_type_ids(self) -> bool:
        """Whether the model wants `token_type_ids`. GPT-2's tokenizer numbers a pair's texts, but it does not."""
        if names := self.facts.get("settings", {}).get("model_input_names"):
            return "token_type_ids" in names
        pair = self.frame(pair=True)
        return self._role("sep") in pair.ids[1] and any(pair.text_types)

    def frame(self, pair: bool = False) -> Frame:
        return Frame(**self.facts["pair" if pair else "single"])

    def encode(self, texts: pa.Array, literal: bool = False) -> Ragged:
        """Encode an Arrow array of texts, without adding special tokens.

        With `literal`, a special token that appears in a text, such as `[SEP]`, is encoded as ordinary text.
        """
        return (self._literal_encoder if literal else self._encoder)(texts)

    def text(self, ids: Any, separator: str = " ", *, special_tokens: bool = False) -> str:
        """Decode one row of ids to text, skipping negative ids such as -100.

        Special tokens other than the unknown token are left out, unless `special_tokens` is set. `separator`
        is ignored, because the tokenizer decides where spaces go.
        """
        ids = whole_ids(ids)
        hidden = set() if special_tokens else {*self.facts["specials"].values()} - {self.unknown_id}
        ids = ids[(ids >= 0) & ~np.isin(ids, list(hidden))]
        return str(self._encoder.library.tokenizer.decode(ids.tolist(), skip_special_tokens=False))

    @cached_property
    def chat(self) -> ChatTemplate:
        return ChatTemplate(self, self.definition, self.encode)

    @cached_property
    def joined(self) -> ChatTemplate:
        """A chat template for a base model: the prompt, the completion and the EOS token, with no separators."""
        start = self.text(self.frame().ids[0], special_tokens=True)
        body = "{% for m in messages %}{{ m.content }}{{ eos_token if m.role == 'assistant' }}{% endfor %}"
        plain = self.with_chat_template("{{ " + repr(start) + " }}" + body)
        return ChatTemplate(plain, self.definition, self.encode)

    @cached_property
    def with_blanks(self) -> PretrainedTokenizer:
        """A copy that takes the mask token for real even in literal text: a request marks its blanks so."""
        real = [token for token in self.facts["added"] if token == self.facts["roles"]["mask"]]
        return self.from_table(self.table, **self.facts, real=real)

    def with_chat_template(
        self, template: str | None, tool_template: str | None = None
    ) -> PretrainedTokenizer:
        # A template that prints the date gets today's for good, so that all rows and all runs agree.
        today = date.today().isoformat() if "strftime_now" in f"{template}{tool_template}" else None
        facts = {name: fact for name, fact in self.facts.items() if name != "tool_template"}
        facts |= {"tool_template": tool_template} if tool_template else {}
        return self.from_table(self.table, **facts | {"chat_template": template, "date": today})

    def extend(self, words: pa.Array, counts: Ints) -> Vocabulary:
        raise ParameterError("A pretrained tokenizer takes no new words: its model has no vectors for them.")

    def __eq__(self, other: object) -> bool:
        """Equal tokenizers give the same ids. Earlier releases stored no `settings`, and guessed more `roles`."""
        if not isinstance(other, PretrainedTokenizer):
            return False
        ours, theirs = (
            each.facts | {"settings": None, "roles": (each.pad_id, each.eos_id)} for each in (self, other)
        )
        return ours == theirs and self.table.equals(other.table)

    __hash__ = Vocabulary.__hash__

    def __repr__(self) -> str:
        return f"PretrainedTokenizer({len(self):,} ids, pad_id={self.pad_id}, eos_id={self.eos_id})"

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.definition)

    @cached_property
    def _literal_encoder(self) -> Encoder:
        real = {token: self.facts["added"][token] for token in self.facts.get("real", ())}
        return Encoder(self.definition, (), real)

    def _role(self, role: str) -> Any:
        token = self.facts["roles"].get(role)
        return None if token is None else self[token]


@dataclass(frozen=True)
class Frame:
    """The special tokens before, between and after the texts of a sample, and everyone's type ids.

    BERT's pair is `Frame(ids=[[101], [102], [102]], types=[[0], [0], [1]], text_types=[0, 1])`.
    """

    ids: Sequence[Sequence[int]]
    types: Sequence[Sequence[int]]
    text_types: Sequence[int]

    @property
    def size(self) -> int:
        return sum(map(len, self.ids))

    def type_ids(self, sizes: Sequence[Ints]) -> Ragged:
        """
        >>> Frame([[101], [102]], [[0], [1]], [0]).type_ids([np.array([2])]).to_arrow().to_pylist()
        [[0, 0, 0, 1]]
        """
        ones = np.ones_like(sizes[0])
        runs = [(type_, ones) for type_ in self.types[0]]
        for text_type, size, after in zip(self.text_types, sizes, self.types[1:], strict=True):
            runs += [(text_type, size), *((type_, ones) for type_ in after)]
        counts = np.stack([count for _, count in runs], axis=1)
        values = np.tile(np.array([type_ for type_, _ in runs], np.int32), len(ones))
        return Ragged(from_numpy(np.repeat(values, counts.reshape(-1))), offsets_of(counts.sum(axis=1)))


MAX_TEXT_BYTES = 16 << 20
TOO_BIG = "the text is over 16 MiB, too much to tokenize at once. Split it into shorter rows."
BYTES_PER_BYTE = 16  # For `row_bytes`: about a megabyte of text at a time.


def check_text(texts: pa.Array) -> None:
    data, offsets = string_bytes(texts)
    if len(data) > MAX_TEXT_BYTES and (long := np.diff(offsets) > MAX_TEXT_BYTES).any():
        raise RowTooLarge(TOO_BIG, int(long.argmax()))
    check_utf8(texts)


def encode_texts(tokenizer: PretrainedTokenizer, texts: pa.Array, literal: bool, prefix: str = "") -> Ragged:
    """`prefix` is put before each text. Its special tokens are real, even if the text's are `literal`."""
    if prefix:
        texts = pc.binary_join_element_wise(prefix, texts.cast(pa.string()), "")
    check_text(texts)
    marks = [token for token in tokenizer.facts["specials"] if token in prefix] if literal and prefix else []
    rows = tokenizer.encode(texts, literal and not marks)
    if marks:
        head = prefix[: max(prefix.rindex(token) + len(token) for token in marks)]
        rows = _literal_after(tokenizer, head, texts, rows)
    return Ragged(rows.values, rows.offsets, validity(texts))


def _literal_after(tokenizer: PretrainedTokenizer, head: str, texts: pa.Array, rows: Ragged) -> Ragged:
    """Encode those texts again that gave more special tokens than their `head` has."""
    specials, opening = list(tokenizer.facts["specials"].values()), tokenizer.encode(pa.array([head])).values
    counts = np.diff(offsets_of(np.isin(to_numpy(rows.values), specials))[rows.offsets])
    spells = counts > np.isin(to_numpy(opening), specials).sum()
    rest = tokenizer.encode(pc.utf8_slice_codeunits(texts.filter(pa.array(spells)), len(head)), literal=True)
    ids = np.insert(
        to_numpy(rest.values), rest.offsets[:-1].repeat(len(opening)), np.tile(opening, len(rest))
    )
    return replaced(rows, spells, Ragged(from_numpy(ids), offsets_of(rest.lengths + len(opening))))


def encode_words(tokenizer: PretrainedTokenizer, words: Ragged, literal: bool) -> tuple[Ragged, Ints]:
    """Each row's pieces, and how many each word gave. A word that comes again is encoded once."""
    try:
        check_text(words.values)
    except RowError as error:
        raise type(error)(str(error), words.row_of(error.row)) from None
    seen = words.values.cast(pa.string()).dictionary_encode()
    distinct, which = seen.dictionary, to_numpy(seen.indices)
    if prefix := tokenizer.word_prefix:
        whole = pa.array(["", *(() if literal else tokenizer.special_tokens)])
        ready = pc.or_(pc.starts_with(distinct, prefix), pc.is_in(distinct, whole))
        distinct = pc.if_else(ready, distinct, pc.binary_join_element_wise(prefix, distinct, ""))
    pieces = tokenizer.encode(distinct, literal)
    counts = pieces.lengths[which]
    ids = to_numpy(pieces.values)[ranges(pieces.offsets[which], counts)]
    return Ragged(from_numpy(ids), offsets_of(counts)[words.offsets], words.valid), counts


def longest_first(first: Ints, second: Ints, room: int) -> tuple[Ints, Ints]:
    """How much of each side of a pair to keep. The longer side is cut first, and keeps the odd place.

    >>> longest_first(np.array([2, 9, 9]), np.array([9, 9, 8]), 5)
    (array([2, 2, 3]), array([3, 3, 2]))
    """
    shorter = np.minimum(np.minimum(first, second), room // 2)
    longer = np.minimum(np.maximum(first, second), room - shorter)
    return np.where(first > second, longer, shorter), np.where(first > second, shorter, longer)


def join_pair(sides: Sequence[Ragged], sizes: Sequence[Ints], between: Sequence[int], tail: bool) -> Ragged:
    """The first or, with `tail`, the last `sizes` ids of both sides, with `between` between them."""
    valid = sides[0].valid
    present = np.ones(len(sides[0]), bool) if valid is None else valid
    source = np.concatenate([*(to_numpy(side.values) for side in sides), np.array(between, np.int32)])
    first, second = (
        side.offsets[:-1] + (side.lengths - size) * tail for side, size in zip(sides, sizes, strict=True)
    )
    starts = np.stack(
        [first, np.full_like(first, len(source) - len(between)), second + len(sides[0].values)], 1
    )
    counts = np.stack([sizes[0], np.full_like(first, len(between)), sizes[1]], 1) * present[:, None]
    ids = source[ranges(starts.reshape(-1), counts.reshape(-1))]
    return Ragged(from_numpy(ids), offsets_of(counts.sum(axis=1)), valid)
