from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import sparkprep
from sparkprep.choices import TooLongNoWindow
from sparkprep.errors import ParameterError, shorten
from sparkprep.options import flag
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.options import (
    COLUMNS,
    INPUT,
    PIPELINE,
    SPLITS,
    changed,
    named,
    setting,
    switch,
)
from sparkprep.tasks.recipe import Content, Text, prefixed
from sparkprep.tasks.recipes.shared import Subwords

if TYPE_CHECKING:
    from sparkprep.reading.request import Reader
    from sparkprep.reading.source import RowSource
    from sparkprep.tokenizers.languages import Languages

SPECIAL_TOKENS = ("<PAD>", "<UNK>", "<STR>", "<EOS>")
SIDES = ("source", "target")


@dataclass(frozen=True, kw_only=True)
class Seq2Seq(Subwords, Text):
    """Prepare pairs of texts for translation or summarization.

    Each sample has source_ids, target_ids, source_length and target_length.
    """

    name = "seq2seq"
    example = "sparkprep seq2seq train.en out --target train.de --length 80"
    keeps_empty_text = True
    content: ClassVar[Content] = "translations"
    stride: int = 0  # It is no option here, since pairs are never split into windows.

    target: str | None = setting(
        INPUT, "File of target texts. Each line is the translation of the same line of INPUT.", None, "FILE"
    )
    validation_target: str | None = setting(
        SPLITS, "File of target texts for the source texts in --validation.", None, "FILE"
    )
    test_target: str | None = setting(
        SPLITS, "File of target texts for the source texts in --test.", None, "FILE"
    )
    source_col: str | None = named(COLUMNS, "Column of source text, if both sides are in one file.")
    target_col: str | None = named(COLUMNS, "Column of target text, if both sides are in one file.")
    tokenizer: str = changed(Subwords, "tokenizer", "whitespace")
    source_lang: str | None = setting(
        PIPELINE, "Language code of the source, for a multilingual model such as mBART or NLLB.", None, "CODE"
    )
    target_lang: str | None = setting(
        PIPELINE, "Language code of the target, for a multilingual model such as mBART or NLLB.", None, "CODE"
    )
    source_prefix: str | None = setting(
        PIPELINE, "Text to put before each source text, both now and at serving time.", None, "TEXT"
    )
    too_long: TooLongNoWindow = setting(
        PIPELINE,
        "What to do if either side is longer than --length: keep its start, keep its end, drop the pair, or "
        "stop with an error.",
        "drop",
    )
    source_vocab: str | None = setting(
        PIPELINE,
        "Read the source vocabulary from this file, which has a word and its count on each line.",
        None,
        "FILE",
    )
    target_vocab: str | None = setting(
        PIPELINE,
        "Read the target vocabulary from this file, which has a word and its count on each line.",
        None,
        "FILE",
    )
    shared_vocab: bool = switch(PIPELINE, "Fit one vocabulary for both the source and the target.")
    max_ratio: float | None = setting(
        PIPELINE, "Drop a pair if one side is more than this many times as long as the other.", at_least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_start_is_kept("source_prefix")

    def fetch(self) -> None:
        super().fetch()
        for side in SIDES:
            if self._languages:
                self._code(self._languages, side)
            elif getattr(self, f"{side}_lang") is not None:
                raise ParameterError(
                    f"--{side}-lang has no use with --tokenizer {shorten(self.tokenizer)}, which takes no "
                    "language codes. Leave it out. If the model wants a prefix, pass --source-prefix."
                )

    def read(self, reader: Reader, path: Any, split: str) -> RowSource:
        from sparkprep.reading.parallel import read_parallel_source
        from sparkprep.reading.spark_sources import filtered

        if (target := getattr(self, self.aligned_option(split))) is None:
            source = super().read(reader, path, split)
            if [name for name in source.schema.names if not name.startswith("_")] == ["text"]:
                raise ParameterError(
                    f"{path} has one side only. Name the other with {flag(self.aligned_option(split))}."
                )
            return source
        shared = {name: getattr(self, name) for name in ("encoding", "on_bad_row", "io", "partitions")}
        return filtered(read_parallel_source(reader, path, target, **shared), self.where, path)

    def aligned_option(self, split: str) -> str:
        return "target" if split == "train" else f"{split}_target"

    def other_inputs(self) -> list[Any]:
        return [*super().other_inputs(), self.target, self.validation_target, self.test_target]

    def extending(self, model: Any) -> Any:
        stage = super().extending(model)
        if self.shared_vocab and isinstance(stage, sparkprep.WordIndexer):
            stage.setCountCols(
                [f"_{side}_tokens" for side in SIDES if f"_{side}_tokens" != model.getInputCol()]
            )
        return stage

    def inputs(self, header: Header) -> Inputs:
        texts = [name for name, type_ in header.types.items() if type_ == "string" and name.lower() != "id"]
        source = header.find(
            "source_col", self.source_col, ("source", "src", "input"), texts[:1] * (len(texts) == 2)
        )
        rest = [name for name in texts if name != source]
        return header.inputs(
            [source, header.find("target_col", self.target_col, ("target", "tgt", "output"), rest)]
        )

    def stages(self, inputs: Inputs) -> list[Any]:
        stages = self._tokenizers(inputs, inputs.text[0], "_source_tokens", self.source_prefix)
        stages += self._tokenizers(inputs, inputs.text[1], "_target_tokens", None)
        if self.max_ratio:
            sides = {"inputCol": "_source_tokens", "otherCol": "_target_tokens"}
            stages.append(sparkprep.LengthRatioFilter(maxRatio=self.max_ratio, **sides))
        stages += map(self._piece_shaper, SIDES) if self.has_model else self._word_shapers()
        for stage in stages:  # New rows to translate have no target.
            if stage.getInputCol() in (inputs.text[1], "_target_tokens", "_target_ids"):
                stage.setOptionalCols([stage.getInputCol()])
            elif stage.hasParam("otherCol"):
                stage.setOptionalCols(["_target_tokens"])
        return stages

    def stored(self, inputs: Inputs) -> list[str]:
        return ["source_ids", "target_ids", "source_length", "target_length"]

    def _tokenizers(self, inputs: Inputs, text: str, tokens: str, prefix: str | None) -> list[Any]:
        if self.has_model:
            return [self.pieces(text, tokens, prefix)]
        stages, text = prefixed([], text, prefix)
        # Later stages find each side under its own name, so ready tokens get that too.
        splitting = self.word_stages(inputs, text, tokens)[0]
        return stages + (splitting or [sparkprep.TokenNormalizer(inputCol=text, outputCol=tokens)])

    def _word_shapers(self) -> list[Any]:
        stages = [self._indexer(*sides) for sides in (SIDES, SIDES[::-1])]
        for side, indexer in zip(SIDES, stages[:2], strict=True):
            ids = indexer.vocabulary or {token: id_ for id_, token in enumerate(SPECIAL_TOKENS)}
            stages.append(self._side(side, "ids", ids["<STR>"], padId=ids["<PAD>"], eosId=ids["<EOS>"]))
        return stages

    def _piece_shaper(self, side: str) -> Any:
        eos: int | None
        marks, start = {"padId": self.model.pad_id}, self.model.start_id
        if languages := self._languages:
            code = self._code(languages, side)
            (before, (eos, *after)), start = languages.marks(side, code), languages.decoder_start(code)
            marks |= {"afterBos": before[1:] or None, "afterEos": after or None}
            bos = before[0] if before else None
        else:
            bos, eos = self.marks(ended=side == "target")
        return self._side(side, "tokens", start, bosId=bos, eosId=eos, **marks)

    @cached_property
    def _languages(self) -> Languages | None:
        from sparkprep.formats.tokenizer import read_languages

        return read_languages(self.tokenizer, self.model) if self.has_model else None

    def _code(self, languages: Languages, side: str) -> int:
        given = getattr(self, f"{side}_lang")
        if given is None and not languages.saved[side]:
            raise ParameterError(
                f"{shorten(self.tokenizer)} marks each {side} with its language, and does not name one. Pass "
                f"--{side}-lang, with a code such as {languages.family.usual}."
            )
        option = f"Pass --{side}-lang, since its default" if given is None else f"--{side}-lang"
        return languages.code(str(languages.saved[side] if given is None else given), option)

    def _side(self, side: str, source: str, start: int, **marks: Any) -> Any:
        marks |= {"startId": start if side == "target" else None, "lengthCol": f"{side}_length"}
        return self.shaper(f"_{side}_{source}", f"{side}_ids", **marks)

    def _indexer(self, side: str, other: str) -> Any:
        words, ids = f"_{side}_tokens", f"_{side}_ids"
        if (path := getattr(self, f"{side}_vocab")) is None:
            shared = [f"_{other}_tokens"] if self.shared_vocab else []
            return self.indexer(words, ids, specialTokens=SPECIAL_TOKENS, countCols=shared)
        limits: dict[str, Any] = {n: getattr(self, n) for n in ("min_count", "max_words", "encoding")}
        vocabulary = sparkprep.read_vocabulary(path, "counts", special_tokens=SPECIAL_TOKENS, **limits)
        return self.indexer(words, ids, vocabulary=vocabulary)
