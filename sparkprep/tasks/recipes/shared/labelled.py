"""What the tasks with classes or tags share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from sparkprep.tasks.column_inference import Inputs
from sparkprep.tasks.options import PIPELINE, setting
from sparkprep.tasks.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Labelled(Recipe):
    no_label: str | None = setting(
        PIPELINE, "A placeholder, such as -1, that means that a row has no label.", None, "VALUE"
    )

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        value = given.get("no_label")
        return super().checked({**given, "no_label": str(value) if isinstance(value, Real) else value})

    def deduplicator(self, inputs: Inputs) -> Any:
        return super().deduplicator(inputs).setNoLabel(self.no_label)
