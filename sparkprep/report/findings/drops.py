"""Findings on rows that were dropped or hold nothing."""

from __future__ import annotations

from collections.abc import Iterator

from sparkprep.accounting.ledger import FILTERED
from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible
from sparkprep.report.findings.finding import MANY_LOST, Finding
from sparkprep.report.lengths import lengths, packing_fill, total_ledger
from sparkprep.report.wording import REASONS, counted, percent, quoted, were

LOOSE_PACKING = 0.9

_MENDS = {
    "invalid_encoding": "Check `--encoding`.",
    "invalid_utf8": "If the file is in another encoding, name it: often `--encoding cp1252`.",
    "length_ratio": "Check that the two sides are aligned, or raise `--max-ratio`.",
    "new_label": "`--extend` gives new labels ids of their own.",
    "no_assistant_token": "If they were cut before the first reply, raise `--length`.",
    "template_error": "Correct the conversations, or give another `--chat-template`.",
    "template_mismatch": "Give a `--chat-template` that prints all of a conversation.",
    "no_pairs": "A lower `--min-count`, or a higher `--subsample`, leaves more words in a row.",
}

_ASKED_FOR = ("duplicate", "length_ratio", "no_pairs", "no_output")  # Losing some this way is the point.

_CURATING = {
    "LanguageFilter": "Check `--language`.",
    "QualityFilter": "These rules are meant for whole documents, not single lines. `--threshold` changes a limit.",
    "Decontaminator": "Check that `--decontaminate` does not name the input itself.",
    "NearDeduplicator": "If they only share a template, raise `--similarity`.",
}

_RUNNING_TEXT = ("lm", "mlm", "skipgram", "curate")  # Blank lines separate paragraphs there.


def of_drops(manifest: Manifest) -> Iterator[Finding]:
    ledger = total_ledger(manifest)
    curated = {
        r: _CURATING[step.stage]
        for step in ledger.steps
        if step.stage in _CURATING
        for r in step.rows_dropped
    }
    for reason, rows in ledger.rows_dropped.items():
        if reason == "too_long" and lengths(manifest):
            continue
        if reason == FILTERED:  # The user asked for just that, and the summary counts them.
            continue
        if reason == "empty_text" and manifest.task in _RUNNING_TEXT and rows <= ledger.rows_kept:
            continue
        share, why = rows / max(1, ledger.rows_read), REASONS.get(reason, visible(reason).replace("_", " "))
        examples = (e for split in manifest.splits.values() for e in split.profile.examples.get(reason, ()))
        place = next((f"One is at {quoted(place, 120)}." for place, _ in examples if place), "")
        details = (split.profile.details.get(reason) for split in manifest.splits.values())
        if detail := next(filter(None, details), None):
            place = f"{place.removesuffix('.') or 'For one'}: {quoted(detail, 200)}."
        if reason in curated:  # The summary counts them all, and the report has examples.
            if share > 0.5:
                fact = f"One rule, `{reason}`, dropped {counted(rows, 'row')} ({percent(share)}): {why}."
                yield Finding(True, fact, f"{curated[reason] * bool(manifest.task)} {place}".strip())
            continue
        mend = _MENDS.get(reason, "") if manifest.task else ""
        # Another finding advises --min-count 2, so this one does not ask for less.
        if mend and reason == "no_pairs" and (manifest.options.get("min_count") or 1) <= 2:
            mend = "A higher `--subsample` leaves more words in a row."
        yield Finding(
            share > (0.5 if reason in _ASKED_FOR else MANY_LOST) or reason.startswith("invalid_"),
            f"{counted(rows, 'row')} ({percent(share)}) {were(rows)} dropped: {why}.",
            f"{mend} {place * (reason not in _ASKED_FOR)}".strip(),
        )
    empty = max((int(each.counts[each.values == 0].sum()) for each in lengths(manifest)), default=0)
    if empty:
        yield Finding(
            empty > MANY_LOST * ledger.rows_read,
            f"{counted(empty, 'row')} had no tokens at all.",
            "Such a sample is only padding. Filter empty texts out"
            + " with `--where`" * bool(manifest.task)
            + ".",
        )
    if rows := ledger.noted("rows_without_label"):
        yield Finding(
            False,
            f"{counted(rows, 'row')} ({percent(rows, ledger.rows_read)}) had no label.",
            "They are kept, for prediction.",
        )
    if (fill := packing_fill(manifest).get("train", 1)) < LOOSE_PACKING:
        mend = "`--pack concat` fills them all, by cutting documents." * (
            manifest.options.get("pack") == "best-fit"
        )
        yield Finding(False, f"The training blocks are {percent(fill)} full.", mend)
