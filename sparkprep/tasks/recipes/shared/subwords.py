"""--tokenizer MODEL: a pretrained tokenizer in place of a fitted vocabulary."""

from __future__ import annotations

from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Literal

import sparkprep
from sparkprep.errors import ParameterError, shorten
from sparkprep.options import flag
from sparkprep.tasks.options import PIPELINE, setting
from sparkprep.tasks.recipe import MARKERS, MODES, Recipe, Shaped, WordTask

_FOR_WORDS = (
    *("lowercase", "min_count", "max_words", "unknown"),
    *("token_pattern", "whole_token", "whole_kind", "stop_words", "ngrams"),
    *("vectors", "pad_vector", "source_vocab", "target_vocab", "shared_vocab"),
)


@dataclass(frozen=True, kw_only=True)
class NeedsModel(Recipe):
    """A task that works only with a model's tokenizer."""

    tokenizer: str | None = setting(
        PIPELINE, "Hugging Face model whose tokenizer to use, by name or folder. Required.", None, "MODEL"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.tokenizer:
            raise ParameterError(f"{self.name} needs --tokenizer MODEL, as in: {self.example}")

    @cached_property
    def _model(self) -> Any:
        assert self.tokenizer
        return sparkprep.read_tokenizer(self.tokenizer)


@dataclass(frozen=True, kw_only=True)
class EncodesTexts(NeedsModel):
    """A task that gives its texts to the model's tokenizer as they are."""

    markers: Literal["special", "text"] | None = setting(PIPELINE, MARKERS)

    @property
    def special_tokens(self) -> set[str]:
        return set(self._model.special_tokens)

    @property
    def encoding_options(self) -> dict[str, Any]:
        return {"tokenizer": self._model, "splitSpecialTokens": self.markers != "special"}


@dataclass(frozen=True, kw_only=True)
class Subwords(Shaped, WordTask):
    """A task that takes a model's tokenizer."""

    tokenizer: str = setting(
        PIPELINE,
        "Split text at whitespace and punctuation, at whitespace only, or into characters. Or use the "
        "tokenizer of a Hugging Face model, given by its name, folder or tokenizer.json.",
        "punctuation",
        "|".join([*MODES, "MODEL"]),
    )

    @property
    def has_model(self) -> bool:
        return self.tokenizer not in (None, *MODES)

    @cached_property
    def model(self) -> Any:
        return sparkprep.read_tokenizer(self.tokenizer)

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

    @property
    def special_tokens(self) -> set[str]:
        return set(self.model.special_tokens) if self.has_model else super().special_tokens

    def tokens_of(self, text: str, ready: bool) -> list[str]:
        import pyarrow as pa

        if not self.has_model:
            return super().tokens_of(text, ready)
        return list(self.model.decode(self.model.encode(pa.array([text])).to_arrow()[0].as_py()))

    def pieces(self, text: str, ids: str, prefix: str | None = None) -> Any:
        """The stage that gives bare pieces, for later stages to frame."""
        return self._encoder(inputCol=text, outputCol=ids, addSpecialTokens=False, prefix=prefix or "")

    def framed(self, text: str, **options: Any) -> Any:
        """The stage that gives input_ids and length, with the model's special tokens."""
        shape: dict[str, Any] = {
            "length": self.length,
            "tooLong": self.too_long,
            "stride": self.stride,
            "lengthCol": "length",
        }
        return self._encoder(inputCol=text, outputCol="input_ids", **shape, **options)

    def _encoder(self, **options: Any) -> Any:
        as_text = self.markers != "special"
        return sparkprep.SubwordTokenizer(tokenizer=self.model, splitSpecialTokens=as_text, **options)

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
