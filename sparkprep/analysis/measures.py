"""A dataset's figures, from its manifest: lengths, dropped rows, words and labels."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sparkprep.accounting.ledger import FILTERED, Ledger
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.ragged import Ints, is_list
from sparkprep.dataset.manifest import Manifest
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

_GIVEN = ("vocab", "source_vocab", "target_vocab")  # With these, the counts come from other text.
_NOUNS = {"label": "label", "multilabel": "label", "targets": "tag"}  # By a column's role.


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


@dataclass(frozen=True)
class Loss:
    stage: str
    reason: str
    rows: int
    left: int  # The rows after this loss and all before it.


@dataclass(frozen=True)
class WordCoverage:
    columns: list[str]
    vocabulary: Vocabulary
    tokens: int | None  # The number of training tokens, if the vocabulary was counted on them.

    @property
    def pretrained(self) -> bool:
        return isinstance(self.vocabulary, PretrainedTokenizer)

    @cached_property
    def counts(self) -> Ints:
        """The counts of the words that occurred, in descending order."""
        counts = self.vocabulary.counts
        return np.sort(counts[counts > 0])[::-1]

    @cached_property
    def coverage(self) -> Any:
        """`coverage[n - 1]` is the share of the tokens that the n most frequent words cover."""
        return np.cumsum(self.counts) / (self.tokens or max(1, int(self.counts.sum())))

    def covering(self, share: float) -> int | None:
        """The fewest words that cover this share of the tokens."""
        size = int(np.searchsorted(self.coverage, share)) + 1
        return size if size <= len(self.counts) else None


@dataclass(frozen=True)
class Balance:
    column: str
    noun: str  # "label" or "tag"
    vocabulary: Vocabulary
    counts: dict[str, Counter[str]]  # By split, for those that have labels.

    @property
    def names(self) -> list[str]:
        """The commonest in training first."""
        total, train = sum(self.counts.values(), Counter[str]()), self.counts.get("train", Counter())
        return sorted(total, key=lambda name: (-train[name], -total[name], name))

    @property
    def totals(self) -> dict[str, int]:
        return {split: counts.total() for split, counts in self.counts.items()}

    @property
    def largest_share(self) -> float:
        return max(max(counts.values()) / counts.total() for counts in self.counts.values())

    @property
    def untrained(self) -> list[str]:
        """Labels that only the other splits have."""
        if "train" not in self.counts:
            return []
        # A tally keeps only the most frequent labels, so the vocabulary's counts are checked too.
        words, counts = self.vocabulary.words.to_pylist(), self.vocabulary.counts[self.vocabulary.word_ids]
        unseen = {str(word) for word, count in zip(words, counts, strict=True) if not count}
        return [name for name in self.names if name in unseen and not self.counts["train"][name]]


class Figures:
    """What the findings, the summary and the report draw on. Unless it says otherwise, a figure covers all splits."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.task, self.options = manifest, manifest.task, manifest.options
        self.splits, self.facts = manifest.splits, manifest.findings
        self.is_reused = "original" in self.facts or bool(self.options.get("pipeline"))  # Its pipeline is.
        ledgers = [split.ledger for split in self.splits.values()]
        # Steps are listed, not summed, since splits may run different ones.
        self.total = sum((replace(ledger, steps=[]) for ledger in ledgers), Ledger())
        self.total.steps = [step for ledger in ledgers for step in ledger.steps]
        self.selected = self.total.rows_read - self.total.rows_dropped.get(FILTERED, 0)  # By --where.
        self.untokenized = sum(sum(ledger.rows_untokenized.values()) for ledger in ledgers)  # Rows.

        steps = ((name, step) for name, split in self.splits.items() for step in split.ledger.steps)
        self.packers = {name: s for name, s in steps if s.stage == "SequencePacker" and s.rows_out}
        self.block: int | None = None  # The room in a block, if the samples are packed.
        self.fill: dict[str, float] = {}  # By split, the share of the blocks' positions that hold a token.
        for name, packer in self.packers.items():
            room = packer.tokens_out + packer.notes.get("padding", 0)
            self.block, self.fill[name] = room // packer.rows_out, packer.tokens_out / room

        # Benchmark items that rows matched, and a sample of unknown words. Each has its count, the largest first.
        self.items = sum(self.tallies("items").values(), Counter[str]()).most_common()
        unknown = sum(self.tallies("unknown").values(), Counter[Any]())
        self.unknown = sorted(unknown.items(), key=lambda item: (-item[1], str(item[0])))

        lines = sum(self.tallies("lines").values(), Counter[str]())  # The repeated ones that were removed.
        self.lines = sorted(lines.items(), key=lambda each: (-each[1], each[0]))

    @cached_property
    def by_value(self) -> list[tuple[str, Ledger]]:
        """The ledger for each value of --by, the commonest first, and then for the rest."""
        by = self.facts.get("by", {})
        found = sorted(by.get("values", {}).items(), key=lambda each: (-each[1]["rows_read"], each[0]))
        found += [(f"({name})", by[name]) for name in ("others", "missing") if name in by]
        return [(value, Ledger(**totals)) for value, totals in found]

    def tallies(self, kind: str) -> dict[str, Counter]:
        """The tallies of one kind, by column."""
        found: dict[str, Counter] = {}
        for split in self.splits.values():
            for column, counts in split.profile.tallies.get(kind, {}).items():
                found.setdefault(column, Counter()).update(counts)
        return {column: counts for column, counts in found.items() if counts}

    def changes(self, stage: str) -> Counter[str]:
        """The notes of a stage. For a stage that edits text, they count its edits."""
        return sum((Counter(step.notes) for step in self.total.steps if step.stage == stage), Counter())

    @cached_property
    def lengths(self) -> list[Lengths]:
        found = self.tallies("lengths")
        alone = len(found) == 1
        stored = [name for name, c in self.manifest.columns.items() if c.role == "ids" and is_list(c.type)]
        if found and len(stored) == 1 and (self.task or alone):
            # A task may cut twice. Only the first cut sees the rows as they came.
            found = {stored[0]: next(iter(found.values()))}
        return [self._measure(name, counts, alone) for name, counts in found.items()]

    def _measure(self, name: str, tally: Counter, alone: bool) -> Lengths:
        values, counts = np.array(sorted(tally.items()), np.int64).T
        width = self.manifest.columns[name].width if name in self.manifest.columns else None
        asked = self.facts.get("chosen", {}).get("length", self.options.get("length"))
        is_unlimited = (self.options.get("pack"), self.options.get("too_long")) == ("documents", "window")
        limit = width or (asked if isinstance(asked, int) and not is_unlimited else None) or self.block
        fates = {
            "cut": self.total.noted("rows_cut"),
            "split": self.total.noted("rows_split"),
            "dropped": sum(step.rows_dropped.get("too_long", 0) for step in self.total.steps),
        }
        fate = max(fates, key=fates.__getitem__)
        # Tallies round large lengths. The ledger is exact, but it does not tell columns apart.
        long = fates[fate] if alone else int(counts[values > limit].sum()) if limit else 0
        padding, width = None, None if self.block else width  # Blocks have `fill`.
        if width and fate == "split":
            windows = sum(split.rows for split in self.splits.values())
            overlap = (windows - int(counts.sum())) * (self.options.get("stride") or 0)
            padding = max(0.0, 1 - (int(values @ counts) + overlap) / max(1, windows * width))
        elif width and (kept := counts * (values <= width) if fate == "dropped" else counts).any():
            padding = 1 - int(np.minimum(values, width) @ kept) / (int(kept.sum()) * width)
        return Lengths(name, values, counts, limit, long, fate, padding)

    @cached_property
    def funnel(self) -> list[Loss]:
        """In the order of the pipeline. Within a stage, the largest loss comes first."""
        stages = list(dict.fromkeys(["Reading", *(step.stage for step in self.total.steps)]))
        blamed = {reason: step.stage for step in reversed(self.total.steps) for reason in step.rows_dropped}
        drops = [(blamed.get(r, "Reading"), r, rows) for r, rows in self.total.rows_dropped.items()]
        losses, left = [], self.total.rows_read
        for stage, reason, rows in sorted(drops, key=lambda drop: (stages.index(drop[0]), -drop[2])):
            left -= rows
            losses.append(Loss(stage, reason, rows, left))
        return losses

    @cached_property
    def vocabularies(self) -> list[WordCoverage]:
        """One for each vocabulary, however many columns share it."""
        shared: dict[Vocabulary, list[str]] = {}
        for name, column in self.manifest.columns.items():
            if column.role == "ids" and column.vocabulary is not None:
                shared.setdefault(column.vocabulary, []).append(name)
        steps = self.splits["train"].ledger.steps if "train" in self.splits else []
        looked_up = [step.tokens_in for step in steps if step.stage == "WordIndexer"]
        if len(shared) == 1:
            looked_up = [sum(looked_up)]
        if len(looked_up) != len(shared) or self.is_reused or any(map(self.options.get, _GIVEN)):
            looked_up = [0] * len(shared)
        return [
            # Words are counted before rows are cut or dropped, so there may be more than were looked up.
            WordCoverage(columns, vocabulary, max(tokens, int(vocabulary.counts.sum())) if tokens else None)
            for (vocabulary, columns), tokens in zip(shared.items(), looked_up, strict=True)
        ]

    @cached_property
    def balances(self) -> list[Balance]:
        """How often each label or tag comes in each split."""
        columns, tallied = self.manifest.columns, self.tallies("labels")
        words = [each.vocabulary for each in self.vocabularies]
        # Tags are counted before they are cut and padded, under a name that need not be stored.
        earlier = [name for name in tallied if name not in columns]
        found = []
        for name, column in columns.items():
            if column.role not in _NOUNS or column.vocabulary is None or column.vocabulary in words:
                continue
            source = earlier.pop(0) if earlier and name not in tallied else name
            own = {split: s.profile.tallies.get("labels", {}).get(source) for split, s in self.splits.items()}
            if counts := {split: tally for split, tally in own.items() if tally}:
                found.append(Balance(name, _NOUNS[column.role], column.vocabulary, counts))
        return found


def unknown_tokens(ledger: Ledger) -> int:
    return ledger.tokens_unknown + ledger.tokens_dropped.get("unknown_word", 0)
