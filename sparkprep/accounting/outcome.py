"""What became of one split's rows: in a task, or summed over the tasks that were committed."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from sparkprep.accounting.ledger import Ledger, StepLedger, count
from sparkprep.accounting.profile import Profile

UNAUDITED = "unaudited_stage"


@dataclass
class Outcome:
    ledger: Ledger = field(default_factory=Ledger)
    profile: Profile = field(default_factory=Profile)
    rows: int = 0
    fingerprint: int = 0
    shards: list[dict[str, Any]] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)  # Which of numpy's and numba's the tasks ran.

    def merge(self, other: Outcome) -> None:
        self.ledger += other.ledger
        self.profile.merge(other.profile)
        self.rows += other.rows
        self.fingerprint = (self.fingerprint + other.fingerprint) % 2**64
        self.shards += other.shards
        self.kernels = sorted({*self.kernels, *other.kernels})

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"ledger": self.ledger.to_dict(), "profile": self.profile.to_dict()}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Outcome:
        ledger, profile = Ledger.from_dict(data["ledger"]), Profile.from_dict(data["profile"])
        return replace(cls(**data), ledger=ledger, profile=profile)

    def then(self, stages: list[str], later: Outcome) -> Outcome:
        """This outcome, followed by stages that are not ours and by the `later` steps.

        What those stages lose shows as a difference, and the tokens that they add count as read. Where the
        totals cannot follow the later steps, the ledger says that they are `untracked`.
        """
        first, second = self.ledger, later.ledger
        total = first + Ledger()
        total.steps = [*first.steps, *(StepLedger(stage, audited=False) for stage in stages), *second.steps]
        notes = total.steps[len(first.steps)].notes
        if first.rows_kept == self.rows >= second.rows_read:
            total.rows_kept = second.rows_kept
            for reason, rows in (second.rows_dropped | {UNAUDITED: self.rows - second.rows_read}).items():
                count(total.rows_dropped, reason, rows)
            if not first.characters_read or first.characters_kept >= second.characters_read > 0:
                total.characters_read = first.characters_read or second.characters_read
                total.characters_kept, gone = (
                    second.characters_kept,
                    max(0, first.characters_kept - second.characters_read),
                )
                for reason, size in (second.characters_dropped | {UNAUDITED: gone}).items():
                    count(total.characters_dropped, reason, size)
        elif second.rows_dropped or second.rows_read < self.rows:  # Their rows are no longer the input's.
            notes["rows_untracked"] = 1
        lost = first.tokens_kept - second.tokens_read if first.tokens_read else 0
        if not first.tokens_read or (second.tokens_read and not first.tokens_added):
            count(notes, "tokens_added", max(-lost, 0))
            total.tokens_read = first.tokens_read + max(-lost, 0) if first.tokens_read else second.tokens_read
            total.tokens_kept, total.tokens_added = second.tokens_kept, second.tokens_added
            total.tokens_unknown = second.tokens_unknown or first.tokens_unknown
            for reason, tokens in (second.tokens_dropped | {UNAUDITED: max(lost, 0)}).items():
                count(total.tokens_dropped, reason, tokens)
        elif second.tokens_dropped or second.tokens_read != first.tokens_kept + first.tokens_added:
            notes["tokens_untracked"] = 1  # No later step reads them, or it cannot tell them from padding.
        else:
            total.tokens_added += second.tokens_added
        self.profile.merge(later.profile)
        return Outcome(total, self.profile, later.rows, later.fingerprint, later.shards, later.kernels)


Outcomes = dict[str, Outcome]  # By split.


def chained(first: Outcomes, stages: list[str], later: Outcomes) -> Outcomes:
    """Each split's `Outcome.then`. One that only the later steps make takes its rows from the first split."""
    first = dict(first)
    whole = next((first[name] for name in first if name == "train"), next(iter(first.values())))
    for name in [name for name in later if name not in first]:
        moved, rest = (
            Ledger(steps=[StepLedger(step.stage, step.audited) for step in whole.ledger.steps]),
            vars(whole.ledger),
        )
        for unit in ("rows", "characters", "tokens"):
            amount = min(later[name].ledger[f"{unit}_read"], rest[f"{unit}_kept"])
            for total in (f"{unit}_read", f"{unit}_kept"):
                vars(moved)[total], rest[total] = amount, rest[total] - amount
        first[name] = Outcome(moved, rows=later[name].ledger.rows_read)
        whole.rows -= first[name].rows
    return {name: outcome.then(stages, later.get(name, Outcome())) for name, outcome in first.items()}
