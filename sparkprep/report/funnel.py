"""The input's rows, step by step: how many each stage dropped, and why."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from sparkprep.dataset.manifest import Manifest
from sparkprep.report.lengths import total_ledger

READING = "Reading"


@dataclass(frozen=True)
class Loss:
    stage: str
    reason: str
    rows: int
    left: int  # The rows after this loss and all before it.


def funnel(manifest: Manifest) -> list[Loss]:
    """Over all splits, in the order of the pipeline. Within a stage, the largest loss comes first."""
    total, places = total_ledger(manifest), dict[str, int]()
    stages = list(dict.fromkeys(step.stage for step in total.steps))
    for step in reversed(total.steps):
        places |= dict.fromkeys(step.rows_dropped, stages.index(step.stage))
    losses, left = [], total.rows_read
    for reason, rows in sorted(
        total.rows_dropped.items(), key=lambda each: (places.get(each[0], -1), -each[1])
    ):
        left -= rows
        losses.append(Loss(stages[places[reason]] if reason in places else READING, reason, rows, left))
    return losses


def items_hit(manifest: Manifest) -> list[tuple[str, int]]:
    """The benchmark items that rows matched, each with its number of rows, the most first."""
    profiles = (split.profile.tallies.get("items", {}) for split in manifest.splits.values())
    return sum((counts for tallies in profiles for counts in tallies.values()), Counter()).most_common()


def changes(manifest: Manifest, stage: str) -> dict[str, int]:
    """The notes of a stage, summed over the splits. For a stage that edits text, they count its edits."""
    steps = (step for step in total_ledger(manifest).steps if step.stage == stage)
    return dict(sum((Counter(step.notes) for step in steps), Counter()))
