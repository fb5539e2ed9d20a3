"""What the tasks with classes or tags share."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import sparkprep
from sparkprep.errors import ParameterError, shorten
from sparkprep.tasks.column_inference import Inputs
from sparkprep.tasks.options import PIPELINE, setting
from sparkprep.tasks.recipe import Recipe

_SIGNED = ({"-1", "1"}, {"-1", "0", "1"})
_LIST = re.compile(r"""\[\s*(['"\d]|np\.|\]).*(?<=\])|\[['"].*""", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class Labelled(Recipe):
    no_label: str | None = setting(
        PIPELINE,
        "A placeholder, such as -1, that means that a row has no label. '' says that there is none.",
        None,
        "VALUE",
    )

    def settled_by(self, fitted: list[Any]) -> dict[str, Any]:
        """Only all the labels together show whether -1 is a class."""
        if self.has("tags"):
            return {}
        for stage in (each for each in fitted if isinstance(each, sparkprep.LabelIndexerModel)):
            counts = dict(zip(map(str, stage.vocabulary.tokens), stage.vocabulary.counts, strict=True))
            odd = next(filter(_LIST.fullmatch, counts), None)
            if odd and self.name == "classify" and not self.has("label_type"):
                raise ParameterError(
                    f"The label {shorten(odd)} looks like a list. If a row may have several classes, write each "
                    "list as JSON and pass --label-type multi. If it is one class, pass --label-type class."
                )
            trained = {label for label, count in counts.items() if count}
            none = next((label for label in ("-100", "-1") if label in counts), None)
            if none is None or self.no_label is not None or (none == "-1" and trained in _SIGNED):
                continue
            if none not in trained:
                return {"no_label": none}
            raise ParameterError(
                f"Some training rows have the label {none}. If it means that there is no label, pass --no-label "
                f"{none}. If it is a label like any other, pass --no-label ''."
            )
        return {}

    def deduplicator(self, inputs: Inputs) -> Any:
        return super().deduplicator(inputs).setNoLabel(self.no_label)
