"""What someone about to train should know, derived from a manifest, each with the option that mends it.

In a message or a remedy, options and code stand in backticks. docs/report.md lists the codes.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sparkprep.accounting.ledger import FILTERED
from sparkprep.analysis.measures import Figures, Lengths
from sparkprep.analysis.vocabulary_findings import of_labels, of_unknown_words, of_vocabularies, unknown_share
from sparkprep.analysis.wording import REASONS, counted, percent, quoted, setting, some, were
from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible
from sparkprep.finding import Finding, note, serious, serious_first, serious_if

MANY_LOST = 0.02  # Of rows. Above what `--length auto` cuts, with room for the other splits.
FAR = 1.5  # Times more, or fewer, samples than were asked for.
FEW = 5  # Samples. A smaller difference is not worth a finding.
MUCH_PADDING = 0.5
WORTH_CUTTING = 0.75  # A shorter length is advised only if it is at most this share of the longer one.
LOOSE_PACKING = 0.9
MUCH_DRIFT = 0.25  # Beyond what chance would give.
_NO_ROWS = "No row of the input went to it. Hold out a larger fraction, or use smaller rows, such as lines."

_MENDS = {
    "invalid_encoding": "Check `--encoding`.",
    "invalid_utf8": "If the file is in another encoding, name it: often `--encoding cp1252`.",
    "length_ratio": "Check that the two sides are aligned, or raise `--max-ratio`.",
    "new_label": "`--extend` gives new labels ids of their own.",
    "no_assistant_token": "If they were cut before the first reply, raise `--length`.",
    "template_error": "Correct the conversations, or give another `--chat-template`.",
    "template_mismatch": "Give a `--chat-template` that prints all of a conversation.",
    "no_pairs": "A higher `--subsample` leaves more words in a row.",
}
# Losing some rows this way is the point.
_ASKED_FOR = ("duplicate", "length_ratio", "no_pairs", "no_output", "marked_bad", "held_out")
_CURATING = {
    "LanguageFilter": "Check `--language`.",
    "QualityFilter": "These rules are meant for whole documents, not single lines. `--threshold` changes a limit.",
    "Decontaminator": "Check that `--decontaminate` does not name the input itself.",
    "NearDeduplicator": "If they only share a template, raise `--similarity`.",
}
_RUNNING_TEXT = ("lm", "mlm", "skipgram", "curate")  # Blank lines separate paragraphs there.
_PACKING: dict[str | None, str] = {"lm": "--pack best-fit", "chat": "--pack"}
_NEVER_SHORTENED = (*_PACKING, "retrieval")  # No finding advises them a shorter length.

MEASURES = {
    "rows": "The number of rows kept",
    "samples": "The number of samples",
    "dropped": "The share of rows dropped",
    "truncated": "The share of rows truncated",
    "unknown": "The share of unknown tokens",
    "overlap": "The share of texts in two splits",
    "word_drift": "The drift in words",
    "label_drift": "The drift in labels",
    "length_drift": "The drift in lengths",
    "fewer_rows": "The fall in the number of rows",
}


def measures(manifest: Manifest) -> dict[str, float | None]:
    """None stands for one that could not be taken. Those that compare are absent if there was no earlier data."""
    figures = Figures(manifest)
    ledger, overlaps = figures.total, figures.facts.get("overlap") or ()
    read = figures.selected
    cut = [each.long / max(1, each.rows) for each in figures.lengths if each.fate == "cut"]
    return {
        "rows": ledger.shown("rows_kept"),
        "samples": sum(split.rows for split in manifest.splits.values()),
        "dropped": None if "rows" in ledger.untracked else (read - ledger.rows_kept) / max(1, read),
        "truncated": min(1.0, max(cut, default=0.0)),
        "unknown": None if "tokens" in ledger.untracked else unknown_share(figures),
        "overlap": max((_overlap_share(figures, each) for each in overlaps), default=0.0),
    } | {code: distance and distance[0] for code, distance in figures.facts.get("drift", {}).items()}


def findings(manifest: Manifest) -> list[Finding]:
    """The job's own findings and the derived ones: the serious first, then the job's notes, then the rest."""
    figures, found = Figures(manifest), [each for each in manifest.reported if each.severity == "note"]
    for check in (
        _of_splits,
        _of_lengths,
        _of_drops,
        _of_drift,
        of_unknown_words,
        of_vocabularies,
        of_labels,
    ):
        found += check(figures)
    found += [each for each in manifest.reported if each.severity == "serious"]
    return serious_first([*found, *_of_curation(figures), *_of_chat(figures), *_of_pipeline(figures)])


def shown_findings(manifest: Manifest) -> list[Finding]:
    """As `findings`, for display. A backtick in a job's message is the user's text, and marks no option."""
    return [
        each._replace(message=each.message.replace("`", "'")) if each in manifest.reported else each
        for each in findings(manifest)
    ]


def _of_splits(figures: Figures) -> Iterator[Finding]:
    for name, split in figures.splits.items():
        if not split.rows:
            mend = "Every row was dropped." if split.ledger.rows_read else _NO_ROWS
            yield serious("empty_split", f"The split {quoted(name)} has no samples.", mend)
    yield from _of_shares(figures)
    if overlaps := figures.facts.get("overlap"):
        pairs = [(each["texts"], " and ".join(map(visible, each["splits"]))) for each in overlaps]
        (texts, pair), more = pairs[0], "".join(f"; {count:,} in {names}" for count, names in pairs[1:])
        fact = f"{counted(texts, 'text')} {'is' if texts == 1 else 'are'} in both {pair}"
        mend = "Scores will look too good. Remove them from one side"
        if figures.options.get("split_time"):
            mend += ", as `--near-dedupe` does"
        elif any(isinstance(figures.options.get(name), str) for name in ("validation", "test")):
            mend += ", or hold out a fraction, as with `--test 0.1`"
        share = max(_overlap_share(figures, each) for each in overlaps)
        yield serious("overlap", f"{fact}{_such_as(overlaps[0])}{more}.", f"{mend}.", share)
    conflicts = figures.facts.get("conflicts") or {}
    if texts := conflicts.get("texts"):
        fact = f"{counted(texts, 'text')} {'comes' if texts == 1 else 'come'} with different labels"
        mend = "Correct the labels"
        if figures.task == "classify":
            mend += ", or put all of a text's labels in one row and pass `--label-type multi`"
        yield serious("label_conflicts", f"{fact}{_such_as(conflicts)}.", f"{mend}.", texts)


def _overlap_share(figures: Figures, overlap: dict[str, Any]) -> float:
    """The texts that two splits share, as a share of the smaller one's rows."""
    rows = [split.ledger.rows_kept for name, split in figures.splits.items() if name in overlap["splits"]]
    return overlap["texts"] / max(1, overlap["texts"], min(rows, default=0))


