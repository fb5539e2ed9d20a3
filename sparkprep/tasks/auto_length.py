"""--length auto: the shortest length that keeps 99% of the training rows whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sparkprep.spark.corpus.execution import execute
from sparkprep.spark.corpus.parts import Part
from sparkprep.spark.corpus.segments import segments
from sparkprep.spark.fitting.fit import fit_stages
from sparkprep.tasks.column_inference import Inputs

WHOLE = 0.99
_PROBE = 8  # Lengths are tallied before rows are cut, so a short cut measures them cheaply.


def measured_length(recipe: Any, inputs: Inputs, parts: Sequence[Part]) -> int:
    lenient: dict[str, Any] = {"unknown": "unk"} if getattr(recipe, "unknown", None) == "error" else {}
    lenient |= {"stride": 0} if hasattr(recipe, "stride") else {}
    probe = replace(recipe, length=_PROBE, too_long="keep-head", **lenient)
    stages, columns = fit_stages(probe.stages(inputs), parts), probe.stored(inputs)
    if getattr(recipe, "pack", None):  # The rows that go into the packer are the ones to keep whole.
        columns = [stages.pop().getInputCol()]
    outcome = execute(segments(stages, parts[:1], columns)[-1].work, None)["train"]
    return length_keeping(list(outcome.profile.tallies.get("lengths", {}).values()), WHOLE)


def length_keeping(tallies: Sequence[Counter[int]], share: float) -> int:
    """With several columns, a row may be long in any of them, so their long rows are added up.

    >>> length_keeping([Counter({3: 98, 10: 1, 50: 1})], 0.99)
    10
    """
    spare = (1 - share) * max((tally.total() for tally in tallies), default=0) + 1e-9
    for length, rows in sorted(sum(tallies, Counter()).items(), reverse=True):
        if (spare := spare - rows) < 0:
            return max(length, 1)
    return 1
