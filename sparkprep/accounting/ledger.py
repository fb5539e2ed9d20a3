"""Where every row and token went."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields
from typing import Any, TypeVar

from sparkprep.display import html_block, html_table

T = TypeVar("T", bound="_Counts")
FILTERED = "filtered"  # The reason of the rows that `where` leaves out.


@dataclass
class _Counts:
    def __add__(self: T, other: T) -> T:
        return type(self)(**{f.name: _sum(self[f.name], other[f.name]) for f in fields(self)})

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class StepLedger(_Counts):
    """One step's own balance: in + added = out + dropped, for rows and for tokens.

    `notes` counts what changes no balance, such as the rows that were cut. A stage that is not
    sparkprep's has `audited=False` and no counts, but its notes say what the totals make of it.
    """

    stage: str
    audited: bool = True
    rows_in: int = 0
    rows_added: int = 0
    rows_out: int = 0
    rows_dropped: dict[str, int] = field(default_factory=dict)
    tokens_in: int = 0
    tokens_added: int = 0
    tokens_out: int = 0
    tokens_dropped: dict[str, int] = field(default_factory=dict)
    notes: dict[str, int] = field(default_factory=dict)


@dataclass
class Ledger(_Counts):
    """Counts of what happened to the input. For rows, characters and tokens alike, read = kept + dropped.

    Each `*_dropped` is a dict of counts by reason. A row counts as kept if at least one sample comes from it.
    `tokens_unknown` counts the kept tokens that became the unknown id. `tokens_added` counts padding, BOS,
    EOS and the overlap of windows. Characters are kept or dropped with their whole row, so they show how much
    text was dropped before tokenizing. `steps` has the counts of each stage.

    >>> (Ledger(rows_dropped={"too_long": 1}) + Ledger(rows_dropped={"too_long": 2})).rows_dropped
    {'too_long': 3}
    """

    rows_read: int = 0
    rows_kept: int = 0
    rows_dropped: dict[str, int] = field(default_factory=dict)
    tokens_read: int = 0
    tokens_kept: int = 0
    tokens_dropped: dict[str, int] = field(default_factory=dict)
    tokens_unknown: int = 0
    tokens_added: int = 0
    steps: list[StepLedger] = field(default_factory=list, repr=False)
    characters_read: int = 0
    characters_kept: int = 0
    characters_dropped: dict[str, int] = field(default_factory=dict)

    @property
    def untracked(self) -> list[str]:
        """Which of "rows" and "tokens" could not be counted through a stage that is not sparkprep's.

        Their totals are right only up to that stage, so the numbers finally kept and dropped are unknown.
        """
        return [unit for unit in ("rows", "tokens") if self.noted(f"{unit}_untracked")]

    def shown(self, name: str) -> Any:
        """Return the total called `name`, such as "rows_kept", or None if `untracked` makes it unknown."""
        unit, _, fate = name.replace("characters", "rows").partition("_")
        return None if unit in self.untracked and fate != "read" else self[name]

    def totals(self) -> dict[str, Any]:
        """Return every total by its name, as `shown` gives it."""
        return {each.name: self.shown(each.name) for each in fields(self) if each.name != "steps"}

    @property
    def rows_untokenized(self) -> dict[str, int]:
        """The number of rows dropped before tokenizing, by reason. The token counts do not include these rows."""
        first = next((place for place, step in enumerate(self.steps) if step.tokens_in), len(self.steps))
        later = {reason for step in self.steps[first + 1 :] for reason in step.rows_dropped}
        return {
            r: rows
            for r, rows in self.rows_dropped.items()
            if r not in later and r not in self.tokens_dropped
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Ledger:
        return cls(**{**data, "steps": [StepLedger(**step) for step in data["steps"]]})

    def noted(self, note: str) -> int:
        """Return the total of one of the steps' `notes`, such as "rows_cut"."""
        return sum(step.notes.get(note, 0) for step in self.steps)

    def to_pandas(self, steps: bool = False) -> Any:
        """Return a DataFrame of the counts read, kept and dropped. With `steps`, it has a row for each stage."""
        import pandas as pd  # The loader and serving start faster without it.

        header, rows = self._by_step() if steps else self._by_fate()
        return pd.DataFrame(rows, columns=header, dtype=object).set_index(header[0]).astype("Int64")

    def _repr_html_(self) -> str:
        tables = [self._by_fate(), self._by_step()] if self.steps else [self._by_fate()]
        kept = "an unknown number" if "rows" in self.untracked else f"{self.rows_kept:,}"
        caption = f"{kept} of {self.rows_read:,} rows kept"
        return html_block("Ledger", caption, *(html_table(*table) for table in tables))

    def _by_fate(self) -> tuple[list[str], list[list[Any]]]:
        def dropped(reason: str) -> list[Any]:
            tokens = None if reason in self.rows_untokenized else self.tokens_dropped.get(reason, 0)
            rows, characters = (
                counts.get(reason, 0) for counts in (self.rows_dropped, self.characters_dropped)
            )
            return [f"dropped: {reason}", rows, tokens, characters if rows else None]

        rows = [
            ["read", self.rows_read, self.tokens_read, self.characters_read],
            ["kept", self.rows_kept, self.tokens_kept, self.characters_kept],
            *map(dropped, sorted(self.rows_dropped | self.tokens_dropped)),
            ["kept as unknown", None, self.tokens_unknown, None],
            ["added", None, self.tokens_added, None],
        ]
        for place, unit in enumerate(("rows", "tokens", "rows"), 1):
            for row in rows[1:] if unit in self.untracked else ():
                row[place] = None
        width = 4 if self.characters_read else 3  # Ids have no characters, and older datasets counted none.
        return ["fate", "rows", "tokens", "characters"][:width], [row[:width] for row in rows]

    def _by_step(self) -> tuple[list[str], list[list[Any]]]:
        names = [
            f"{unit}_{what}" for unit in ("rows", "tokens") for what in ("in", "added", "dropped", "out")
        ]
        rows = []
        for step in self.steps:
            counts = [sum(step[name].values()) if "dropped" in name else step[name] for name in names]
            rows.append([step.stage, *(counts if step.audited else [None] * len(names))])
        return ["stage", *names], rows


def count(counts: dict[str, int], reason: str, amount: Any) -> None:
    """Add to a reason's count. A reason that never applies is not listed."""
    if amount:
        counts[reason] = counts.get(reason, 0) + int(amount)


def _sum(left: Any, right: Any) -> Any:
    if isinstance(left, dict):
        return {key: left.get(key, 0) + right.get(key, 0) for key in sorted(left | right)}
    if isinstance(left, list):
        return [a + b for a, b in zip(left, right, strict=True)] if left and right else left or right
    return left if isinstance(left, str | bool) else left + right
