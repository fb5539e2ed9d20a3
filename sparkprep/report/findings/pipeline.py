"""Findings on the pipeline: ids that it gained, texts that strain it, and stages that it cannot audit."""

from __future__ import annotations

from collections.abc import Iterator

from sparkprep.dataset.manifest import Manifest
from sparkprep.report.findings.finding import Finding
from sparkprep.report.lengths import tallies, total_ledger
from sparkprep.report.wording import counted, quoted, some, were


def of_pipeline(manifest: Manifest) -> Iterator[Finding]:
    for column, ids in manifest.findings.get("added", {}).items():
        if ids:
            yield Finding(
                False,
                f"{counted(ids, 'id')} {were(ids)} added to {quoted(column)}.",
                "The old ids are unchanged. A model trained on them needs rows for the new ones.",
            )
    if long := tallies(manifest, "long_texts").get("characters"):
        yield Finding(
            False,
            f"{counted(long.total(), 'row')} {were(long.total())} very long, up to {max(long):,} characters.",
            "One such row can take more than 1 GB of a worker's memory. If memory is short, split these rows.",
        )
    ledger = total_ledger(manifest)
    if foreign := [step for step in ledger.steps if not step.audited]:
        names = list(dict.fromkeys(step.stage for step in foreign))
        fact = f"The ledger does not look inside stages that are not sparkprep's: {some(names)}."
        if added := sum(step.notes.get("tokens_added", 0) for step in foreign):
            fact += f" They added {counted(added, 'token')}, counted as read."
        if ledger.untracked:
            fact += f" How many {' and '.join(ledger.untracked)} were kept after them is not known."
        yield Finding(False, fact)
    if labels := ledger.noted("new_labels_kept"):
        yield Finding(False, f"{counted(labels, 'label')} {were(labels)} new, and got the id of `__unknown`.")
