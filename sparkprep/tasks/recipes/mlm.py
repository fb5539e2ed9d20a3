from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sparkprep
from sparkprep.choices import TooLong
from sparkprep.errors import ParameterError, shorten
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, changed, setting
from sparkprep.tasks.recipe import Content, Shaped
from sparkprep.tasks.recipes.shared.subwords import EncodesTexts


@dataclass(frozen=True, kw_only=True)
class Mlm(Shaped, EncodesTexts):
    """Prepare text for a masked language model, such as BERT.

    Each sample has input_ids and length. The loader chooses the tokens to mask.
    """

    name = "mlm"
    example = "sparkprep mlm articles.jsonl out --tokenizer google-bert/bert-base-uncased --length 128"

    text_col: Sequence[str] = setting(
        COLUMNS, "Column of text. Repeat the option to join several columns.", (), "NAME"
    )
    too_long: TooLong = changed(Shaped, "too_long", "window")
    unit: str | None = setting(
        PIPELINE,
        "For plain text files, whether each line or each whole file is one row. By default it is a line, "
        "or a document between end-of-text markers.",
        one_of=("line", "document"),
    )

    @property
    def content(self) -> Content:
        return "fields" if self.text_col[1:] else "text"

    def fetch(self) -> None:
        if self._model.mask_id is None:
            raise ParameterError(
                f"--tokenizer {shorten(self.tokenizer)} has no mask token. If its model predicts the next word, use "
                "sparkprep lm. If not, name one as mask_token in its tokenizer_config.json."
            )

    def reading(self) -> dict[str, Any]:
        return super().reading() | {"unit": "file" if self.unit == "document" else self.unit}

    def inputs(self, header: Header) -> Inputs:
        return header.inputs(header.texts(self.text_col))

    def stages(self, inputs: Inputs) -> list[Any]:
        joining = [sparkprep.TextJoiner(inputCols=inputs.text, outputCol="_text")] if inputs.text[1:] else []
        shape: dict[str, Any] = {"length": self.length, "tooLong": self.too_long, "stride": self.stride}
        columns: dict[str, Any] = {
            "inputCol": "_text" if joining else inputs.text[0],
            "outputCol": "input_ids",
        }
        return [
            *joining,
            sparkprep.SubwordTokenizer(
                lengthCol="length", masked=True, **self.encoding_options, **columns, **shape
            ),
        ]

    def stored(self, inputs: Inputs) -> list[str]:
        return ["input_ids", "length"]

    def batch_columns(self, inputs: Inputs) -> list[str]:
        return [*super().batch_columns(inputs), "labels"]
