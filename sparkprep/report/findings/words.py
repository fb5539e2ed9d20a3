"""Findings on unknown words and vocabularies."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow.compute as pc

from sparkprep.columnar.ragged import is_string
from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible
from sparkprep.report.findings.finding import Finding
from sparkprep.report.lengths import total_ledger
from sparkprep.report.wording import counted, percent, quoted, setting, some
from sparkprep.report.words import Words, unknown_rate, unknown_tokens, unknown_words, vocabularies

MANY_UNKNOWN = 0.05


def of_unknown_words(manifest: Manifest) -> Iterator[Finding]:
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
        # The skipgram task drops rare words by design.
        serious = manifest.task != "skipgram" or rates[worst] > 4 * MANY_UNKNOWN
        yield Finding(serious, fact, _fewer_unknown(manifest, rates.get("train", 0), rates[worst]))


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
    lower = "`--lowercase` merges spellings, and " * (options.get("lowercase") is False)
    return f"{lower}{'a' if lower else 'A'} subword `--tokenizer MODEL` can encode any word."


def of_vocabulary(manifest: Manifest, words: Words, which: str) -> Iterator[Finding]:
    size, once = len(words.counts), words.seen_once
    if not words.tokens or size < 100:
        return
    spellings = words.vocabulary.words
    long = is_string(spellings.type) and pc.mean(pc.binary_length(spellings)).as_py() > 30
    if once > 0.8 * size and long and manifest.task != "tag" and not manifest.options.get("tokens_col"):
        option = setting(manifest, "tokenizer" if manifest.task else "mode", "unspaced")
        yield Finding(
            True,
            f"Most words{which} are long and occur only once, as happens when a script has no spaces.",
            f"{option} splits such text.",
        )
    elif (
        size > once > size / 3
        and words.coverage[size - once - 1] > 1 - MANY_UNKNOWN
        and not _loses_words(manifest)
    ):
        yield Finding(
            False,
            f"{percent(once, size)} of the words{which} occur only once in training.",
            f"{setting(manifest, 'min_count', 2)} leaves {counted(size - once, 'word')}, which cover "
            f"{percent(words.coverage[size - once - 1])} of tokens.",
        )


def _loses_words(manifest: Manifest) -> bool:
    """Then another finding may ask for more words, and none should ask for fewer."""
    return "train" in manifest.splits and bool(unknown_tokens(manifest.splits["train"].ledger))
