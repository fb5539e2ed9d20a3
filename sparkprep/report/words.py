"""Each vocabulary of words, how much of the text it covers, and what it misses."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sparkprep.accounting.ledger import Ledger
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.ragged import Ints
from sparkprep.dataset.manifest import Manifest
from sparkprep.report.lengths import tallies
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

_GIVEN = ("pipeline", "vocab", "source_vocab", "target_vocab")  # With these, the counts come from other text.


@dataclass(frozen=True)
class Words:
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


def vocabularies(manifest: Manifest) -> list[Words]:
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
        Words(columns, vocabulary, max(tokens, int(vocabulary.counts.sum())) if tokens else None)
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
