"""What a task adds to a write's manifest: its options, its facts and its findings."""

from __future__ import annotations

import json
from dataclasses import asdict, replace
from typing import Any

from sparkprep.dataset.manifest import Manifest
from sparkprep.finding import serious
from sparkprep.kernels.hiding import hidden_texts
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
        *([unused_note(sources.unused)] if sources.unused else []),
    ]
    if refreshed:
        facts |= refreshed.facts(manifest)
        findings += [serious("splits_changed", each) for each in refreshed.split_warnings(recipe, manifest)]
    shown = hidden_texts(fitted.masking, (each.message for each in findings))
    # A finding that an earlier release stored has no code, so it is known by its message.
    reported = {
        message: each._replace(message=message) for each, message in zip(findings, shown, strict=True)
    }
    own = {
        name: fact for name, fact in facts.items() if name not in ("inputs", "chosen", "splitting", "by")
    }  # These are read back.
    facts |= json.loads(*hidden_texts(fitted.masking, [json.dumps(own)]))
    options = manifest.options if task.appending else task.options(recipe, fitted.masking)
    return replace(manifest, task=recipe.name, options=options, findings=facts, reported=[*reported.values()])