def _such_as(found: dict[str, object]) -> str:
    return f", such as {quoted(str(found['example']).strip())}" if found.get("example") else ""


def _of_shares(figures: Figures) -> Iterator[Finding]:
    """One finding, on the split that is furthest from its share."""
    asked = {name: share for name, share in figures.facts.get("shares", {}).items() if name in figures.splits}
    if not asked:
        return
    training = "train" if "train" in figures.splits else next(iter(figures.splits))
    asked[training] = 1 - sum(asked.values())
    sizes = {name: figures.splits[name].rows for name in asked}
    total = sum(sizes.values())
    factors = {
        name: max(size, wanted) / max(min(size, wanted), 0.5)
        for name, size in sizes.items()
        if abs(size - (wanted := asked[name] * total)) >= FEW
    }
    if max(factors.values(), default=0) > FAR:
        name = max(factors, key=factors.__getitem__)
        fact = f"The split {quoted(name)} has {percent(sizes[name], total)} of the samples ({sizes[name]:,})"
        seed = setting(figures.manifest, "seed")
        mend = f"A group stays whole, as do equal texts and the samples of one row. Try another {seed}."
        if figures.options.get("split_time"):
            mend = "Rows with the same time stay together. Give `--split-time` a finer column."
        elif figures.options.get("split_by"):
            mend += " Or give `--split-by` a finer column."
        elif figures.options.get("stratify") is False:
            mend = "`--stratify` holds out the asked share of each label."
        yield serious(
            "split_size", f"{fact}, though {percent(asked[name])} was asked for.", mend, sizes[name]
        )


