"""A pretrained subword tokenizer, as data."""

from __future__ import annotations

import json
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.assets.vocabulary import Vocabulary, whole_ids
from sparkprep.columnar.ragged import Bools, Ints, Ragged, to_numpy
from sparkprep.errors import ParameterError
from sparkprep.tokenizers.chat_template import ChatTemplate
from sparkprep.tokenizers.encoder import Encoder
from sparkprep.tokenizers.special_tokens import Frame


class PretrainedTokenizer(Vocabulary):
    """A model's vocabulary, with the `tokenizer.json` that makes its ids. `read_tokenizer` gives one.

    Its tokens and special ids need no library; `encode` and `text` need `tokenizers`.

    The table's `definition` column holds the JSON in its first row. The facts are:
        specials       the id of each special token
        added          the flags of each token that is matched before the model runs
        roles          the token that is `pad`, `bos`, `eos`, `unk` and so on, as chat templates name them
        unknown_id, start_id
        single, pair   the `Frame` of special tokens around one text, and around two
        word_prefix    what a word needs before it to be encoded as in a sentence
        chat_template, date
        tool_template  for conversations with tools; only where the model has one
    """

    kind = "tokenizer"

    @property
    def definition(self) -> str:
        """The `tokenizer.json`, with its own truncation and padding switched off."""
        return str(self.table["definition"][0].as_py())

    @cached_property
    def pad_id(self) -> int:
        """The model's pad id, or else its EOS, as for GPT-2. Masks come from lengths, so either is safe."""
        return next(id_ for id_ in (self._role("pad"), self.eos_id, 0) if id_ is not None)

    @cached_property
    def unknown_id(self) -> int | None:
        return self.facts["unknown_id"]

    @cached_property
    def bos_id(self) -> int | None:
        return self._role("bos")

    @cached_property
    def eos_id(self) -> int | None:
        return self._role("eos")

    @cached_property
    def mask_id(self) -> int | None:
        return self._role("mask")

    @cached_property
    def opens_word(self) -> Bools:
        """For each id, whether its piece starts a word, by WordPiece's ## or else by a mark for a space."""
        if prefix := json.loads(self.definition)["model"].get("continuing_subword_prefix"):
            opens = pc.invert(pc.starts_with(self.words, prefix))
        else:
            opens = pc.match_substring_regex(self.words, r"^[ĠĊĉ▁\s]")
        table = np.ones(len(self), bool)
        table[self.word_ids] = to_numpy(opens)
        return table

    @property
    def start_id(self) -> int:
        """The first input of an encoder-decoder model's decoder."""
        return next(id_ for id_ in (self.facts["start_id"], self.bos_id, self.pad_id) if id_ is not None)

    @property
    def word_prefix(self) -> str:
        return str(self.facts["word_prefix"])

    def frame(self, pair: bool = False) -> Frame:
        return Frame(**self.facts["pair" if pair else "single"])

    def encode(self, texts: pa.Array, literal: bool = False) -> Ragged:
        """Each text's ids, with no special tokens added. With `literal`, one that is spelled stays text."""
        return (self._literal_encoder if literal else self._encoder)(texts)

    def text(self, ids: Any, separator: str = " ", *, special_tokens: bool = False) -> str:
        """The text that one row of ids spells, without -100s. The pieces say where spaces go.

        Special tokens but for the unknown one are left out, unless `special_tokens` is set.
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
        """For a base model: a prompt, its completion and the end token, with nothing between them."""
        start = self.text(self.frame().ids[0], special_tokens=True)
        body = "{% for m in messages %}{{ m.content }}{{ eos_token if m.role == 'assistant' }}{% endfor %}"
        plain = self.with_chat_template("{{ " + repr(start) + " }}" + body)
        return ChatTemplate(plain, self.definition, self.encode)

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

    def __repr__(self) -> str:
        return f"PretrainedTokenizer({len(self):,} ids, pad_id={self.pad_id}, eos_id={self.eos_id})"

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.definition)

    @cached_property
    def _literal_encoder(self) -> Encoder:
        return Encoder(self.definition, literal=())

    def _role(self, role: str) -> Any:
        token = self.facts["roles"].get(role)
        return None if token is None else self[token]
