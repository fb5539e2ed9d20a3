from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, setting
from sparkprep.tasks.recipe import Content, Recipe


@dataclass(frozen=True, kw_only=True)
class Curate(Recipe):
    """A dirty corpus to a clean one: the rows that survive, as text that any task reads."""

    name = "curate"
    example = "sparkprep curate crawl/ out --clean --language en --quality gopher --near-dedupe"

    text_col: Sequence[str] = setting(COLUMNS, "Column of text. May repeat.", (), "NAME")
    keep_col: Sequence[str] = setting(
        COLUMNS, "Keep this column beside the text, in place of all the others. May repeat.", (), "NAME"
    )
    unit: str = setting(
        PIPELINE, "A row of plain text is a line, or a whole file.", "line", one_of=("line", "document")
    )

    @property
    def content(self) -> Content:
        return "fields" if self.text_col[1:] else "text"

    def reading(self) -> dict[str, Any]:
        return super().reading() | {"unit": "line" if self.unit == "line" else "file"}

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
