"""The stages that encode with a pretrained tokenizer."""

import os
from typing import Any, TypeVar

from sparkprep.formats.tokenizer import read_tokenizer
from sparkprep.kernels.text.chat import Chat
from sparkprep.kernels.text.preference import Preference
from sparkprep.kernels.text.subword import AS_TEXT, Subword, SubwordLists
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

P = TypeVar("P", bound="Pretrained")


class Pretrained(Stage):
    """`tokenizer` is a hub name, a folder, a `tokenizer.json` or what `read_tokenizer` gave.

    It is fetched when it is set, on the driver, and from then on travels and is saved with the stage.
    """

    tokenizer: PretrainedTokenizer

    def setParams(self: P, **values: Any) -> P:
        if isinstance(values.get("tokenizer"), str | os.PathLike):
            values["tokenizer"] = read_tokenizer(values["tokenizer"])
        return super().setParams(**values)

    def getTokenizer(self) -> PretrainedTokenizer:
        return self.tokenizer

    def setTokenizer(self: P, value: PretrainedTokenizer | str | os.PathLike[str]) -> P:
        return self.setParams(tokenizer=value)


class SubwordTokenizer(Pretrained):
    """Encode text, a pair of texts or a list of words with a pretrained model's tokenizer.

    With tokenizer="google-bert/bert-base-cased" and length=5, "Hello" becomes [101, 8667, 102, 0, 0].
    """

    kernel = Subword


class SubwordListTokenizer(Pretrained):
    """Encode any number of texts in a row, each with its own special tokens.

    ["a cat", "dogs"] becomes the ids of `[CLS] a cat [SEP] [CLS] dogs [SEP]`, and the lengths [4, 3]. The
    loader gives them as an array of [rows, texts, positions].
    """

    kernel = SubwordLists

    splitSpecialTokens: Option[bool] = option(AS_TEXT, default=True)


class ChatFormatter(Pretrained):
    """Render conversations with the tokenizer's chat template, and label only what the assistant says.

    A user's "Hi" and the reply "Hello" become the ids of
    `…user\\nHi<|im_end|>…assistant\\nHello<|im_end|>\\n`. The labels are -100, except for `Hello<|im_end|>`.
    A malformed conversation is dropped.
    """

    kernel = Chat


class PreferenceFormatter(Pretrained):
    """Encode a prompt with its chosen reply and with its rejected one. A pair is kept or dropped as one.

    "Sky:", " blue" and " green" become `chosen_ids` for `Sky: blue<eos>` and `rejected_ids` for
    `Sky: green<eos>`, with `chosen_length`, `rejected_length`, and a `prompt_length` of 2.
    """

    kernel = Preference

    splitSpecialTokens: Option[bool] = option(AS_TEXT, default=True)
