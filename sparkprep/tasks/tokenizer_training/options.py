"""The options of `sparkprep tokenizer`. It imports nothing heavy, so `--help` is quick."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sparkprep.options import REQUIRED, Setting, settings_of
from sparkprep.tasks.options import INPUT, PIPELINE, setting
from sparkprep.tasks.recipes.curate import Curate

Algorithm = Literal["bpe", "wordpiece", "unigram"]
_READING = ("text_col", "unit", "named_splits", "partitions", "io")


@dataclass(frozen=True, kw_only=True)
class Training:
    vocab_size: int = setting(
        PIPELINE,
        "Number of tokens in the vocabulary, including special tokens. Required.",
        REQUIRED,
        at_least=1,
        at_most=10_000_000,
    )
    algorithm: Algorithm = setting(
        PIPELINE, "Kind of tokenizer: byte-level BPE, WordPiece or byte-level Unigram.", "bpe"
    )
    special_token: Sequence[str] = setting(
        PIPELINE, "Add this special token to the vocabulary. Can be repeated.", (), "TOKEN"
    )
    sample_mb: float = setting(
        PIPELINE, "Megabytes of text to sample from the input and train on.", 100, at_least=0.01, at_most=1900
    )
    seed: int = setting(PIPELINE, "Random seed for drawing that sample.", 0)
    overwrite: bool = setting(PIPELINE, "Replace a tokenizer that an earlier run wrote to OUTPUT.", False)


def training_settings() -> dict[str, Setting]:
    return {each.name: each for each in settings_of(Training)}


def reading_settings() -> dict[str, Setting]:
    """The input is read as `curate` reads it."""
    settings = {name: s for name, s in Curate.settings().items() if s.group == INPUT or name in _READING}
    unit = "Read plain text files by lines or whole. By default, they are read in passages of whole lines."
    return settings | {"unit": settings["unit"]._replace(help=unit)}
