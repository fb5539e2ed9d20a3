"""Findings on rows that are too long, and on padding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sparkprep.dataset.manifest import Manifest
from sparkprep.report.findings.finding import MANY_LOST, Finding
from sparkprep.report.lengths import Lengths, block_length, lengths
from sparkprep.report.wording import percent, quoted, setting

MUCH_PADDING = 0.5
WORTH_CUTTING = 0.75  # A shorter length is advised only if it is at most this share of the longer one.


def of_lengths(manifest: Manifest) -> Iterator[Finding]:
    every = lengths(manifest)
    if not every:
        return
    enough, longest = max(each.keeping(99) for each in every), max(each.longest for each in every)
    # Both findings aim at this one length, so that neither undoes the other.
    best = longest if enough > WORTH_CUTTING * longest else enough
    frozen = manifest.options.get("pipeline")
    # A pair that is dropped for one side is never measured on the other.
    about = "about " * (len(every) > 1)
    for each in _too_long(manifest, every):
        share = each.long / max(1, each.rows)
        where = f" of {quoted(each.column)}" * (len(every) > 1 and each.fate != "dropped")
        rows = f"{percent(share)} of rows{where} ({each.long:,})"
        limit = f"{each.limit:,} tokens" if each.limit else "the length"
        if each.fate == "dropped" and len({other.limit for other in every}) > 1:
            limit = "their lengths"
        if each.fate == "split":
            further = "blocks" if block_length(manifest) else "windows"
            if manifest.options.get("pack") != "concat":  # That cuts rows of any length.
                yield Finding(
                    False, f"{rows} were longer than {limit}, and were split into several {further}."
                )
            continue
        if frozen:
            mend = "The length comes from `--pipeline`. To change it, run without that option."
        elif manifest.task == "retrieval":  # A query has a length of its own.
            mend = _retrieval_lengths(manifest, every)
        elif each.limit is None or enough > each.limit:
            mend = f"{setting(manifest, 'length', enough)} keeps {about}99% whole."
        elif best == longest or manifest.task in ("lm", "chat"):
            mend = f"{setting(manifest, 'length', longest)} keeps {about}all of them whole."
        else:
            mend = ""
        what = f"cut at {limit}" if each.fate == "cut" else f"dropped for being longer than {limit}"
        yield Finding(share > MANY_LOST, f"{rows} were {what}.", mend)
    padded = [each.padding for each in every if each.padding is not None]
    if padded and (padding := sum(padded) / len(padded)) > MUCH_PADDING:
        if manifest.task in ("lm", "chat") and not frozen:
            mend = f"`--pack{' best-fit' * (manifest.task == 'lm')}` fills the rows with further samples."
        elif (
            not frozen
            and manifest.task != "retrieval"
            and 0 < best <= WORTH_CUTTING * max(each.limit or 0 for each in every)
        ):
            mend = f"{setting(manifest, 'length', best)} still keeps {about}99% of rows whole."
        else:
            mend = "`batches(trim=True, group_by_length=True)` leaves most of it out in training."
        yield Finding(False, f"{percent(padding)} of the stored positions are padding.", mend)


def _retrieval_lengths(manifest: Manifest, every: list[Lengths]) -> str:
    needed: dict[str, int] = {}
    for each in (each for each in every if each.long):
        option = "query_length" if each.column == "query_ids" else "length"
        enough = each.keeping(99) if each.keeping(99) > (each.limit or 0) else each.longest
        needed[option] = max(needed.get(option, 0), enough)
    settings = " with ".join(setting(manifest, option, value) for option, value in needed.items())
    return f"{settings} keeps about 99% whole."


def _too_long(manifest: Manifest, every: list[Lengths]) -> list[Lengths]:
    long = [each for each in every if each.long]
    if len(long) > 1 and long[0].fate == "dropped":  # A row goes as a whole, whichever side was too long.
        return [replace(every[0], long=sum(each.long for each in long))]
    return long
