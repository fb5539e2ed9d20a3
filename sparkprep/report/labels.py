"""How often each label or tag comes in each split."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.dataset.manifest import Manifest
from sparkprep.report.lengths import tallies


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
