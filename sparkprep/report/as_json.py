"""What --json prints of a dataset."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from sparkprep.analysis.findings import measures, shown_findings
from sparkprep.dataset.manifest import Manifest
from sparkprep.finding import Finding


def described(manifest: Manifest, rows: Manifest | None, remarks: Iterable[Finding] = ()) -> dict[str, Any]:
    """The splits are the dataset's. The measures and findings are of `rows`, which may be only its new ones."""
    return {
        "task": manifest.task,
        "splits": {
            name: {"samples": split.rows, "fingerprint": split.fingerprint, **split.ledger.totals()}
            for name, split in manifest.splits.items()
        },
        "measures": measures(rows) if rows else {},
        "findings": listed([*(shown_findings(rows) if rows else ()), *remarks]),
    }


def listed(findings: Iterable[Finding]) -> list[dict[str, Any]]:
    return [each.plain()._asdict() for each in findings]