def _of_lengths(figures: Figures) -> Iterator[Finding]:
    every = figures.lengths
    long = [each for each in every if each.long]
    if len(long) > 1 and long[0].fate == "dropped":  # A row goes as a whole, whichever side was too long.
        long = [replace(every[0], long=sum(each.long for each in long))]
    for each in long:
        share = each.long / max(1, each.rows)
        where = f" of {quoted(each.column)}" if len(every) > 1 and each.fate != "dropped" else ""
        rows = f"{percent(share)} of rows{where} ({each.long:,})"
        limit = f"{each.limit:,} tokens" if each.limit else "the length"
        if each.fate == "dropped" and len({other.limit for other in every}) > 1:
            limit = "their lengths"
        if each.fate != "split":
            what = f"cut at {limit}" if each.fate == "cut" else f"dropped for being longer than {limit}"
            fact, mend, severity = f"{rows} were {what}.", _longer(figures), serious_if(share > MANY_LOST)
            yield Finding(
                "truncated" if each.fate == "cut" else "dropped", severity, fact, mend, min(1.0, share)
            )
        elif figures.options.get("pack") != "concat":  # That cuts rows of any length.
            parts = "blocks" if figures.block else "windows"
            fact = f"{rows} were longer than {limit}, and were split into several {parts}."
            yield note("rows_split", fact, value=each.long)
    padded = [each.padding for each in every if each.padding is not None]
    if padded and (padding := sum(padded) / len(padded)) > MUCH_PADDING:
        yield note("padding", f"{percent(padding)} of the stored positions are padding.", _shorter(figures))


def _aims(columns: list[Lengths]) -> tuple[int, int]:
    """The length that keeps 99% of the rows whole, and the one that all advice aims at, so that none undoes another."""
    enough, longest = max(each.keeping(99) for each in columns), max(each.longest for each in columns)
    return enough, longest if enough > WORTH_CUTTING * longest else enough


def _longer(figures: Figures) -> str:
    if figures.is_reused:
        return "The length is the earlier dataset's. To change it, run without `--pipeline` or `--append`."
    by_option: dict[str, list[Lengths]] = {}
    for each in figures.lengths:
        by_option.setdefault("query_length" if each.column == "query_ids" else "length", []).append(each)
    settings, kept = [], "all of them"
    for option, own in by_option.items():
        (enough, best), longest = _aims(own), max(each.longest for each in own)
        if any(each.long and enough > (each.limit or 0) for each in own):
            settings.append(setting(figures.manifest, option, enough))
            kept = "99%"
        elif any(each.long for each in own) and (best == longest or figures.task in _NEVER_SHORTENED):
            settings.append(setting(figures.manifest, option, longest))
    # A pair that is dropped for one side is never measured on the other.
    about = "about " if len(figures.lengths) > 1 else ""
    return f"{' with '.join(settings)} keeps {about}{kept} whole." if settings else ""


def _shorter(figures: Figures) -> str:
    (_, best), limit = _aims(figures.lengths), max(each.limit or 0 for each in figures.lengths)
    if not figures.is_reused:
        if figures.task in _PACKING:
            return f"`{_PACKING[figures.task]}` fills the rows with further samples."
        if figures.task not in _NEVER_SHORTENED and 0 < best <= WORTH_CUTTING * limit:
            about = "about " if len(figures.lengths) > 1 else ""
            return f"{setting(figures.manifest, 'length', best)} still keeps {about}99% of rows whole."
    return "`batches(trim=True, group_by_length=True)` leaves most of it out in training."


