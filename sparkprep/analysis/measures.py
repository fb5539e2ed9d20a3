"""A dataset's figures, from its manifest: lengths, dropped rows, words and labels."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sparkprep.accounting.ledger import Ledger, StepLedger
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.ragged import Ints, is_list
from sparkprep.dataset.manifest import Manifest
from sparkprep.tokenizers.pretrained import PretrainedTokenizer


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


# What each stage dropped or changed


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
        losses.append(Loss(stages[places[reason]] if reason in places else "Reading", reason, rows, left))
    return losses


def items_hit(manifest: Manifest) -> list[tuple[str, int]]:
    """The benchmark items that rows matched, each with its number of rows, the most first."""
    return sum(tallies(manifest, "items").values(), Counter()).most_common()


def commonest_lines(manifest: Manifest) -> list[tuple[str, int]]:
    """The commonest of the repeated lines that were removed, each with its number of rows."""
    lines = sum(tallies(manifest, "lines").values(), Counter[str]())
    return sorted(lines.items(), key=lambda each: (-each[1], each[0]))


def by_value(manifest: Manifest) -> list[tuple[str, Ledger]]:
    """The ledger for each value of --by, the commonest first, and then for the rest."""
    by = manifest.findings.get("by", {})
    found = sorted(by.get("values", {}).items(), key=lambda each: (-each[1]["rows_read"], each[0]))
    found += [(f"({name})", by[name]) for name in ("others", "missing") if name in by]
    return [(value, Ledger(**totals)) for value, totals in found]


def changes(manifest: Manifest, stage: str) -> dict[str, int]:
    """The notes of a stage, summed over the splits. For a stage that edits text, they count its edits."""
    steps = (step for step in total_ledger(manifest).steps if step.stage == stage)
    return dict(sum((Counter(step.notes) for step in steps), Counter()))


# Vocabularies, and how much of the text they cover

_GIVEN = ("pipeline", "vocab", "source_vocab", "target_vocab")  # With these, the counts come from other text.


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

    @property
    def seen_once(self) -> int:
        return int((self.counts == 1).sum())

    def covering(self, share: float) -> int | None:
        """The fewest words that cover this share of the tokens."""
        size = int(np.searchsorted(self.coverage, share)) + 1
        return size if size <= len(self.counts) else None


def vocabularies(manifest: Manifest) -> list[WordCoverage]:
    """One for each vocabulary, however many columns share it."""
    shared: dict[Vocabulary, list[str]] = {}
    for name, column in manifest.columns.items():
        if column.role == "ids" and column.vocabulary is not None:
            shared.setdefault(column.vocabulary, []).append(name)
    steps = manifest.splits["train"].ledger.steps if "train" in manifest.splits else []
    looked_up = [step.tokens_in for step in steps if step.stage == "WordIndexer"]
    if len(shared) == 1:
        looked_up = [sum(looked_up)]
    if len(looked_up) != len(shared) or any(manifest.options.get(name) for name in _GIVEN):
        looked_up = [0] * len(shared)
    return [
        # Words are counted before rows are cut or dropped, so there may be more than were looked up.
        WordCoverage(columns, vocabulary, max(tokens, int(vocabulary.counts.sum())) if tokens else None)
        for (vocabulary, columns), tokens in zip(shared.items(), looked_up, strict=True)
    ]


def unknown_tokens(ledger: Ledger) -> int:
    return ledger.tokens_unknown + ledger.tokens_dropped.get("unknown_word", 0)


def unknown_rate(ledger: Ledger) -> float:
    return unknown_tokens(ledger) / max(1, ledger.tokens_read)


def unknown_words(manifest: Manifest) -> list[tuple[Any, int]]:
    """The commonest first, over all splits and columns. The counts come from a sample."""
    total = sum(tallies(manifest, "unknown").values(), Counter[Any]())
    return sorted(total.items(), key=lambda item: (-item[1], str(item[0])))


# How often each label or tag comes in each split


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
    def numbered(self) -> dict[int, int]:
        """The id of each label that is a whole number."""
        pairs = zip(self.vocabulary.words.to_pylist(), self.vocabulary.word_ids.tolist(), strict=True)
        return {int(word): id_ for word, id_ in pairs if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", str(word))}

    @property
    def untrained(self) -> list[str]:
        """Labels that only the other splits have."""
        if "train" not in self.counts:
            return []
        # A tally keeps only the most frequent labels, so the vocabulary's counts are checked too.
        words, counts = self.vocabulary.words.to_pylist(), self.vocabulary.counts[self.vocabulary.word_ids]
        unseen = {str(word) for word, count in zip(words, counts, strict=True) if not count}
        return [name for name in self.names if name in unseen and not self.counts["train"][name]]


def balances(manifest: Manifest) -> list[Balance]:
    words = [column.vocabulary for column in manifest.columns.values() if column.role == "ids"]
    # Tags are counted before they are cut and padded, under a name that need not be stored.
    earlier = [name for name in tallies(manifest, "labels") if name not in manifest.columns]
    found = []
    for name, column in manifest.columns.items():
        if column.role not in ("label", "multilabel", "targets") or column.vocabulary in [None, *words]:
            continue
        source = earlier.pop(0) if earlier and name not in tallies(manifest, "labels") else name
        counts = {
            split: tally
            for split, each in manifest.splits.items()
            if (tally := each.profile.tallies.get("labels", {}).get(source))
        }
        if counts and column.vocabulary is not None:
            found.append(
                Balance(name, "tag" if column.role == "targets" else "label", column.vocabulary, counts)
            )
    return found
