"""What a task adds to a write's manifest: its options, its facts and its findings."""

from __future__ import annotations

import json
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from sparkprep.analysis.drift import Distance, drift
from sparkprep.analysis.measures import Figures
from sparkprep.dataset.manifest import Manifest, read_manifest
from sparkprep.errors import DatasetError
from sparkprep.kernels.hiding import hidden_texts
from sparkprep.tasks.assignment import Assignment
from sparkprep.tasks.inputs import Sources
from sparkprep.tasks.notices import unused_note
from sparkprep.tasks.stages import Ready

_READ_BACK = ("inputs", "chosen", "splitting", "by")  # Later runs use these facts, so they are not masked.


def described(manifest: Manifest, task: Assignment, sources: Sources, fitted: Ready) -> Manifest:
    """The manifest of this run's rows alone. Appended ones are described as those of a refresh are."""
    facts = manifest.findings | {"inputs": asdict(sources.inputs)} | fitted.facts
    findings, options = [*sources.findings, *manifest.reported], task.options(fitted.recipe, fitted.masking)
    if sources.unused:
        facts["unused"] = sources.unused
        findings.append(unused_note(sources.unused))
    if task.original:
        facts |= task.original.facts(manifest)
    if task.original and not task.appending:
        findings += task.original.changed_splits(fitted.recipe, replace(manifest, findings=facts))
    messages = hidden_texts(fitted.masking, (each.message for each in findings))
    reported = [each._replace(message=message) for each, message in zip(findings, messages, strict=True)]
    own = {name: fact for name, fact in facts.items() if name not in _READ_BACK}
    facts |= json.loads(*hidden_texts(fitted.masking, [json.dumps(own)]))
    return replace(
        manifest, task=fitted.recipe.name, options=options, findings=facts, reported=_once(reported)
    )


def compared(rows: Manifest, task: Assignment) -> Manifest:
    """With the drift from the earlier data. Under a gate, that may be the dataset which is to be replaced."""
    assert task.root
    found: dict[str, Any] = {}
    if task.original:
        found = drift(task.original.root, task.original.manifest, task.root, rows)
    if task.gates and not task.appending:
        with suppress(DatasetError):  # There is none, or a damaged one.
            old = read_manifest(task.root)
            kept, before = (Figures(each).total.rows_kept for each in (rows, old))
            found = found or drift(task.root, old, task.root, rows)
            found["fewer_rows"] = Distance(max(0.0, 1 - kept / max(1, before)), 0.0)
    return replace(rows, findings=rows.findings | {"drift": found}) if found else rows


def appended(old: Manifest, joined: Manifest, rows: Manifest) -> tuple[Manifest, Manifest]:
    """The whole dataset, which keeps the options and facts of its first run, and what to judge this run by.

    A split that got no new rows is no fault, and neither are the overlap and conflicts that the dataset had.
    """
    whole = replace(
        joined, reported=_once([*(e for e in joined.reported if e in old.reported), *rows.reported])
    )
    shared = [Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()]
    for counts, manifest in zip(shared, (joined, old), strict=True):
        for each in manifest.findings.get("overlap") or ():
            counts[tuple(each["splits"])] += each["texts"]
    now, before = ((each.findings.get("conflicts") or {}).get("texts", 0) for each in (joined, old))
    facts = rows.findings | {
        "overlap": [{"splits": pair, "texts": texts} for pair, texts in (shared[0] - shared[1]).items()],
        "conflicts": {"texts": now - before},
    }
    splits = {name: split for name, split in rows.splits.items() if split.rows or split.ledger.rows_read}
    return whole, replace(rows, splits=splits or rows.splits, findings=facts)


def _once(findings: list[Any]) -> list[Any]:
    """A finding that an earlier release stored has no code, so it is known by its message."""
    return list({each.message: each for each in findings}.values())