def _of_drops(figures: Figures) -> Iterator[Finding]:
    ledger, profiles = figures.total, [split.profile for split in figures.splits.values()]
    curated = {r: _CURATING[s.stage] for s in ledger.steps if s.stage in _CURATING for r in s.rows_dropped}
    mends = _MENDS | curated if figures.task else {}
    if mends and (figures.options.get("min_count") or 1) > 2:  # Another finding advises --min-count 2.
        mends["no_pairs"] += " So does a lower `--min-count`."
    read = figures.selected
    for reason, rows in ledger.rows_dropped.items():
        share, why = rows / max(1, read), REASONS.get(reason, visible(reason).replace("_", " "))
        # The user asked for these, and the summary counts them.
        if reason == FILTERED or (reason in curated and share <= 0.5):
            continue
        if reason == "too_long" and figures.lengths:
            continue
        if reason == "empty_text" and figures.task in _RUNNING_TEXT and rows <= ledger.rows_kept:
            continue
        places = (place for profile in profiles for place, _ in profile.examples.get(reason, ()))
        place = next((f"One is at {quoted(place, 120)}." for place in places if place), "")
        if detail := next(filter(None, (profile.details.get(reason) for profile in profiles)), None):
            place = f"{place.removesuffix('.') or 'For one'}: {quoted(detail, 200)}."
        fact = f"{counted(rows, 'row')} ({percent(share)}) {'was' if rows == 1 else 'were'} dropped: {why}."
        if reason in curated:
            fact = f"One rule, `{reason}`, dropped {counted(rows, 'row')} ({percent(share)}): {why}."
        mend = f"{mends.get(reason, '')} {'' if reason in _ASKED_FOR else place}".strip()
        harmful = share > (0.5 if reason in _ASKED_FOR else MANY_LOST) or reason.startswith("invalid_")
        yield Finding("dropped", serious_if(harmful), fact, mend, share)
    asked = [rows for reason, rows in ledger.rows_dropped.items() if reason in (*curated, *_ASKED_FOR)]
    if sum(asked) > read / 2 >= max(asked, default=0):
        fact = f"Together, {len(asked)} rules dropped {counted(sum(asked), 'row')} ({percent(sum(asked), read)})."
        yield serious("dropped", fact, "Check the input, and the options of curation.", sum(asked) / read)
    if empty := max((int(each.counts[each.values == 0].sum()) for each in figures.lengths), default=0):
        severity, how = (
            serious_if(empty > MANY_LOST * ledger.rows_read),
            " with `--where`" if figures.task else "",
        )
        mend = f"Such a sample is only padding. Filter empty texts out{how}."
        yield Finding("no_tokens", severity, f"{counted(empty, 'row')} had no tokens at all.", mend, empty)
    if rows := ledger.noted("rows_without_label"):
        fact = f"{counted(rows, 'row')} ({percent(rows, ledger.rows_read)}) had no label."
        yield note("no_label", fact, "They are kept, for prediction.", rows)
    if (fill := figures.fill.get("train", 1)) < LOOSE_PACKING:
        is_best_fit = figures.options.get("pack") == "best-fit"
        mend = "`--pack concat` fills them all, by cutting documents." if is_best_fit else ""
        yield note("loose_packing", f"The training blocks are {percent(fill)} full.", mend)


def _of_drift(figures: Figures) -> Iterator[Finding]:
    for code, distance in figures.facts.get("drift", {}).items():
        if distance and distance[0] > MUCH_DRIFT + distance[1]:
            fact = f"{MEASURES[code]} is {percent(distance[0])}, against the earlier data."
            yield serious(code, fact, "Check what has changed in the input.", distance[0])


