"""Options and stages that several tasks share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Literal

import sparkprep
from sparkprep.errors import ParameterError, shorten
from sparkprep.options import flag
from sparkprep.tasks.column_inference import Inputs
from sparkprep.tasks.options import PIPELINE, repeated, setting
from sparkprep.tasks.recipe import MARKERS, MODES, Recipe, Shaped, Text, WordTask

WORD_MARKERS = {"<PAD>", "<BOS>", "<STR>", "<EOS>"}
_FOR_WORDS = (
    *("lowercase", "min_count", "max_words", "unknown"),
    *("token_pattern", "whole_token", "whole_kind", "stop_words", "ngrams"),
    *("vectors", "pad_vector", "source_vocab", "target_vocab", "shared_vocab"),
)


@dataclass(frozen=True, kw_only=True)
class WithModel(Recipe):
    """A task that takes a model's tokenizer. Only a task that can number words itself does without one."""

    tokenizer: str | None = setting(
        PIPELINE, "Hugging Face model whose tokenizer to use, by name or folder. Required.", None, "MODEL"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.tokenizer and not isinstance(self, WordTask):
            raise ParameterError(f"{self.name} needs --tokenizer MODEL, as in: {self.example}")

    @property
    def has_model(self) -> bool:
        return self.tokenizer not in (None, *MODES)

    @cached_property
    def model(self) -> Any:
        return sparkprep.read_tokenizer(str(self.tokenizer))


@dataclass(frozen=True, kw_only=True)
class EncodesTexts(WithModel):
    """A task that gives its texts to the model's tokenizer as they are."""

    markers: Literal["special", "text"] | None = setting(PIPELINE, MARKERS)

    @property
    def special_tokens(self) -> set[str]:
        """Those that a text should not spell by accident."""
        return set(self.model.special_tokens) if self.has_model else WORD_MARKERS

    @property
    def encoding_options(self) -> dict[str, Any]:
        return {"tokenizer": self.model, "splitSpecialTokens": self.markers != "special"}

    def encoder(self, text: str, ids: str, **options: Any) -> Any:
        return sparkprep.SubwordTokenizer(inputCol=text, outputCol=ids, **self.encoding_options, **options)


@dataclass(frozen=True, kw_only=True)
class Subwords(EncodesTexts, Shaped, WordTask):
    """A task that numbers words, unless it is given a model's tokenizer."""

    tokenizer: str = setting(
        PIPELINE,
        "How to split text, or a Hugging Face model whose tokenizer to use. Split at whitespace and punctuation, "
        "at whitespace only, or into characters. A model is given by its name, folder or tokenizer.json.",
        "punctuation",
        "|".join([*MODES, "MODEL"]),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.has_model:
            return
        if close := get_close_matches(self.tokenizer, MODES, 1, 0.85):
            raise ParameterError(
                f"--tokenizer {shorten(self.tokenizer)} is unknown. Did you mean {close[0]}?"
            )
        if name := next(filter(self.has, _FOR_WORDS), None):
            raise ParameterError(
                f"{flag(name)} has no use with --tokenizer {shorten(self.tokenizer)}, whose ids are the "
                "model's. Leave it out."
            )

    def fetch(self) -> None:
        super().fetch()
        if self.has_model:
            _ = self.model

    def pieces(self, text: str, ids: str, prefix: str | None = None) -> Any:
        """The stage that gives bare pieces, for later stages to frame."""
        return self.encoder(text, ids, addSpecialTokens=False, prefix=prefix or "")

    def marks(self, ended: bool) -> tuple[int | None, int | None]:
        """The ids that the model puts before and after a text. One that a decoder learns is always `ended`."""
        before, after = self.model.frame().ids
        if len(before) > 1 or len(after) > 1:
            raise ParameterError(
                f"{self.name} puts one special token on each side of a text, but {shorten(self.tokenizer)} wants "
                f"{self.model.decode([*before, *after])}. Use SubwordTokenizer in a Pipeline."
            )
        end = after[0] if after else self.model.eos_id if ended else None
        if ended and end is None:
            raise ParameterError(
                f"{self.name} ends each text with EOS, but {shorten(self.tokenizer)} has no EOS token. Name "
                "one as eos_token in a tokenizer_config.json beside its tokenizer.json."
            )
        return (before[0] if before else None), end


def tokens_of(recipe: WordTask, text: str, ready: bool) -> list[str]:
    """The tokens that a short text becomes, or with `ready` a token of a list."""
    import pyarrow as pa

    if isinstance(recipe, Subwords) and recipe.has_model:
        return list(recipe.model.decode(recipe.model.encode(pa.array([text])).to_arrow()[0].as_py()))
    splitter = sparkprep.WordTokenizer(inputCol="text", outputCol="words", mode="whitespace")
    if isinstance(recipe, Text) and not ready and not recipe.has("tokens_col"):
        splitter = recipe.splitter("text", "words")
    step: Any = splitter.setLowercase(recipe.lowercase).step()
    step.describe({"text": sparkprep.Column(pa.string())})  # It checks the options.
    return list(step.tokens(pa.array([text])).to_arrow()[0].as_py())


@dataclass(frozen=True, kw_only=True)
class Embedded(WordTask):
    """A task whose vocabulary may come from pretrained vectors."""

    vectors: str | None = setting(
        PIPELINE,
        "File of pretrained word vectors, such as GloVe. Its words become the vocabulary.",
        None,
        "FILE",
    )
    pad_vector: str = setting(
        PIPELINE,
        "With --vectors, the values in the padding token's vector.",
        "zeros",
        one_of=("zeros", "ones"),
    )

    def indexer(self, words: str, ids: str, **options: Any) -> Any:
        if not self.vectors:
            return super().indexer(words, ids, **options)
        if self.min_count > 1:
            raise ParameterError("--min-count has no use with --vectors, whose words are the vocabulary.")
        return super().indexer(words, ids, vocabulary=self._pretrained[0])

    def stored_vectors(self) -> Mapping[str, Any]:
        return {"input_ids": self._pretrained[1]} if self.vectors else {}

    @property
    def pad_token(self) -> str:
        return "<PAD>"

    @cached_property
    def _pretrained(self) -> tuple[Any, Any]:
        assert self.vectors
        specials = (self.pad_token, "<UNK>")
        return sparkprep.read_vectors(
            self.vectors, special_tokens=specials, pad_vector=self.pad_vector, max_words=self.max_words
        )


@dataclass(frozen=True, kw_only=True)
class WholeFiles(Recipe):
    """A task that can take a whole text file as one row."""

    unit: str | None = setting(
        PIPELINE,
        "For plain text files, whether each line or each whole file is one row. By default it is a line, "
        "or a document between end-of-text markers.",
        one_of=("line", "document"),
    )

    def reading(self) -> dict[str, Any]:
        return super().reading() | {"unit": "file" if self.unit in ("document", "sentence") else self.unit}


@dataclass(frozen=True, kw_only=True)
class StopWords(Text):
    stop_words: Sequence[str] = repeated(
        PIPELINE,
        "LANGUAGE|FILE|WORD,WORD",
        "Remove these words, in any case. Give a language of MLlib's such as english, a file with one word a "
        "line, or the words themselves.",
    )

    def fetch(self) -> None:
        super().fetch()
        if self.stop_words and self._stop_words == [self.stop_words[0]] == list(self.stop_words):
            from sparkprep.formats.stop_words import languages

            known = ", ".join(sorted(languages())) or "none, since Spark's jars were not found"
            raise ParameterError(
                f"--stop-words {shorten(self.stop_words[0])} is not a file or a language. To remove only that "
                f"word, put a comma after it. The languages are: {known}."
            )

    def word_stages(self, inputs: Inputs, column: str, words: str) -> tuple[list[Any], str]:
        stages, words = super().word_stages(inputs, column, words)
        if not self.stop_words:
            return stages, words
        remover = sparkprep.TokenNormalizer(
            inputCol=words, outputCol="_content_words", stopWords=self._stop_words, ignoreCase=True
        )
        return [*stages, remover], "_content_words"

    @cached_property
    def _stop_words(self) -> list[str]:
        from sparkprep.formats.stop_words import read_stop_words

        return read_stop_words(self.stop_words)
