from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import sparkprep
from sparkprep.errors import ParameterError
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, setting
from sparkprep.tasks.recipe import MODES, Content, Embedded
from sparkprep.tasks.recipes.shared.labelled import Labelled
from sparkprep.tasks.recipes.shared.subwords import Subwords

if TYPE_CHECKING:
    from sparkprep.reading.request import Reader
    from sparkprep.reading.source import RowSource

ALIGNMENT = {"wordIdsCol": "word_ids", "wordStartsCol": "word_starts", "wordCountCol": "word_count"}


@dataclass(frozen=True, kw_only=True)
class Tag(Labelled, Subwords, Embedded):
    """Prepare tagged sentences for named entities or parts of speech.

    Each sample has input_ids, labels and length.
    """

    name = "tag"
    example = "sparkprep tag train.conll out --validation dev.conll --length 64"
    keeps_empty_text = True

    token_col: str | None = setting(
        COLUMNS, "Column of tokens. In CoNLL files, the default is the column of words.", None, "NAME"
    )
    tag_col: str | None = setting(
        COLUMNS,
        "Column of tags. The default is the last column or that of B- and I- tags in CoNLL, and UPOS in CoNLL-U.",
        None,
        "NAME",
    )
    label_col: str | None = setting(
        COLUMNS, "Column with one label for the whole sentence, such as an intent.", None, "NAME"
    )
    tokenizer: str | None = setting(  # type: ignore[assignment]
        PIPELINE, "Split the words into subwords with this Hugging Face model's tokenizer.", None, "MODEL"
    )
    tags: str | None = setting(
        PIPELINE,
        "All the tags, in the order of their ids. By default, the tags in the data are numbered in sorted "
        "order.",
        None,
        "A,B,C",
    )
    pad_tag: str | None = setting(PIPELINE, "Pad the labels with this tag's id instead of -100.", None, "TAG")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tokenizer in MODES:
            raise ParameterError(
                "tag takes the words as they are. Give --tokenizer a model, or leave it out."
            )

    def read(self, reader: Reader, path: Any, split: str) -> RowSource:
        from sparkprep.formats.files.column_names import OWN
        from sparkprep.reading.tagged import read_tagged_source

        columns = {name: getattr(self, name) for name in ("token_col", "tag_col", "label_col")}
        carried = [*self.keep_col, *filter(None, [self.split_by, self.split_col] * (split == "train"))]
        keep = [name for name in carried if name not in ("tokens", *OWN)]
        return read_tagged_source(reader, path, keep=keep, **columns, **self.reading())

    @property
    def content(self) -> Content:
        return "words"

    def inputs(self, header: Header) -> Inputs:
        if header.from_reader:
            return header.inputs(["tokens"], ["tags"] + ["label"] * ("label" in header.types))
        tokens = header.find("token_col", self.token_col, ("tokens", "words"))
        tags = header.label("tag_col", self.tag_col, ("tags", "ner_tags", "labels", "upos", "pos_tags"))
        return header.inputs(
            [tokens], [tags, *([header.label("label_col", self.label_col, ())] if self.label_col else [])]
        )

    def stages(self, inputs: Inputs) -> list[Any]:
        (words,), (tags, *label), stages = inputs.text, inputs.labels, []
        # What is cut off is never looked up, so it cannot be unknown.
        if self.too_long != "window" and not self.has_model:
            cut = {"labelCol": tags, "labelOutputCol": "_tags", "optionalCols": [tags]}
            stages.append(self.shaper(words, "_words", padSide="none", **cut))
            words, tags = "_words", "_tags"
        if self.lowercase:
            stages.append(
                sparkprep.TokenNormalizer(inputCol=words, outputCol=(words := "_tokens"), lowercase=True)
            )
        tagger, pad = self.tagger(tags, "_tag_ids")
        labels = {
            "labelCol": "_tag_ids",
            "labelOutputCol": "labels",
            "labelPadId": pad,
            "optionalCols": ["_tag_ids"],
        }
        labellers = [
            tagger,
            *(
                sparkprep.LabelIndexer(inputCol=name or "", outputCol="label", noLabel=self.no_label)
                for name in label
            ),
        ]
        if self.has_model:
            return [*labellers, self.framed(words, **labels, **ALIGNMENT)]
        return [
            *stages,
            self.indexer(words, "_ids"),
            *labellers,
            self.shaper("_ids", "input_ids", lengthCol="length", **labels),
        ]

    def stored(self, inputs: Inputs) -> list[str]:
        aligned = [*ALIGNMENT.values()] * self.has_model
        return ["input_ids", "labels", "length", *aligned] + ["label"] * (len(inputs.labels) > 1)

    @property
    def pad_token(self) -> str:
        """A pad tag such as __PAD__ names the pad token too, so a vector file's own entry for it is overruled."""
        return self.pad_tag if self.pad_tag and self.pad_tag.strip("<>[]_").lower() == "pad" else "<PAD>"

    def tagger(self, tags: Any, ids: str) -> tuple[Any, int]:
        """The stage that numbers the tags, and the id that pads them."""
        given = [tag.strip() for tag in self.tags.split(",")] if self.tags else []
        given += [self.pad_tag] if self.pad_tag and self.pad_tag not in given else []
        stage = sparkprep.LabelIndexerModel if self.tags else sparkprep.LabelIndexer
        vocabulary = sparkprep.Vocabulary(given, special_tokens=()) if given else None
        pad = given.index(self.pad_tag) if self.pad_tag else -100
        return stage(
            inputCol=tags, outputCol=ids, kind="tags", vocabulary=vocabulary, noLabel=self.no_label
        ), pad