def _of_curation(figures: Figures) -> Iterator[Finding]:
    if rows := figures.changes("NearDeduplicator")["undecided"]:
        fact = f"{counted(rows, 'row')} stayed without being compared with every similar row."
        mend = "Many different rows share a template. Remove it from the text."
        yield serious("near_duplicates_undecided", fact, mend, rows)
    if items := figures.items:
        fact = f"Rows matched {counted(len(items), 'benchmark item')}, such as {quoted(items[0][0], 160)}."
        yield note("benchmark_matched", fact, value=len(items))
    if short := figures.facts.get("items", {}).get("too_short"):
        fact = f"In `--decontaminate`, {were(short, 'row')} too short to match: under three words."
        yield note("benchmark_too_short", fact, value=short)


# Each code is also the name of a kernel's note, whose count goes in the braces.
_CHAT_NOTES = [
    serious(
        "last_reasoning_left_out",
        "The chat template left out the reasoning of the last reply in {conversation}, so it is not learnt.",
        "To learn it, give a `--chat-template` that prints it.",
    ),
    note(
        "older_reasoning_left_out",
        "The chat template left out the reasoning of {earlier turn}, as it does when the model runs.",
        "To learn it, also end a conversation at each such turn{last}.",
    ),
    serious(
        "tools_left_out",
        "The chat template does not print the tools on offer in {conversation}.",
        "Describe them in the system message, or give a `--chat-template` that prints them.",
    ),
    serious(
        "replies_without_stop",
        "The chat template writes no stop token after the last reply of {conversation}, so that reply does not "
        "teach the model to stop.",
        "Give a `--chat-template` that ends a reply. For GLM models, TRL's training templates do.",
    ),
    note(
        "pairs_without_template",
        "The plain texts of {pair} were joined as they are, though the tokenizer has a chat template.",
        "To make them the user's and the assistant's turns, pass {turns}.",
    ),
    note(
        "rows_without_template",
        "The tokenizer has no chat template, so in {row} the completion follows the prompt with nothing between.",
        "Put any separator in the text, or give a `--chat-template`.",
    ),
]


def _of_chat(figures: Figures) -> Iterator[Finding]:
    # In a preference pair, all of a reply carries loss.
    last = (
        "" if figures.task == "preference" else f", and pass {setting(figures.manifest, 'loss_on', 'last')}"
    )
    turns = "`--as-turns`" if figures.task else "`asTurns=True`"
    for code, severity, fact, mend, _ in _CHAT_NOTES:
        if amount := figures.total.noted(code):
            amounts = {
                unit: counted(amount, unit) for unit in ("conversation", "earlier turn", "pair", "row")
            }
            yield Finding(
                code, severity, fact.format_map(amounts), mend.format(last=last, turns=turns), amount
            )


def _of_pipeline(figures: Figures) -> Iterator[Finding]:
    for column, ids in figures.facts.get("added", {}).items():
        if ids:
            mend = "The old ids are unchanged. A model trained on them needs rows for the new ones."
            yield note("ids_added", f"{were(ids, 'id')} added to {quoted(column)}.", mend, ids)
    if long := figures.tallies("long_texts").get("characters"):
        fact = f"{were(long.total(), 'row')} very long, up to {max(long):,} characters."
        mend = (
            "One such row can take more than 1 GB of a worker's memory. If that is short, split these rows."
        )
        yield note("long_texts", fact, mend, long.total())
    ledger = figures.total
    if names := list(dict.fromkeys(step.stage for step in ledger.steps if not step.audited)):
        fact = f"The ledger does not look inside stages that are not sparkprep's: {some(names)}."
        if added := sum(step.notes.get("tokens_added", 0) for step in ledger.steps if not step.audited):
            fact += f" They added {counted(added, 'token')}, counted as read."
        if ledger.untracked:
            fact += f" How many {' and '.join(ledger.untracked)} were kept after them is not known."
        yield note("unaudited_stages", fact, value=len(names))
    if labels := ledger.noted("new_labels_kept"):
        yield note("new_labels", f"{were(labels, 'label')} new, and got the id of `__unknown`.", value=labels)
