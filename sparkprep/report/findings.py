"""What someone about to train should know, each with the option that mends it."""

from __future__ import annotations

import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import pyarrow.compute as pc

from sparkprep.columnar.ragged import is_string
from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible
from sparkprep.report.labels import Balance, balances
from sparkprep.report.lengths import Lengths, block_length, lengths, packing_fill, total_ledger
from sparkprep.report.wording import REASONS, counted, percent, quoted, setting, some, were
from sparkprep.report.words import Words, unknown_rate, unknown_tokens, unknown_words, vocabularies

MANY_LOST = 0.02  # Of rows. Above what `--length auto` cuts, with room for the other splits.
MANY_UNKNOWN = 0.05
MUCH_PADDING = 0.5
LOOSE_PACKING = 0.9
IMBALANCE = 20

_MENDS = {
    "invalid_encoding": "Check `--encoding`.",
    "invalid_utf8": "If the file is in another encoding, name it: often `--encoding cp1252`.",
    "length_ratio": "Check that the two sides are aligned, or raise `--max-ratio`.",
    "new_label": "`--extend` gives new labels ids of their own.",
    "no_assistant_token": "If they were cut before the first reply, raise `--length`.",
    "no_pairs": "A lower `--min-count`, or a higher `--subsample`, leaves more words in a row.",
}
_ASKED_FOR = ("duplicate", "length_ratio", "no_pairs", "no_output")  # Losing some this way is the point.
_RUNNING_TEXT = ("lm", "skipgram")  # Blank lines part its paragraphs.


class Finding(NamedTuple):
    """Options and code stand in backticks."""

    serious: bool
    fact: str
    mend: str = ""


def findings(manifest: Manifest) -> list[Finding]:
    """The serious ones first."""
    found = [*_splits(manifest), *_lengths(manifest), *_drops(manifest), *_unknown(manifest)]
    for words in (every := vocabularies(manifest)):
        found += _vocabulary(manifest, words, f" of {quoted(words.columns[0])}" * (len(every) > 1))
    for balance in balances(manifest):
        found += _labels(manifest, balance)
    found += [Finding(True, visible(warning).replace("`", "'")) for warning in manifest.warnings]
    return sorted([*found, *_remarks(manifest)], key=lambda finding: not finding.serious)


def chosen(manifest: Manifest) -> str:
    """The options that the job picked by itself, each in backticks."""
    return " ".join(
        setting(manifest, name, shlex.quote(visible(value, 60).replace("`", "'")))
        for name, value in manifest.findings.get("chosen", {}).items()
        if name == "length" or not manifest.options.get("target")  # Parallel files have no columns to pick.
    )


def _splits(manifest: Manifest) -> Iterator[Finding]:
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


def _lengths(manifest: Manifest) -> Iterator[Finding]:
    every = lengths(manifest)
    if not every:
        return
    enough, longest = max(each.keeping(99) for each in every), max(each.longest for each in every)
    frozen = manifest.options.get("pipeline")
    # A pair that is dropped for one side is never measured on the other.
    about = "about " * (len(every) > 1)
    for each in _too_long(manifest, every):
        share = each.long / max(1, each.rows)
        where = f" of {quoted(each.column)}" * (len(every) > 1 and each.fate != "dropped")
        rows = f"{percent(share)} of rows{where} ({each.long:,})"
        limit = f"{each.limit:,} tokens" if each.limit else "the length"
        if each.fate == "split":
            further = "blocks" if block_length(manifest) else "windows"
            if manifest.options.get("pack") != "concat":  # That cuts rows of any length.
                yield Finding(False, f"{rows} were longer than {limit}, and go on in further {further}.")
            continue
        if frozen:
            mend = "The length is that of `--pipeline`. Another one needs a run without it."
        elif each.limit is None or enough > each.limit:
            mend = f"{setting(manifest, 'length', enough)} keeps {about}99% whole."
        else:
            mend = f"{setting(manifest, 'length', longest)} keeps {about}all of them whole."
        what = f"cut at {limit}" if each.fate == "cut" else f"dropped for being longer than {limit}"
        yield Finding(share > MANY_LOST, f"{rows} were {what}.", mend)
    padded = [each.padding for each in every if each.padding is not None]
    if padded and (padding := sum(padded) / len(padded)) > MUCH_PADDING:
        if manifest.task in ("lm", "chat") and not frozen:
            mend = f"`--pack{' best-fit' * (manifest.task == 'lm')}` fills the rows with further samples."
        elif not frozen and 0 < enough <= 0.75 * max(each.limit or 0 for each in every):
            mend = f"{setting(manifest, 'length', enough)} still keeps {about}99% of rows whole."
        else:
            mend = "`batches(trim=True, group_by_length=True)` leaves most of it out in training."
        yield Finding(False, f"{percent(padding)} of the stored positions are padding.", mend)


