"""Findings on labels and tags."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from sparkprep.dataset.manifest import Manifest
from sparkprep.report.findings.finding import Finding
from sparkprep.report.labels import Balance
from sparkprep.report.wording import counted, quoted, some

IMBALANCE = 20


def of_labels(manifest: Manifest, balance: Balance) -> Iterator[Finding]:
    noun, train = balance.noun, balance.counts.get("train")
    if untrained := balance.untrained:
        yield Finding(
            True,
            f"{counted(len(untrained), noun)} never come{'s' * (len(untrained) == 1)} in train: {some(untrained)}.",
            f"A model cannot learn such a {noun}. Correct its spelling, or add training rows that have it.",
        )
    spellings = defaultdict(list)
    for name in balance.names:
        spellings[_meaning(name)].append(name)
    if alike := next((names for names in spellings.values() if len(names) > 1), None):
        yield Finding(
            True,
            f"The {noun}s {some(alike)} look alike, but each has its own id.",
            "If they are one, spell them alike.",
        )
    if not train:
        return
    (most, top), (least, bottom) = train.most_common()[0], train.most_common()[-1]
    check = "Check that `--label-col` names the right column." if manifest.task == "classify" else ""
    known, rows = len(balance.vocabulary), manifest.splits["train"].ledger.rows_read
    if len(train) == 1:
        yield Finding(True, f"The only {noun} in train is {quoted(most)}.", check)
    elif noun == "label" and known > max(20, rows / 2) and not manifest.options.get("pipeline"):
        yield Finding(True, f"There are {known:,} labels for {counted(rows, 'training row')}.", check)
    elif noun == "label" and top > IMBALANCE * bottom:
        yield Finding(
            False,
            f"The labels are uneven: {quoted(most)} has {top:,} training rows, and {quoted(least)} has {bottom:,}.",
            "Weight the loss, and judge by a score for each class.",
        )


def _meaning(label: str) -> str | Decimal:
    """
    >>> _meaning("Card  lost.") == _meaning("card lost"), _meaning("１") == _meaning("1E+00")
    (True, True)
    """
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if re.fullmatch(r"[-+]?\d+(\.\d+)?e[-+]\d{1,3}|[-+]?\d+", text):
        return Decimal(text)
    return text.removesuffix(".") or text
