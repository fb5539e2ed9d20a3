from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import sparkprep
from sparkprep.choices import UnknownWord
from sparkprep.errors import ParameterError
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, changed, setting
from sparkprep.tasks.recipe import KEY, Content, OneText, Words, estimator_of


@dataclass(frozen=True, kw_only=True)
class SkipGram(OneText):
    """Text or click sessions to word2vec pairs: token, context and, if asked, negatives."""

    name = "skipgram"
    example = "sparkprep skipgram books/ out --lowercase --max-skips 5 --negatives 5"
    keyed = True

    tokens_col: str | None = setting(COLUMNS, "Column of ready lists of words or item ids.", None, "NAME")
    key_col: str | None = setting(
        COLUMNS, "Column that keys the draws. By default, file and offset.", None, "NAME"
    )
    min_count: int = changed(Words, "min_count", 5)
    unknown: UnknownWord = changed(Words, "unknown", "drop")
    unit: str = setting(
        PIPELINE,
        "What no pair crosses: a line or row, or a whole text file.",
        "line",
        one_of=("line", "document"),
    )
    min_skips: int = setting(PIPELINE, "Smallest window, on each side.", 1, at_least=0)
    max_skips: int = setting(PIPELINE, "Largest window, on each side.", 5, at_least=0)
    subsample: float = setting(
        PIPELINE, "Thin words above this share of the corpus; 0 keeps all.", 1e-3, at_least=0, at_most=1
    )
    negatives: int = setting(PIPELINE, "Negative samples to store with each pair.", 0, at_least=0)

    def reading(self) -> dict[str, Any]:
        return super().reading() | {"unit": "line" if self.unit == "line" else "file"}

    @property
    def content(self) -> Content:
        return "words" if self.tokens_col else super().content

    def inputs(self, header: Header) -> Inputs:
        if self.tokens_col and self.text_col:
            raise ParameterError("--tokens-col and --text-col both name the input. Leave one out.")
        text = [header.named(self.tokens_col)] if self.tokens_col else header.texts(self.text_col)
        return header.inputs(text, other=[header.named(self.key_col)] if self.key_col else [])

    @property
    def word_mode(self) -> str | None:
        return None if self.tokens_col else super().word_mode

    def stages(self, inputs: Inputs) -> list[Any]:
        stages, words = self.joined(inputs)
        if not self.tokens_col:
            stages, words = [*stages, self.splitter(words, "_tokens")], "_tokens"
        elif self.lowercase:
            stages, words = (
                [sparkprep.TokenNormalizer(inputCol=words, outputCol="_tokens", lowercase=True)],
                "_tokens",
            )
        stages.append(self.indexer(words, ids := "_ids"))
        key = inputs.other[0] if inputs.other else KEY
        draws: dict[str, Any] = {"seed": self.seed, "keyCol": key, "optionalCols": [key]}
        if self.subsample:
            stages.append(
                sparkprep.FrequentWordSubsampler(
                    inputCol=ids, outputCol=(ids := "_kept"), threshold=self.subsample, **draws
                )
            )
        windows: dict[str, Any] = {"minSkips": self.min_skips, "maxSkips": self.max_skips}
        pair_key = "_pair" if self.negatives else None
        stages.append(sparkprep.SkipGramExploder(inputCol=ids, pairKeyCol=pair_key, **windows, **draws))
        if self.negatives:
            stages.append(sparkprep.NegativeSampler(count=self.negatives, seed=self.seed, keyCol=pair_key))
        return stages

    def extending(self, model: Any) -> Any:
        if isinstance(model, sparkprep.FrequentWordSubsamplerModel):
            return estimator_of(model, sparkprep.FrequentWordSubsampler)
        if isinstance(model, sparkprep.NegativeSamplerModel):
            return estimator_of(model, sparkprep.NegativeSampler)
        return super().extending(model)

    def stored(self, inputs: Inputs) -> list[str]:
        return ["token", "context"] + ["negatives"] * bool(self.negatives)
