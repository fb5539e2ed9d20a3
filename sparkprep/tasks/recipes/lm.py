"""The tasks that learn from running text: to predict the next token, to fill in blanks, or to embed words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import sparkprep
from sparkprep.choices import PackStrategy, TooLong, UnknownWord
from sparkprep.errors import ParameterError, shorten
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, changed, named, setting, switch
from sparkprep.tasks.recipe import (
    FROM_THE_LOADER,
    KEY,
    OneText,
    Shaped,
    TextFields,
    WordTask,
    estimator_of,
    prefixed,
)
from sparkprep.tasks.recipes.shared import EncodesTexts, StopWords, Subwords, WholeFiles

SPECIAL_TOKENS = ("<PAD>", "<UNK>", "<BOS>", "<EOS>")
BOS, EOS = 2, 3
LONGEST_DOCUMENT = 1 << 24  # The most that SequenceShaper takes.


@dataclass(frozen=True, kw_only=True)
class Lm(WholeFiles, Subwords, OneText):
    """Prepare text for a language model that predicts the next token.

    Each sample has input_ids, target_ids and length. --pack makes blocks instead.
    """

    name = "lm"
    example = "sparkprep lm books/ out --unit sentence --lowercase --max-words 20000 --length 64"

    too_long: TooLong = changed(Shaped, "too_long", "window")
    unit: str | None = setting(
        PIPELINE,
        "What counts as one text: a line or row, a sentence, or a whole file. It stands between BOS and EOS. "
        "By default it is a line, or a document between end-of-text markers.",
        one_of=("line", "sentence", "document"),
    )

    prefix: str | None = setting(
        PIPELINE, "Text to put before each input text, both now and at serving time.", None, "TEXT"
    )
    pack: Literal[PackStrategy, "documents"] | None = setting(
        PIPELINE,
        "Pack several texts into each block of --length tokens. best-fit splits only texts that are longer "
        "than a block; concat cuts wherever a block ends. documents makes no blocks: it stores each text "
        "whole, for sparkprep export.",
    )
    causal: bool = switch(PIPELINE, "Accept the tokenizer of a masked language model, such as BERT.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.too_long != "window":  # A text that goes on in further windows has its prefix in the first.
            self.check_start_is_kept("prefix")
        if self.tokens_col and (self.prefix or self.unit == "sentence"):
            option = "--prefix" if self.prefix else "--unit sentence"
            raise ParameterError(f"{option} works on text, and --tokens-col is already split. Leave one out.")
        if self.pack and self.stride:
            raise ParameterError(
                "--stride has no use with --pack, whose blocks share no token. Leave it out."
            )
        if self._keeps_whole and self.length != Shaped.length:
            raise ParameterError(
                "--length has no use with --pack documents, which keeps each text whole. Leave it out, or add "
                "--too-long drop."
            )

    @property
    def _keeps_whole(self) -> bool:
        return self.pack == "documents" and self.too_long == "window"

    @property
    def shuffles_lines(self) -> bool:
        return bool(self.pack) and self.unit is None

    def fetch(self) -> None:
        super().fetch()
        is_masked = self.has_model and self.model.mask_id is not None and self.model.frame().ids[1]
        if is_masked and not self.causal:
            raise ParameterError(
                f"{self.tokenizer} has a mask token, so its model fills in blanks. For such a model, use "
                "sparkprep mlm. If yours predicts the next token, pass --causal."
            )

    def before_splitting(self, inputs: Inputs) -> Any:
        if self.unit != "sentence" or len(inputs.text) > 1:
            return None
        return sparkprep.SentenceSplitter(inputCol=inputs.text[0], outputCol=inputs.text[0])

    def stages(self, inputs: Inputs) -> list[Any]:
        stages, text = self.joined(inputs, "\n\n" if self.unit == "sentence" else " ")
        if self.unit == "sentence":
            stages.append(sparkprep.SentenceSplitter(inputCol=text, outputCol="_sentence"))
            text = "_sentence"
        if self.has_model:
            stages.append(self.pieces(text, "_ids", self.prefix))
            (bos, eos), pad = self.marks(ended=True), self.model.pad_id
        else:
            stages, text = prefixed(stages, text, self.prefix)
            splitting, words = self.word_stages(inputs, text, "_tokens")
            stages += [*splitting, self.indexer(words, "_ids", specialTokens=SPECIAL_TOKENS)]
            bos, eos, pad = BOS, EOS, 0
        if self.pack == "documents":
            shape = {"padSide": "none", "padId": pad, "bosId": bos, "eosId": eos, "lengthCol": "length"}
            if self._keeps_whole:
                shape |= {"length": LONGEST_DOCUMENT, "tooLong": "error"}
            return [*stages, self.shaper("_ids", "input_ids", **shape)]
        if self.pack:
            return stages + self._packers(pad, bosId=bos, eosId=eos)
        # A model with no BOS, such as GPT-2, saw each text after the EOS of the one before.
        marks: dict[str, Any] = {"bosId": eos if bos is None else bos, "eosId": eos}
        targets = {"labelCol": "_next", "labelOutputCol": "target_ids", "lengthCol": "length"}
        return [
            *stages,
            sparkprep.TextToLabeledSentence(inputCol="_ids", dataCol="_data", labelCol="_next", **marks),
            self.shaper("_data", "input_ids", padId=pad, **targets),
        ]

    def stored(self, inputs: Inputs) -> list[str]:
        if self.pack == "documents":
            return ["input_ids", "length"]
        return ["input_ids", "seq_lengths"] if self.pack else ["input_ids", "target_ids", "length"]

    def _packers(self, pad: int, **marks: Any) -> list[Any]:
        blocks: dict[str, Any] = {"length": self.length, "strategy": self.pack, "padId": pad}
        if self.too_long == "window":
            return [sparkprep.SequencePacker(inputCol="_ids", seed=self.seed, **blocks, **marks)]
        shaper = self.shaper("_ids", "_cut", padSide="none", **marks)
        return [shaper, sparkprep.SequencePacker(inputCol="_cut", seed=self.seed, **blocks)]


@dataclass(frozen=True, kw_only=True)
class Mlm(WholeFiles, Shaped, EncodesTexts, TextFields):
    """Prepare text for a masked language model, such as BERT.

    Each sample has input_ids and length. The loader chooses the tokens to mask.
    """

    name = "mlm"
    example = "sparkprep mlm articles.jsonl out --tokenizer google-bert/bert-base-uncased --length 128"
    from_the_loader = (*FROM_THE_LOADER, "labels")

    too_long: TooLong = changed(Shaped, "too_long", "window")

    def fetch(self) -> None:
        if self.model.mask_id is None:
            raise ParameterError(
                f"--tokenizer {shorten(self.tokenizer)} has no mask token. If its model predicts the next word, use "
                "sparkprep lm. If not, name one as mask_token in its tokenizer_config.json."
            )

    def stages(self, inputs: Inputs) -> list[Any]:
        stages, text = self.joined(inputs)
        return [*stages, self.encoder(text, "input_ids", lengthCol="length", masked=True, **self.shape)]

    def stored(self, inputs: Inputs) -> list[str]:
        return ["input_ids", "length"]


@dataclass(frozen=True, kw_only=True)
class SkipGram(WholeFiles, StopWords, OneText):
    """Prepare word2vec pairs from text or click sessions.

    Each sample has token and context. --negatives adds negative samples.
    """

    name = "skipgram"
    example = "sparkprep skipgram books/ out --lowercase --max-skips 5 --negatives 5"
    keyed = True

    key_col: str | None = named(
        COLUMNS,
        "Column that identifies each row and seeds its random draws. By default, the row's file and offset "
        "are used.",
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
        return ["token", "context", "negatives"] if self.negatives else ["token", "context"]
