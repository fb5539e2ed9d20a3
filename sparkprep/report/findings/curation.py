"""Findings on what curation found, and on what it could not decide."""

from __future__ import annotations

from collections.abc import Iterator

from sparkprep.dataset.manifest import Manifest
from sparkprep.report.findings.finding import Finding
from sparkprep.report.funnel import changes, items_hit
from sparkprep.report.wording import counted, quoted, were


def of_curation(manifest: Manifest) -> Iterator[Finding]:
    if rows := changes(manifest, "NearDeduplicator").get("undecided"):
        yield Finding(
            True,
            f"{counted(rows, 'row')} stayed without being compared with every similar row.",
            "Many different rows share a template. Remove it from the text.",
        )
    if items := items_hit(manifest):
        yield Finding(
            False,
            f"Rows matched {counted(len(items), 'benchmark item')}, such as {quoted(items[0][0], 160)}.",
        )
    if short := manifest.findings.get("items", {}).get("too_short"):
        yield Finding(
            False,
            f"{counted(short, 'row')} of `--decontaminate` {were(short)} too short to match: under three words.",
        )
