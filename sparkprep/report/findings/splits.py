"""Findings on splits: empty ones, and texts that they share."""

from __future__ import annotations

from collections.abc import Iterator

from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible
from sparkprep.report.findings.finding import Finding
from sparkprep.report.wording import counted, quoted


def of_splits(manifest: Manifest) -> Iterator[Finding]:
    for name, split in manifest.splits.items():
        if not split.rows and not manifest.task:  # A task has warned of it.
            mend = "Every row was dropped." if split.ledger.rows_read else "No row of the input went to it."
            yield Finding(True, f"The split {quoted(name)} has no samples.", mend)
    if overlaps := manifest.findings.get("overlap"):
        (texts, pair), *others = (
            (each["texts"], " and ".join(map(visible, each["splits"]))) for each in overlaps
        )
        more = "".join(f"; {count:,} in {names}" for count, names in others)
        by_path = any(isinstance(manifest.options.get(name), str) for name in ("validation", "test"))
        yield Finding(
            True,
            f"{counted(texts, 'text')} {'is' if texts == 1 else 'are'} in both {pair}{_such_as(overlaps[0])}{more}.",
            "Scores will look too good. Remove them from one side"
            + ", or hold out a fraction, as with `--test 0.1`" * by_path
            + ".",
        )
    if (conflicts := manifest.findings.get("conflicts")) and (texts := conflicts["texts"]):
        several = "Correct the labels, or give each text all of its own with `--label-type multi`."
        yield Finding(
            True,
            f"{counted(texts, 'text')} come{'s' * (texts == 1)} with different labels{_such_as(conflicts)}.",
            several if manifest.task == "classify" else "If one is wrong, correct it in the input.",
        )


def _such_as(found: dict[str, object]) -> str:
    return f", such as {quoted(str(found['example']).strip())}" if found.get("example") else ""
