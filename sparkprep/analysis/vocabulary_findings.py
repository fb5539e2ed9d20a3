"""Findings on labels, tags, unknown words and vocabularies."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

import pyarrow.compute as pc

from sparkprep.analysis.measures import (
    Balance,
    WordCoverage,
    total_ledger,
    unknown_rate,
    unknown_tokens,
    unknown_words,
    vocabularies,
)
from sparkprep.analysis.wording import counted, percent, quoted, setting, some
from sparkprep.columnar.ragged import is_string
from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible
from sparkprep.finding import Finding, serious_if

MANY_UNKNOWN = 0.05
IMBALANCE = 20


def of_labels(manifest: Manifest, balance: Balance) -> Iterator[Finding]:
    noun, train = balance.noun, balance.counts.get("train")
    if untrained := balance.untrained:
        come = "comes" if len(untrained) == 1 else "come"
        yield Finding(
            "label_not_in_train",
            "serious",
            f"{counted(len(untrained), noun)} never {come} in train: {some(untrained)}.",
            f"A model cannot learn such a {noun}. Correct its spelling, or add training rows that have it.",
            len(untrained),
        )
    spellings = defaultdict(list)
    for name in balance.names:
        spellings[_meaning(name)].append(name)
    if alike := next((names for names in spellings.values() if len(names) > 1), None):
        yield Finding(
            "labels_alike",
            "serious",
            f"The {noun}s {some(alike)} look alike, but each has its own id.",
            "If they mean the same, spell them the same way.",
            len(alike),
        )
    numbered, options = balance.numbered, manifest.options
    moved = [(value, id_) for value, id_ in numbered.items() if value != id_]
    named = len(balance.vocabulary) - len(numbered) - (noun == "tag" and bool(options.get("pad_tag")))
    if moved and named <= 0 and not (noun == "tag" and options.get("tags")):
        yield Finding(
            "label_ids_differ",
            "serious",
            f"The {noun}s are whole numbers, but their ids differ from them: {moved[0][0]} has the id {moved[0][1]}.",
            "To keep the values as ids, list every number from 0 in `--tags`."
            if noun == "tag" and manifest.task
            else "Decode a model's predictions with the dataset's vocabulary.",
            len(moved),
        )
    if not train:
        return
    (most, top), (least, bottom) = train.most_common()[0], train.most_common()[-1]
    check = "Check that `--label-col` names the right column." if manifest.task == "classify" else ""
    known, rows = len(balance.vocabulary), manifest.splits["train"].ledger.rows_read
    if len(train) == 1:
        yield Finding("one_label", "serious", f"The only {noun} in train is {quoted(most)}.", check)
    elif noun == "label" and known > max(20, rows / 2) and not manifest.options.get("pipeline"):
        yield Finding(
            "many_labels",
            "serious",
            f"There are {known:,} labels for {counted(rows, 'training row')}.",
            check,
            known,
        )
    elif noun == "label" and top > IMBALANCE * bottom:
        yield Finding(
            "labels_uneven",
            "note",
            f"The labels are uneven: {quoted(most)} has {top:,} training rows, and {quoted(least)} has {bottom:,}.",
            "Weight the loss, and evaluate each class separately.",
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


def of_unknown_words(manifest: Manifest) -> Iterator[Finding]:
    ledger, options = total_ledger(manifest), manifest.options
    commonest = [word for word, _ in unknown_words(manifest)[:5]]
    named = f" The commonest: {some(commonest)}." if commonest else ""
    if original := manifest.findings.get("original"):
        now, before = unknown_rate(ledger), original["tokens_unknown"] / max(1, original["tokens_read"])
        yield Finding(
            "unknown",
            serious_if(now > before + MANY_UNKNOWN),
            f"{percent(now)} of tokens are unknown, against {percent(before)} in "
            f"{quoted(original['path'], 120)}.{named}",
            "`--extend` adds new words after the old ids." if commonest and not options.get("extend") else "",
            now,
        )
        return
    if options.get("vectors"):
        rate = unknown_rate(ledger)
        lower = not options.get("lowercase") and any(str(word) != str(word).lower() for word in commonest)
        mend = "If the vectors are of lower-case words, pass `--lowercase`." if lower else ""
        missing = f" The commonest words without one: {some(commonest)}." if commonest else ""
        yield Finding(
            "unknown",
            serious_if(rate > 2 * MANY_UNKNOWN),
            f"The vectors cover {percent(1 - rate)} of tokens.{missing}",
            mend,
            rate,
        )
        return
    if not unknown_tokens(ledger):
        return
    rates = {name: unknown_rate(split.ledger) for name, split in manifest.splits.items()}
    worst = max(rates, key=rates.__getitem__)
    if rates[worst] > MANY_UNKNOWN:
        fact = f"{percent(rates[worst])} of the tokens in {visible(worst)} are unknown.{named}"
        # The skipgram task drops rare words by design.
        harmful = manifest.task != "skipgram" or rates[worst] > 4 * MANY_UNKNOWN
        yield Finding(
            "unknown",
            serious_if(harmful),
            fact,
            _fewer_unknown(manifest, rates.get("train", 0), rates[worst]),
            rates[worst],
        )


def _fewer_unknown(manifest: Manifest, in_training: float, worst: float) -> str:
    every, options = vocabularies(manifest), manifest.options
    if any(words.pretrained for words in every):
        return "This tokenizer lacks the text's characters. Choose one made for its language."
    if in_training > worst / 2:
        may_be_advised = in_training <= MANY_UNKNOWN  # `of_vocabulary` may have asked for this loss.
        capped = any(len(words.vocabulary.words) == options.get("max_words") for words in every)
        if capped:
            return "Raise `--max-words`."
        if (options.get("min_count") or 1) > 1 + may_be_advised:
            return "Lower `--min-count`."
        if not manifest.task and not may_be_advised:
            return "Raise `maxWords`, lower `minCount`, or fit the vocabulary on this text."
    if not manifest.task:
        return "A `SubwordTokenizer` can encode any word."
    if manifest.task == "skipgram":
        return "More training text would cover more of these words."
    if options.get("lowercase") is False:
        return "`--lowercase` merges spellings, and a subword `--tokenizer MODEL` can encode any word."
    return "A subword `--tokenizer MODEL` can encode any word."


def of_vocabulary(manifest: Manifest, words: WordCoverage, which: str) -> Iterator[Finding]:
    size, once = len(words.counts), words.seen_once
    if not words.tokens or size < 100:
        return
    spellings = words.vocabulary.words
    long = is_string(spellings.type) and pc.mean(pc.binary_length(spellings)).as_py() > 30
    if once > 0.8 * size and long and manifest.task != "tag" and not manifest.options.get("tokens_col"):
        option = setting(manifest, "tokenizer" if manifest.task else "mode", "unspaced")
        yield Finding(
            "unspaced_text",
            "serious",
            f"Most words{which} are long and occur only once, as happens when a script has no spaces.",
            f"{option} splits such text.",
            once,
        )
    elif (
        size > once > size / 3
        and words.coverage[size - once - 1] > 1 - MANY_UNKNOWN
        and not _loses_words(manifest)
    ):
        yield Finding(
            "rare_words",
            "note",
            f"{percent(once, size)} of the words{which} occur only once in training.",
            f"{setting(manifest, 'min_count', 2)} leaves {counted(size - once, 'word')}, which cover "
            f"{percent(words.coverage[size - once - 1])} of tokens.",
            once,
        )


def _loses_words(manifest: Manifest) -> bool:
    """Then another finding may ask for more words, and none should ask for fewer."""
    return "train" in manifest.splits and bool(unknown_tokens(manifest.splits["train"].ledger))