def _too_long(manifest: Manifest, every: list[Lengths]) -> list[Lengths]:
    long = [each for each in every if each.long]
    if len(long) > 1 and long[0].fate == "dropped":  # A row goes as a whole, whichever side was too long.
        return [replace(every[0], long=sum(each.long for each in long))]
    return long


def _drops(manifest: Manifest) -> Iterator[Finding]:
    ledger = total_ledger(manifest)
    for reason, rows in ledger.rows_dropped.items():
        if reason == "too_long" and lengths(manifest):
            continue
        if reason == "empty_text" and manifest.task in _RUNNING_TEXT and rows <= ledger.rows_kept:
            continue
        share, why = rows / max(1, ledger.rows_read), REASONS.get(reason, visible(reason).replace("_", " "))
        examples = (e for split in manifest.splits.values() for e in split.profile.examples.get(reason, ()))
        place = next((f"One is at {quoted(place, 120)}." for place, _ in examples if place), "")
        yield Finding(
            share > (0.5 if reason in _ASKED_FOR else MANY_LOST) or reason.startswith("invalid_"),
            f"{counted(rows, 'row')} ({percent(share)}) {were(rows)} dropped: {why}.",
            f"{_MENDS.get(reason, '') if manifest.task else ''} {place * (reason not in _ASKED_FOR)}".strip(),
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


def _unknown(manifest: Manifest) -> Iterator[Finding]:
    ledger, options = total_ledger(manifest), manifest.options
    commonest = [word for word, _ in unknown_words(manifest)[:5]]
    named = f" The commonest: {some(commonest)}." if commonest else ""
    if original := manifest.findings.get("original"):
        now, before = unknown_rate(ledger), original["tokens_unknown"] / max(1, original["tokens_read"])
        yield Finding(
            now > before + MANY_UNKNOWN,
            f"{percent(now)} of tokens are unknown, against {percent(before)} in "
            f"{quoted(original['path'], 120)}.{named}",
            "`--extend` adds new words after the old ids." if commonest and not options.get("extend") else "",
        )
        return
    if options.get("vectors"):
        rate = unknown_rate(ledger)
        lower = not options.get("lowercase") and any(str(word) != str(word).lower() for word in commonest)
        mend = "If the vectors are of lower-case words, pass `--lowercase`." * lower
        missing = f" The commonest words without one: {some(commonest)}." if commonest else ""
        yield Finding(
            rate > 2 * MANY_UNKNOWN, f"The vectors cover {percent(1 - rate)} of tokens.{missing}", mend
        )
        return
    if not unknown_tokens(ledger):
        return
    rates = {name: unknown_rate(split.ledger) for name, split in manifest.splits.items()}
    worst = max(rates, key=rates.__getitem__)
    if rates[worst] > MANY_UNKNOWN:
        fact = f"{percent(rates[worst])} of the tokens in {visible(worst)} are unknown.{named}"
        serious = (
            manifest.task != "skipgram" or rates[worst] > 4 * MANY_UNKNOWN
        )  # It drops rare words by design.
        yield Finding(serious, fact, _fewer_unknown(manifest, rates.get("train", 0) > rates[worst] / 2))


def _fewer_unknown(manifest: Manifest, in_training: bool) -> str:
    every, options = vocabularies(manifest), manifest.options
    if any(words.pretrained for words in every):
        return "This tokenizer lacks the text's characters. Choose one made for its language."
    if in_training:
        capped = any(len(words.vocabulary.words) == options.get("max_words") for words in every)
        if capped:
            return "Raise `--max-words`."
        if (options.get("min_count") or 1) > 1:
            return "Lower `--min-count`."
        if not manifest.task:
            return "Raise `maxWords`, lower `minCount`, or fit the vocabulary on this text."
    if not manifest.task:
        return "A `SubwordTokenizer` spells any word."
    if manifest.task == "skipgram":
        return "More training text has more of the words."
    lower = "`--lowercase` merges spellings, and " * (options.get("lowercase") is False)
    return f"{lower}{'a' if lower else 'A'} subword `--tokenizer MODEL` spells any word."


def _vocabulary(manifest: Manifest, words: Words, which: str) -> Iterator[Finding]:
    size, once = len(words.counts), words.seen_once
    if not words.tokens or size < 100:
        return
    spellings = words.vocabulary.words
    long = is_string(spellings.type) and pc.mean(pc.binary_length(spellings)).as_py() > 30
    if once > 0.8 * size and long and manifest.task != "tag" and not manifest.options.get("tokens_col"):
        option = setting(manifest, "tokenizer" if manifest.task else "mode", "char")
        yield Finding(
            True,
            f"Most words{which} are long and come once, as when a script has no spaces.",
            f"{option} splits such text.",
        )
    elif size > once > size / 3 and words.coverage[size - once - 1] > 1 - MANY_UNKNOWN:
        yield Finding(
            False,
            f"{percent(once, size)} of the words{which} come only once in training.",
            f"{setting(manifest, 'min_count', 2)} leaves {counted(size - once, 'word')}, which cover "
            f"{percent(words.coverage[size - once - 1])} of tokens.",
        )


def _labels(manifest: Manifest, balance: Balance) -> Iterator[Finding]:
    noun, train = balance.noun, balance.counts.get("train")
    if untrained := balance.untrained:
        yield Finding(
            True,
            f"{counted(len(untrained), noun)} never come{'s' * (len(untrained) == 1)} in train: {some(untrained)}.",
            f"A model cannot learn such a {noun}. Correct its spelling, or add training rows that have it.",
        )
    spellings = defaultdict(list)
    for name in balance.names:
        spellings[_meaning(name)].append(name)
    if alike := next((names for names in spellings.values() if len(names) > 1), None):
        yield Finding(
            True,
            f"The {noun}s {some(alike)} look alike, but each has its own id.",
            "If they are one, spell them alike.",
        )
    if not train:
        return
    (most, top), (least, bottom) = train.most_common()[0], train.most_common()[-1]
    check = "Check that `--label-col` names the right column." if manifest.task == "classify" else ""
    known, rows = len(balance.vocabulary), manifest.splits["train"].ledger.rows_read
    if len(train) == 1:
        yield Finding(True, f"The only {noun} in train is {quoted(most)}.", check)
    elif noun == "label" and known > max(20, rows / 2) and not manifest.options.get("pipeline"):
        yield Finding(True, f"There are {known:,} labels for {counted(rows, 'training row')}.", check)
    elif noun == "label" and top > IMBALANCE * bottom:
        yield Finding(
            False,
            f"The labels are uneven: {quoted(most)} has {top:,} training rows, and {quoted(least)} has {bottom:,}.",
            "Weight the loss, and judge by a score for each class.",
        )


def _meaning(label: str) -> str | Decimal:
    """
    >>> _meaning("Card  lost.") == _meaning("card lost"), _meaning("１") == _meaning("1E+00")
    (True, True)
    """
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if re.fullmatch(r"[-+]?\d+(\.\d+)?e[-+]\d{1,3}|[-+]?\d+", text):
        return Decimal(text)
    return text.removesuffix(".") or text


def _remarks(manifest: Manifest) -> Iterator[Finding]:
    for column, ids in manifest.findings.get("added", {}).items():
        if ids:
            yield Finding(
                False,
                f"{counted(ids, 'id')} {were(ids)} added to {quoted(column)}.",
                "The old ids are unchanged. A model trained on them needs rows for the new ones.",
            )
    steps = total_ledger(manifest).steps
    if foreign := list(dict.fromkeys(step.stage for step in steps if not step.audited)):
        yield Finding(
            False, f"The ledger does not look inside stages that are not sparkprep's: {some(foreign)}."
        )
