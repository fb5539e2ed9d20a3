"""Findings on splits: empty ones, those far from their share, and texts that they share."""

from __future__ import annotations

from collections.abc import Iterator

from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible
from sparkprep.report.findings.finding import Finding
from sparkprep.report.wording import counted, percent, quoted

FAR = 1.5  # Times more, or fewer, samples than were asked for.
FEW = 5  # Samples. A smaller difference is not worth a finding.


def of_splits(manifest: Manifest) -> Iterator[Finding]:
    for name, split in manifest.splits.items():
        if not split.rows and not manifest.task:  # A task has warned of it.
            mend = "Every row was dropped." if split.ledger.rows_read else "No row of the input went to it."
            yield Finding(True, f"The split {quoted(name)} has no samples.", mend)
    yield from _of_shares(manifest)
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
        several = (
            "Correct the labels, or put all of a text's labels in one row and pass `--label-type multi`."
        )
        yield Finding(
            True,
            f"{counted(texts, 'text')} come{'s' * (texts == 1)} with different labels{_such_as(conflicts)}.",
            several if manifest.task == "classify" else "If one is wrong, correct it in the input.",
        )


def _of_shares(manifest: Manifest) -> Iterator[Finding]:
    """One finding, on the split that is furthest from its share."""
    asked = {
        name: share for name, share in manifest.findings.get("shares", {}).items() if name in manifest.splits
    }
    if not asked:
        return
    training = "train" if "train" in manifest.splits else next(iter(manifest.splits))
    asked[training] = 1 - sum(asked.values())
    sizes = {name: manifest.splits[name].rows for name in asked}
    total = sum(sizes.values())
    factors = {
        name: max(size, wanted) / max(min(size, wanted), 0.5)
        for name, size in sizes.items()
        if abs(size - (wanted := asked[name] * total)) >= FEW
    }
    if factors and factors[name := max(factors, key=factors.__getitem__)] > FAR:
        yield Finding(
            True,
            f"The split {quoted(name)} has {percent(sizes[name], total)} of the samples ({sizes[name]:,}), "
            f"though {percent(asked[name])} was asked for.",
            _nearer(manifest),
        )


def _nearer(manifest: Manifest) -> str:
    if not manifest.task:
        return "Equal texts, and the rows of a group, share a split. Look for a large group, or try another `seed`."
    if manifest.options.get("split_by"):
        return "A group stays whole, and some are large. Give `--split-by` a finer column, or try another `--seed`."
    if manifest.options.get("stratify") is False:
        return "`--stratify` holds out the asked share of each label."
    return "Equal texts share a split, and so do the samples of one row. Try another `--seed`."


def _such_as(found: dict[str, object]) -> str:
    return f", such as {quoted(str(found['example']).strip())}" if found.get("example") else ""
