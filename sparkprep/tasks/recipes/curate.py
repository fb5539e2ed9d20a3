from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, setting
from sparkprep.tasks.recipe import Content, Recipe


@dataclass(frozen=True, kw_only=True)
class Curate(Recipe):
    """Clean, filter and deduplicate a corpus.

    The output is still text, which any other task can take as its input.
    """

    name = "curate"
    example = "sparkprep curate crawl/ out --clean --language en --quality gopher --near-dedupe"

    text_col: Sequence[str] = setting(COLUMNS, "Column of text to curate. Can be repeated.", (), "NAME")
    keep_col: Sequence[str] = setting(
        COLUMNS,
        "Keep only this column beside the text. Can be repeated. By default, all columns are kept.",
        (),
        "NAME",
    )
    unit: str | None = setting(
        PIPELINE,
        "For plain text files, whether each line or each whole file is one row. By default it is a line, "
        "or a document between end-of-text markers.",
        one_of=("line", "document"),
    )

    @property
    def content(self) -> Content:
        return "fields" if self.text_col[1:] else "text"

    def reading(self) -> dict[str, Any]:
        return super().reading() | {"unit": "file" if self.unit == "document" else self.unit}

    def inputs(self, header: Header) -> Inputs:
        return header.inputs(header.texts(self.text_col))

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
