from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sparkprep.errors import ParameterError
from sparkprep.options import Setting
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.options import COLUMNS, INPUT, PIPELINE, repeated, setting, switch
from sparkprep.tasks.recipe import TextFields
from sparkprep.tasks.recipes.shared import WholeFiles


@dataclass(frozen=True, kw_only=True)
class Curate(WholeFiles, TextFields):
    """Clean, filter and deduplicate a corpus.

    The output is still text, which any other task can take as its input.
    """

    name = "curate"
    example = "sparkprep curate crawl/ out --clean --language en --quality gopher --near-dedupe"

    text_col: Sequence[str] = repeated(COLUMNS, "NAME", "Column of text to curate.")
    keep_col: Sequence[str] = setting(
        COLUMNS,
        "Keep only this column beside the text. Can be repeated. By default, all columns are kept.",
        (),
        "NAME",
    )

    def kept_columns(self, header: Header, inputs: Inputs) -> Sequence[str]:
        """A struct that holds the text would keep it as it was, unmasked."""
        holding = {name for name in header.types for text in inputs.text if f"{text}.".startswith(f"{name}.")}
        return self.keep_col or [name for name in header.types if name not in holding]

    def stages(self, inputs: Inputs) -> list[Any]:
        return []

    def stored(self, inputs: Inputs) -> list[str]:
        return list(inputs.text)

    def batch_columns(self, inputs: Inputs) -> list[str]:
        return []


Algorithm = Literal["bpe", "wordpiece", "unigram"]
_TRAINING = ("vocab_size", "algorithm", "special_token", "sample_mb", "seed", "overwrite")
_READING = ("text_col", "unit", "named_splits", "partitions", "io")


@dataclass(frozen=True, kw_only=True)
class Training(Curate):
    """The options of `sparkprep tokenizer`, which reads its input as `curate` does."""

    name = "train_tokenizer"

    vocab_size: int = setting(
        PIPELINE,
        "Number of tokens in the vocabulary, including special tokens. Required.",
        at_least=1,
        at_most=10_000_000,
    )
    algorithm: Algorithm = setting(
        PIPELINE, "Kind of tokenizer: byte-level BPE, WordPiece or byte-level Unigram.", "bpe"
    )
    special_token: Sequence[str] = repeated(PIPELINE, "TOKEN", "Add this special token to the vocabulary.")
    sample_mb: float = setting(
        PIPELINE, "Megabytes of text to sample from the input and train on.", 100, at_least=0.01, at_most=1900
    )
    seed: int = setting(PIPELINE, "Random seed for drawing that sample.", 0)
    overwrite: bool = switch(PIPELINE, "Replace a tokenizer that an earlier run wrote to OUTPUT.")
    unit: str | None = setting(
        PIPELINE,
        "Read plain text files by lines or whole. By default, they are read in passages of whole lines.",
        one_of=("line", "document"),
    )

    @classmethod
    def settings(cls) -> dict[str, Setting]:
        every = super().settings()
        reading = [name for name, each in every.items() if each.group == INPUT or name in _READING]
        return {name: every[name] for name in (*_TRAINING, *reading)}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.vocab_size:
            raise ParameterError("There is no --vocab-size. Give the number of tokens, such as 32000.")
