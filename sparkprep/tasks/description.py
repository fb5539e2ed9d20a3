"""What a task adds to a write's manifest: its options, its facts and its findings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import pyarrow as pa

from sparkprep.columnar.nested_text import has_text
from sparkprep.dataset.manifest import Manifest
from sparkprep.engine.plan import hidden
from sparkprep.finding import Finding, note, serious
from sparkprep.formats.files.column_names import FILE, listed
from sparkprep.tasks.assignment import Assignment
from sparkprep.tasks.inputs import Sources
from sparkprep.tasks.notices import unused_note
from sparkprep.tasks.stages import Ready


def described(manifest: Manifest, task: Assignment, sources: Sources, fitted: Ready) -> Manifest:
    """A dataset that is appended to keeps the options and facts of its first run."""
    recipe, refreshed = fitted.recipe, None if task.appending else task.original
    facts: dict[str, Any] = {"inputs": asdict(sources.inputs)} | fitted.facts
    if sources.unused:
        facts["unused"] = sources.unused
    facts = facts | manifest.findings if task.appending else manifest.findings | facts
    findings = [
        *sources.findings,
        *manifest.reported,
        *_unmasked(manifest, sources, fitted),
        *([unused_note(sources.unused)] if sources.unused else []),
    ]
    if refreshed:
        facts |= refreshed.facts(manifest)
        findings += [serious("splits_changed", each) for each in refreshed.split_warnings(recipe, manifest)]
    messages = pa.array([each.message.encode(errors="replace").decode() for each in findings], pa.string())
    shown = hidden(fitted.masking, messages).to_pylist()
    # A finding that an earlier release stored has no code, so it is known by its message.
    reported = {
        message: each._replace(message=message) for each, message in zip(findings, shown, strict=True)
    }
    options = manifest.options if task.appending else task.options(recipe)
    return replace(manifest, task=recipe.name, options=options, findings=facts, reported=[*reported.values()])


def _unmasked(manifest: Manifest, sources: Sources, fitted: Ready) -> Iterator[Finding]:
    texts = (FILE, *fitted.recipe.text_columns(sources.inputs))
    others = [name for name in sources.kept if name not in texts and has_text(manifest.columns[name].type)]
    if fitted.recipe.mask_pii and others:
        message = f"--mask-pii masks only the text. These columns are stored as they are: {listed(others)}."
        yield note("unmasked_columns", message)
