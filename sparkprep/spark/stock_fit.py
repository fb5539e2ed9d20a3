"""Where a stage stands in a stock `Pipeline.fit` that has called it. Only the call stack tells."""

from __future__ import annotations

import traceback
from typing import Any

from pyspark.ml import Pipeline

from sparkprep.corpus.segments import flattened


def neighbours(stage: Any) -> tuple[list[Any], list[Any]]:
    """The stages before and after this one. Outside such a fit there are none."""
    found: tuple[list[Any], list[Any]] = [], []
    for frame, _ in traceback.walk_stack(None):  # The outermost pipeline comes last, and holds the others.
        if frame.f_code is Pipeline._fit.__code__:
            stages = list(flattened(frame.f_locals["self"]))
            if stage.uid in (uids := [each.uid for each in stages]):
                found = stages[: uids.index(stage.uid)], stages[uids.index(stage.uid) + 1 :]
    return found
