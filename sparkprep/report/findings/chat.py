"""Findings on conversations."""

from __future__ import annotations

from collections.abc import Iterator

from sparkprep.dataset.manifest import Manifest
from sparkprep.report.findings.finding import Finding
from sparkprep.report.lengths import total_ledger
from sparkprep.report.wording import counted


def of_chat(manifest: Manifest) -> Iterator[Finding]:
    if texts := sum(step.notes.get("texts_like_messages", 0) for step in total_ledger(manifest).steps):
        yield Finding(
            True,
            f"{counted(texts, 'text')} in the prompts or replies spelled a list of messages, and each was taken "
            "for the words of one turn.",
            "If they are messages, store them as lists in JSON or Parquet, and give them no `schema`.",
        )
