"""How long the rows were, and what cutting, padding and packing made of them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from sparkprep.accounting.ledger import Ledger, StepLedger
from sparkprep.columnar.ragged import Ints, is_list
from sparkprep.dataset.manifest import Manifest


@dataclass(frozen=True)
class Lengths:
    """One column's rows before cutting, over all splits."""

    column: str
    values: Ints  # The lengths that occur, in ascending order.
    counts: Ints  # The number of rows of each length.
    limit: int | None
    long: int  # The number of rows that were longer than the limit.
    fate: str  # Whether those were "cut", "dropped" or "split".
    padding: float | None  # The share of stored positions. None when rows are not padded.

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def longest(self) -> int:
        return int(self.values[-1])

    def keeping(self, percent: int) -> int:
        """The smallest length that fits `percent` percent of the rows."""
        return int(self.values[np.searchsorted(100 * np.cumsum(self.counts), percent * self.rows)])


def total_ledger(manifest: Manifest) -> Ledger:
    """The sum of all splits' ledgers. Steps are listed, not summed, since splits may run different ones."""
    ledgers = [split.ledger for split in manifest.splits.values()]
    total = sum((replace(ledger, steps=[]) for ledger in ledgers), Ledger())
    total.steps = [step for ledger in ledgers for step in ledger.steps]
    return total


def rows_untokenized(manifest: Manifest) -> int:
    return sum(sum(split.ledger.rows_untokenized.values()) for split in manifest.splits.values())


def tallies(manifest: Manifest, kind: str) -> dict[str, Counter]:
    """The tallies of one kind by column, summed over the splits."""
    found: dict[str, Counter] = {}
    for split in manifest.splits.values():
        for column, counts in split.profile.tallies.get(kind, {}).items():
            found.setdefault(column, Counter()).update(counts)
    return {column: counts for column, counts in found.items() if counts}


def lengths(manifest: Manifest) -> list[Lengths]:
    found = tallies(manifest, "lengths")
    alone = len(found) == 1
    stored = [name for name, c in manifest.columns.items() if c.role == "ids" and is_list(c.type)]
    if found and len(stored) == 1 and (manifest.task or alone):
        # A task may cut twice. Only the first cut sees the rows as they came.
        found = {stored[0]: next(iter(found.values()))}
    return [_measure(manifest, name, counts, alone) for name, counts in found.items()]


def block_length(manifest: Manifest) -> int | None:
    """The room in a block, if the samples are packed."""
    return next((_room(step) // step.rows_out for step in packers(manifest).values()), None)


def packing_fill(manifest: Manifest) -> dict[str, float]:
    """By split, the share of the blocks' positions that hold a token."""
    return {name: step.tokens_out / _room(step) for name, step in packers(manifest).items()}


def packers(manifest: Manifest) -> dict[str, StepLedger]:
    steps = ((name, step) for name, split in manifest.splits.items() for step in split.ledger.steps)
    return {name: step for name, step in steps if step.stage == "SequencePacker" and step.rows_out}


def _room(packer: StepLedger) -> int:
    return packer.tokens_out + packer.notes.get("padding", 0)


def _option_length(manifest: Manifest) -> int | None:
    if (manifest.options.get("pack"), manifest.options.get("too_long")) == ("documents", "window"):
        return None  # Whole documents have no limit.
    length = manifest.findings.get("chosen", {}).get("length", manifest.options.get("length"))
    return length if isinstance(length, int) else None


def _measure(manifest: Manifest, name: str, tally: Counter, alone: bool) -> Lengths:
    values, counts = np.array(sorted(tally.items()), np.int64).T
    width = manifest.columns[name].width if name in manifest.columns else None
    limit, ledger = width or _option_length(manifest) or block_length(manifest), total_ledger(manifest)
    fates = {
        "cut": ledger.noted("rows_cut"),
        "split": ledger.noted("rows_split"),
        "dropped": sum(step.rows_dropped.get("too_long", 0) for step in ledger.steps),
    }
    fate = max(fates, key=fates.__getitem__)
    # Tallies round large lengths. The ledger is exact, but it does not tell columns apart.
    long = fates[fate] if alone else int(counts[values > limit].sum()) if limit else 0
    padding, width = None, None if block_length(manifest) else width  # Blocks have `packing_fill`.
    if width and fate == "split":
        windows = sum(split.rows for split in manifest.splits.values())
        overlap = (windows - int(counts.sum())) * (manifest.options.get("stride") or 0)
        padding = max(0.0, 1 - (int(values @ counts) + overlap) / max(1, windows * width))
    elif width and (kept := counts * (values <= width) if fate == "dropped" else counts).any():
        padding = 1 - int(np.minimum(values, width) @ kept) / (int(kept.sum()) * width)
    return Lengths(name, values, counts, limit, long, fate, padding)
