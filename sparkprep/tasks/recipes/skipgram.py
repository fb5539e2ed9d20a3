from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import sparkprep
from sparkprep.choices import UnknownWord
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, changed, setting
from sparkprep.tasks.recipe import KEY, OneText, WordTask, estimator_of
from sparkprep.tasks.recipes.shared import StopWords, WholeFiles


@dataclass(frozen=True, kw_only=True)
class SkipGram(WholeFiles, StopWords, OneText):
    """Prepare word2vec pairs from text or click sessions.

    Each sample has token and context. --negatives adds negative samples.
    """

    name = "skipgram"
    example = "sparkprep skipgram books/ out --lowercase --max-skips 5 --negatives 5"
    keyed = True

    key_col: str | None = setting(
        COLUMNS,
        "Column that identifies each row and seeds its random draws. By default, the row's file and offset "
        "are used.",
        None,
        "NAME",
    )
    min_count: int = changed(WordTask, "min_count", 5)
    unknown: UnknownWord = changed(WordTask, "unknown", "drop")
    unit: str = setting(
        PIPELINE,
        "Whether pairs are taken within each line (or a table's row), or across the lines of a whole text "
        "file.",
        "line",
        one_of=("line", "document"),
    )
    min_skips: int = setting(
        PIPELINE, "Minimum window size, in words on each side of the centre word.", 1, at_least=0
    )
    max_skips: int = setting(
        PIPELINE, "Maximum window size, in words on each side of the centre word.", 5, at_least=0
    )
    subsample: float = setting(
        PIPELINE,
        "Word2vec's threshold for randomly removing frequent words. A lower one removes more; 0 keeps every "
        "word.",
        1e-3,
        at_least=0,
        at_most=1,
    )
    negatives: int = setting(PIPELINE, "Number of negative samples to store with each pair.", 0, at_least=0)

    def inputs(self, header: Header) -> Inputs:
        return header.inputs(self.texts(header), other=[header.named(self.key_col)] if self.key_col else [])

    def stages(self, inputs: Inputs) -> list[Any]:
        stages, text = self.joined(inputs)
        splitting, words = self.word_stages(inputs, text, "_tokens")
        stages += [*splitting, self.indexer(words, ids := "_ids")]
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
