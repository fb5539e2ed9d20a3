"""What someone about to train should know, derived from a manifest, each with the option that mends it.

In a message or a remedy, options and code stand in backticks. docs/report.md lists the codes.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sparkprep.accounting.ledger import FILTERED
from sparkprep.analysis.measures import (
    Lengths,
    balances,
    block_length,
    changes,
    items_hit,
    lengths,
    packing_fill,
    tallies,
    total_ledger,
    vocabularies,
)
from sparkprep.analysis.vocabulary_findings import of_labels, of_unknown_words, of_vocabulary
from sparkprep.analysis.wording import REASONS, counted, percent, quoted, setting, some, were
from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible
from sparkprep.finding import Finding, serious_first, serious_if

MANY_LOST = 0.02  # Of rows. Above what `--length auto` cuts, with room for the other splits.
FAR = 1.5  # Times more, or fewer, samples than were asked for.
FEW = 5  # Samples. A smaller difference is not worth a finding.
MUCH_PADDING = 0.5
WORTH_CUTTING = 0.75  # A shorter length is advised only if it is at most this share of the longer one.
LOOSE_PACKING = 0.9
_NO_ROWS = "No row of the input went to it. Hold out a larger fraction, or use smaller rows, such as lines."


def findings(manifest: Manifest) -> list[Finding]:
    """The job's own findings and the derived ones: the serious first, then the job's notes, then the rest."""
    found = [each for each in manifest.reported if each.severity == "note"]
    found += [*of_splits(manifest), *of_lengths(manifest), *of_drops(manifest), *of_unknown_words(manifest)]
    every = vocabularies(manifest)
    for words in every:
        found += of_vocabulary(manifest, words, f" of {quoted(words.columns[0])}" if len(every) > 1 else "")
    for balance in balances(manifest):
        found += of_labels(manifest, balance)
    found += [each for each in manifest.reported if each.severity == "serious"]
    return serious_first([*found, *of_curation(manifest), *of_chat(manifest), *of_pipeline(manifest)])


def shown_findings(manifest: Manifest) -> list[Finding]:
    """As `findings`, for display. A backtick in a job's message is the user's text, and marks no option."""
    return [
        each._replace(message=each.message.replace("`", "'")) if each in manifest.reported else each
        for each in findings(manifest)
    ]


def of_splits(manifest: Manifest) -> Iterator[Finding]:
    for name, split in manifest.splits.items():
        if not split.rows:
            mend = "Every row was dropped." if split.ledger.rows_read else _NO_ROWS
            yield Finding("empty_split", "serious", f"The split {quoted(name)} has no samples.", mend)
    yield from _of_shares(manifest)
    if overlaps := manifest.findings.get("overlap"):
        (texts, pair), *others = (
            (each["texts"], " and ".join(map(visible, each["splits"]))) for each in overlaps
        )
        more = "".join(f"; {count:,} in {names}" for count, names in others)
        by_path = any(isinstance(manifest.options.get(name), str) for name in ("validation", "test"))
        other_way = ", or hold out a fraction, as with `--test 0.1`" if by_path else ""
        yield Finding(
            "overlap",
            "serious",
            f"{counted(texts, 'text')} {'is' if texts == 1 else 'are'} in both {pair}{_such_as(overlaps[0])}{more}.",
            f"Scores will look too good. Remove them from one side{other_way}.",
            max(_overlap_share(manifest, each) for each in overlaps),
        )
    conflicts = manifest.findings.get("conflicts") or {}
    if texts := conflicts.get("texts"):
        several = (
            "Correct the labels, or put all of a text's labels in one row and pass `--label-type multi`."
        )
        yield Finding(
            "label_conflicts",
            "serious",
            f"{counted(texts, 'text')} {'comes' if texts == 1 else 'come'} with different labels{_such_as(conflicts)}.",
            several if manifest.task == "classify" else "If one is wrong, correct it in the input.",
            texts,
        )


def _overlap_share(manifest: Manifest, overlap: dict[str, Any]) -> float:
    """The texts that two splits share, as a share of the smaller one's rows."""
    rows = [split.ledger.rows_kept for name, split in manifest.splits.items() if name in overlap["splits"]]
    return overlap["texts"] / max(1, overlap["texts"], min(rows, default=0))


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
    if max(factors.values(), default=0) > FAR:
        name = max(factors, key=factors.__getitem__)
        yield Finding(
            "split_size",
            "serious",
            f"The split {quoted(name)} has {percent(sizes[name], total)} of the samples ({sizes[name]:,}), "
            f"though {percent(asked[name])} was asked for.",
            _nearer(manifest),
            sizes[name],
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


def of_lengths(manifest: Manifest) -> Iterator[Finding]:
    every = lengths(manifest)
    if not every:
        return
    enough, longest = max(each.keeping(99) for each in every), max(each.longest for each in every)
    # Both findings aim at this one length, so that neither undoes the other.
    best = longest if enough > WORTH_CUTTING * longest else enough
    frozen = manifest.options.get("pipeline")
    # A pair that is dropped for one side is never measured on the other.
    about = "about " if len(every) > 1 else ""
    for each in _too_long(manifest, every):
        share = each.long / max(1, each.rows)
        where = f" of {quoted(each.column)}" if len(every) > 1 and each.fate != "dropped" else ""
        rows = f"{percent(share)} of rows{where} ({each.long:,})"
        limit = f"{each.limit:,} tokens" if each.limit else "the length"
        if each.fate == "dropped" and len({other.limit for other in every}) > 1:
            limit = "their lengths"
        if each.fate == "split":
            further = "blocks" if block_length(manifest) else "windows"
            if manifest.options.get("pack") != "concat":  # That cuts rows of any length.
                yield Finding(
                    "rows_split",
                    "note",
                    f"{rows} were longer than {limit}, and were split into several {further}.",
                    value=each.long,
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
        yield Finding(
            "truncated" if each.fate == "cut" else "dropped",
            serious_if(share > MANY_LOST),
            f"{rows} were {what}.",
            mend,
            min(1.0, share),
        )
    padded = [each.padding for each in every if each.padding is not None]
    if padded and (padding := sum(padded) / len(padded)) > MUCH_PADDING:
        if manifest.task in ("lm", "chat") and not frozen:
            option = "--pack best-fit" if manifest.task == "lm" else "--pack"
            mend = f"`{option}` fills the rows with further samples."
        elif (
            not frozen
            and manifest.task != "retrieval"
            and 0 < best <= WORTH_CUTTING * max(each.limit or 0 for each in every)
        ):
            mend = f"{setting(manifest, 'length', best)} still keeps {about}99% of rows whole."
        else:
            mend = "`batches(trim=True, group_by_length=True)` leaves most of it out in training."
        yield Finding("padding", "note", f"{percent(padding)} of the stored positions are padding.", mend)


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

# Losing some rows this way is the point.
_ASKED_FOR = ("duplicate", "length_ratio", "no_pairs", "no_output", "marked_bad")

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
                mend = curated[reason] if manifest.task else ""
                fact = f"One rule, `{reason}`, dropped {counted(rows, 'row')} ({percent(share)}): {why}."
                yield Finding("dropped", "serious", fact, f"{mend} {place}".strip(), share)
            continue
        mend = _MENDS.get(reason, "") if manifest.task else ""
        # Another finding advises --min-count 2, so this one does not ask for less.
        if mend and reason == "no_pairs" and (manifest.options.get("min_count") or 1) <= 2:
            mend = "A higher `--subsample` leaves more words in a row."
        yield Finding(
            "dropped",
            serious_if(share > (0.5 if reason in _ASKED_FOR else MANY_LOST) or reason.startswith("invalid_")),
            f"{counted(rows, 'row')} ({percent(share)}) {were(rows)} dropped: {why}.",
            mend if reason in _ASKED_FOR else f"{mend} {place}".strip(),
            share,
        )
    empty = max((int(each.counts[each.values == 0].sum()) for each in lengths(manifest)), default=0)
    if empty:
        how = " with `--where`" if manifest.task else ""
        yield Finding(
            "no_tokens",
            serious_if(empty > MANY_LOST * ledger.rows_read),
            f"{counted(empty, 'row')} had no tokens at all.",
            f"Such a sample is only padding. Filter empty texts out{how}.",
            empty,
        )
    if rows := ledger.noted("rows_without_label"):
        yield Finding(
            "no_label",
            "note",
            f"{counted(rows, 'row')} ({percent(rows, ledger.rows_read)}) had no label.",
            "They are kept, for prediction.",
            rows,
        )
    if (fill := packing_fill(manifest).get("train", 1)) < LOOSE_PACKING:
        is_best_fit = manifest.options.get("pack") == "best-fit"
        mend = "`--pack concat` fills them all, by cutting documents." if is_best_fit else ""
        yield Finding("loose_packing", "note", f"The training blocks are {percent(fill)} full.", mend)


def of_curation(manifest: Manifest) -> Iterator[Finding]:
    if rows := changes(manifest, "NearDeduplicator").get("undecided"):
        yield Finding(
            "near_duplicates_undecided",
            "serious",
            f"{counted(rows, 'row')} stayed without being compared with every similar row.",
            "Many different rows share a template. Remove it from the text.",
            rows,
        )
    if items := items_hit(manifest):
        yield Finding(
            "benchmark_matched",
            "note",
            f"Rows matched {counted(len(items), 'benchmark item')}, such as {quoted(items[0][0], 160)}.",
            value=len(items),
        )
    if short := manifest.findings.get("items", {}).get("too_short"):
        yield Finding(
            "benchmark_too_short",
            "note",
            f"{counted(short, 'row')} of `--decontaminate` {were(short)} too short to match: under three words.",
            value=short,
        )


# Each code is also the name of a kernel's note. Beside each finding is what that note counts.
_CHAT_NOTES = {
    Finding(
        "last_reasoning_left_out",
        "serious",
        "The chat template left out the reasoning of the last reply in {}, so it is not learnt.",
        "To learn it, give a `--chat-template` that prints it.",
    ): "conversation",
    Finding(
        "older_reasoning_left_out",
        "note",
        "The chat template left out the reasoning of {}, as it does when the model runs.",
        "To learn it, also end a conversation at each such turn, and pass {last}.",
    ): "earlier turn",
    Finding(
        "tools_left_out",
        "serious",
        "The chat template does not print the tools on offer in {}.",
        "Describe them in the system message, or give a `--chat-template` that prints them.",
    ): "conversation",
    Finding(
        "replies_without_stop",
        "serious",
        "The chat template writes no stop token after the last reply of {}, so that reply does not teach the "
        "model to stop.",
        "Give a `--chat-template` that ends a reply. For GLM models, TRL's training templates do.",
    ): "conversation",
    Finding(
        "pairs_without_template",
        "note",
        "The plain texts of {} were joined as they are, though the tokenizer has a chat template.",
        "To make them the user's and the assistant's turns, pass {turns}.",
    ): "pair",
    Finding(
        "rows_without_template",
        "note",
        "The tokenizer has no chat template, so in {} the completion follows the prompt with nothing between.",
        "Put any separator in the text, or give a `--chat-template`.",
    ): "row",
}


def of_chat(manifest: Manifest) -> Iterator[Finding]:
    ledger = total_ledger(manifest)
    last = setting(manifest, "loss_on", "last")
    turns = "`--as-turns`" if manifest.task else "`asTurns=True`"
    for (code, severity, message, remedy, _), unit in _CHAT_NOTES.items():
        if amount := ledger.noted(code):
            if manifest.task == "preference":  # All of a reply carries loss there.
                remedy = remedy.replace(", and pass {last}", "")
            message, remedy = message.format(counted(amount, unit)), remedy.format(last=last, turns=turns)
            yield Finding(code, severity, message, remedy, amount)


def of_pipeline(manifest: Manifest) -> Iterator[Finding]:
    for column, ids in manifest.findings.get("added", {}).items():
        if ids:
            yield Finding(
                "ids_added",
                "note",
                f"{counted(ids, 'id')} {were(ids)} added to {quoted(column)}.",
                "The old ids are unchanged. A model trained on them needs rows for the new ones.",
                ids,
            )
    if long := tallies(manifest, "long_texts").get("characters"):
        yield Finding(
            "long_texts",
            "note",
            f"{counted(long.total(), 'row')} {were(long.total())} very long, up to {max(long):,} characters.",
            "One such row can take more than 1 GB of a worker's memory. If memory is short, split these rows.",
            long.total(),
        )
    ledger = total_ledger(manifest)
    if foreign := [step for step in ledger.steps if not step.audited]:
        names = list(dict.fromkeys(step.stage for step in foreign))
        fact = f"The ledger does not look inside stages that are not sparkprep's: {some(names)}."
        if added := sum(step.notes.get("tokens_added", 0) for step in foreign):
            fact += f" They added {counted(added, 'token')}, counted as read."
        if ledger.untracked:
            fact += f" How many {' and '.join(ledger.untracked)} were kept after them is not known."
        yield Finding("unaudited_stages", "note", fact, value=len(names))
    if labels := ledger.noted("new_labels_kept"):
        yield Finding(
            "new_labels",
            "note",
            f"{counted(labels, 'label')} {were(labels)} new, and got the id of `__unknown`.",
            value=labels,
        )
