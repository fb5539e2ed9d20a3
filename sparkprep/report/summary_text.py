"""The summary that ends a job, as plain text that needs no colour."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from sparkprep.analysis.findings import shown_findings
from sparkprep.analysis.measures import Figures, unknown_tokens
from sparkprep.analysis.wording import chosen, counted, percent
from sparkprep.dataset.commit import REPORT
from sparkprep.dataset.manifest import DROPPED, Manifest
from sparkprep.display import aligned, text_table, visible
from sparkprep.redaction import redacted
from sparkprep.storage import split_query

_EDITS = {"Trimmed": "QualityFilter", "Masked": "PiiMasker", "Removed": "RepeatedLineRemover"}
_FINDINGS = 4  # If there is an HTML report, minor findings beyond this many are left to it.


def summary(manifest: Manifest, path: str | None, seconds: float | None = None) -> str:
    """Describe the dataset at `path` and any problems found in it. For a preview, `path` is None."""
    figures = Figures(manifest)
    noun = "block" if figures.block else "sample"
    samples = counted(sum(split.rows for split in manifest.splits.values()), noun)
    what = f"{samples}{f' for {manifest.task}' if manifest.task else ''}"
    took = "" if seconds is None else f" in {_duration(seconds)}"
    path = path and redacted(path)
    if path is None:
        title = f"Preview{took}: {what}, from part of the input. Nothing was written."
    else:
        title = f"{path} holds {what}." if seconds is None else f"Wrote {what} to {path}{took}."
    examples = [*_examples(figures)] if path is None else []
    blocks = [[title], _table(manifest, noun), aligned([*_facts(figures)]), _by_value(figures), examples]
    blocks.append(_advice(manifest, path))
    if path is not None:
        folder = split_query(path)[0].rstrip("/")
        report = [("Report", f"{folder}/{REPORT}")] if manifest.task else []
        if manifest.dropped:
            report.append(("Dropped", f"{folder}/{DROPPED}"))
        spark = manifest.versions.get("spark")
        report.append(("Ran on", f"Spark {spark}" if spark else "one machine, without Spark"))
        split = "train" if "train" in manifest.splits else next(iter(manifest.splits), "train")
        path, split = (json.dumps(text, ensure_ascii=False) for text in (path, split))
        blocks.append(aligned([*report, ("Load it", f"data = sparkprep.load({path}, split={split})")]))
    return "\n\n".join("\n".join(map(visible, block)) for block in blocks if block)


def _advice(manifest: Manifest, path: str | None) -> list[str]:
    lines, found = [], shown_findings(manifest)
    always = sum(finding.severity == "serious" for finding in found) + len(manifest.findings.get("notes", ()))
    shown = len(found) if path is None or not manifest.task else max(_FINDINGS, always)
    for finding in found[:shown]:
        lines.append(f"  {'!' if finding.severity == 'serious' else '-'} {finding.message}")
        if finding.remedy:
            lines.append(f"    {finding.remedy}")
    if found[shown:]:
        lines.append(f"  - The report has {counted(len(found) - shown, 'more note')}.")
    return [line.replace("`", "") for line in lines]


def _table(manifest: Manifest, noun: str) -> list[str]:
    rows: list[list[object]] = [["", f"{noun}s", "rows read", "dropped", "tokens read", "dropped", "unknown"]]
    for name, split in manifest.splits.items():
        ledger = split.ledger
        numbers = [split.rows, ledger.rows_read, sum(ledger.rows_dropped.values()), ledger.tokens_read]
        shares = [sum(ledger.tokens_dropped.values()), unknown_tokens(ledger)]
        cells = [f"{n:,} ({percent(n, ledger.tokens_read)})" if n else "0" for n in shares]
        rows.append([name, *numbers, *cells])
        for unit, place in (("rows", 3), ("tokens", 5), ("tokens", 6)):
            if unit in ledger.untracked:
                rows[-1][place] = "not known"
    if manifest.task == "curate":  # It makes no tokens.
        rows = [row[:4] for row in rows]
    return text_table(rows)


def _by_value(figures: Figures) -> list[str]:
    if not (found := figures.by_value):
        return []
    rows: list[list[object]] = [
        [figures.facts["by"]["column"], "rows read", "kept", "characters read", "kept"]
    ]
    reasons = ["dropped"]
    for value, each in found:
        rows.append(
            [visible(value, 40), each.rows_read, each.rows_kept, each.characters_read, each.characters_kept]
        )
        reasons.append(", ".join(f"{n:,} {_plain(reason)}" for reason, n in each.rows_dropped.items()))
    return [f"{line}  {why}".rstrip() for line, why in zip(text_table(rows), reasons, strict=True)]


def _examples(figures: Figures) -> Iterator[str]:
    """A preview has no report, so it shows here what each rule would drop."""
    for loss in figures.funnel:
        yield f"  Would drop {counted(loss.rows, 'row')} as {loss.reason}, such as"
        found = [
            each for split in figures.splits.values() for each in split.profile.examples.get(loss.reason, ())
        ]
        yield from (f"    {place}: {visible(text, 100)}" for place, text in found[:2])
    if lines := figures.lines:
        yield "  Would remove repeated lines, such as"
        yield from (f"    in {counted(rows, 'row')}: {visible(line, 100)}" for line, rows in lines[:5])


def _facts(figures: Figures) -> Iterator[tuple[str, str]]:
    if picked := chosen(figures.manifest):
        yield "Chose", picked.replace("`", "")
    if starts := figures.facts.get("starts"):
        yield "Held out", ", ".join(f"{name} from {time}" for name, time in starts.items())
    yield "Columns", ", ".join(figures.manifest.columns)
    for words in figures.vocabularies:
        origin = ", from a subword tokenizer" if words.pretrained else ""
        which = f" for {words.columns[0]}" if len(figures.vocabularies) > 1 else ""
        yield "Vocabulary", counted(len(words.vocabulary), "id") + origin + which
    for balance in figures.balances:
        yield (
            f"{balance.noun.title()}s",
            f"{len(balance.vocabulary):,}: {visible(', '.join(balance.names), 64)}",
        )
    for each in figures.lengths:
        which = f"{each.column}: " if len(figures.lengths) > 1 else ""
        limit = f"{each.limit:,}; " if each.limit else ""
        yield "Length", f"{which}{limit}the median row has {each.keeping(50):,}, the longest {each.longest:,}"
    if shares := ", ".join(f"{name} {share:.2%} full" for name, share in figures.fill.items()):
        yield "Packing", f"blocks of {figures.block:,}; {shares}"
    ledger, lost = figures.total, {loss.reason: loss.rows for loss in figures.funnel}
    if cleaned := figures.changes("TextCleaner"):
        yield "Cleaned", ", ".join(f"{_plain(kind)} in {counted(n, 'text')}" for kind, n in cleaned.items())
    edits = {name: figures.changes(stage) for name, stage in _EDITS.items()}
    for name, counts in (edits | {"Rows lost": lost, "Tokens lost": ledger.tokens_dropped}).items():
        if counts:
            yield name, ", ".join(f"{n:,} {_plain(reason)}" for reason, n in counts.items())
    if figures.facts.get("uncounted_filter"):
        yield "Not counted", "the rows that Spark filtered out at the source (--where)"
    if gone := sum(ledger.characters_dropped.values()):
        read = ledger.characters_read
        yield "Characters", f"{read:,} read; {gone:,} ({percent(gone, read)}) in dropped rows"
    if figures.untokenized and ledger.tokens_read:
        covered = counted(ledger.rows_read - figures.untokenized, "row")
        yield (
            "Tokens",
            f"are counted in {covered}, not in the {figures.untokenized:,} dropped before tokenizing",
        )


def _plain(reason: str) -> str:
    return re.sub("^(masked|cleaned)_", "", reason).replace("_", " ")


def _duration(seconds: float) -> str:
    """
    >>> _duration(3.14), _duration(200), _duration(7300)
    ('3.1 s', '3 min 20 s', '2 h 1 min')
    """
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"
