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
from sparkprep.report.wording import counted, quoted, setting, some

IMBALANCE = 20
USUAL_NO_LABELS = (-1, -100)

_FLAGS = ({"0", "1"}, {"false", "true"})
_LIST = re.compile(r"""\[\s*(['"\d]|np\.|\]).*(?<=\])|\[['"].*""", re.DOTALL)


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
            "If they mean the same, spell them the same way.",
        )
    yield from _of_reading(manifest, balance)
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
            "Weight the loss, and evaluate each class separately.",
        )


def _of_reading(manifest: Manifest, balance: Balance) -> Iterator[Finding]:
    """Where the column may mean something other than what it was taken for."""
    noun, numbered, options = balance.noun, balance.numbered, manifest.options
    several = manifest.columns[balance.column].role == "multilabel"

    def read_as(label_type: str, kind: str) -> str:
        return setting(manifest, *(("label_type", label_type) if manifest.task else ("kind", kind)))

    if isinstance(columns := options.get("label_col"), list) and options.get("label_type") not in (
        "multi",
        "flags",
    ):
        yield Finding(
            True,
            f"Of the label columns {some(columns)}, only the last was used.",
            "If each is a class, with 0 or 1 in every row, pass `--label-type multi`.",
        )
    if noun == "label" and (lists := [name for name in balance.names if _LIST.fullmatch(name)]):
        yield Finding(
            True,
            f"Labels such as {quoted(lists[0])} look like lists, but each was read as a single class.",
            "Write each list as complete JSON."
            if several
            else f"To give a row several classes, pass {read_as('multi', 'multilabel')}.",
        )
    if (
        several
        and options.get("label_type") != "flags"
        and {name.lower() for name in balance.names} in _FLAGS
    ):
        yield Finding(
            True,
            f"The lists hold only {some(sorted(balance.names))}, which were read as the names of two "
            "classes.",
            f"If a list has a flag for each class, pass {read_as('flags', 'flags')}.",
        )
    moved = [(value, id_) for value, id_ in numbered.items() if value != id_]
    named = len(balance.vocabulary) - len(numbered) - (noun == "tag" and bool(options.get("pad_tag")))
    if none := next((value for value in USUAL_NO_LABELS if value in numbered), None):
        yield Finding(
            True,
            f"{none} was taken for a {noun} like any other, and has the id {numbered[none]}."
            + " The ids differ from the values." * (len(moved) > 1),
            f"If it stands for no {noun}, pass {setting(manifest, 'no_label', none)}.",
        )
    elif moved and named <= 0 and not (noun == "tag" and options.get("tags")):
        yield Finding(
            True,
            f"The {noun}s are whole numbers, but their ids differ from them: {moved[0][0]} has the id {moved[0][1]}.",
            "To keep the values as ids, list every number from 0 in `--tags`."
            if noun == "tag" and manifest.task
            else "Decode a model's predictions with the dataset's vocabulary.",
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
