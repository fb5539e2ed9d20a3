from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import sparkprep
from sparkprep.errors import ParameterError
from sparkprep.tasks.column_inference import LABEL_NAMES, Header, Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, setting
from sparkprep.tasks.recipe import Embedded, OneText
from sparkprep.tasks.recipes.subwords import Subwords


@dataclass(frozen=True, kw_only=True)
class Classify(Subwords, Embedded, OneText):
    """Labelled text to input_ids, length and label."""

    name = "classify"
    example = "sparkprep classify tickets.csv out --text-col text --label-col label --validation 0.1"

    label_col: str | None = setting(COLUMNS, "Column of labels.", None, "NAME")
    pair_col: str | None = setting(COLUMNS, "Column of a second text, with --tokenizer MODEL.", None, "NAME")
    label_type: str | None = setting(
        PIPELINE,
        "One class a row, several, or a number to regress on. By default one, or several for lists.",
        one_of=("class", "multi", "number"),
    )
    label_separator: str = setting(PIPELINE, "What parts several classes in one field.", ",", "TEXT")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pair_col and not self.has_model:
            raise ParameterError("--pair-col needs --tokenizer MODEL. To join two fields, repeat --text-col.")

    def inputs(self, header: Header) -> Inputs:
        labels = [
            name for name in header.types if name.lower() in (*LABEL_NAMES, str(self.label_col).lower())
        ]
        pair = [header.named(self.pair_col)] if self.pair_col else []
        text = header.texts(self.text_col, besides=labels + pair) + pair
        rest = [name for name in header.types if name not in text and name.lower() != "id"]
        rest = [name for name in rest if name not in self.keep_col] or rest
        label = header.label("label_col", self.label_col, LABEL_NAMES, rest)
        if label in text:
            raise ParameterError(
                f"Column {label!r} is both the text and the label. Name another for one of them."
            )
        return header.inputs(text, [label])

    def stages(self, inputs: Inputs) -> list[Any]:
        pair = {"pairCol": inputs.text[-1], "typeIdsCol": "token_type_ids"} if self.pair_col else {}
        joining, text = self.joined(replace(inputs, text=inputs.text[:-1]) if pair else inputs)
        if self.has_model:
            return [*joining, self._labeller(inputs), self.framed(text, **pair)]
        return [
            *joining,
            self.splitter(text, "_tokens"),
            self.indexer("_tokens", "_ids"),
            self._labeller(inputs),
            self.shaper("_ids", "input_ids", lengthCol="length"),
        ]

    def deduplicator(self, inputs: Inputs) -> Any:
        separator = self.label_separator if self.label_type == "multi" else None
        return super().deduplicator(inputs).setLabelSeparator(separator)

    def stored(self, inputs: Inputs) -> list[str]:
        return ["input_ids", *["token_type_ids"] * bool(self.pair_col), "length", "label"]

    def _labeller(self, inputs: Inputs) -> Any:
        column = inputs.labels[0] or ""
        if self.label_type == "number":
            return sparkprep.NumberParser(inputCol=column, outputCol="label", optionalCols=[column])
        several = self.label_type == "multi" or (
            not self.label_type and inputs.types[column].startswith("array")
        )
        return sparkprep.LabelIndexer(
            inputCol=column,
            outputCol="label",
            kind="multilabel" if several else "class",
            separator=self.label_separator,
        )
