"""Findings on labels, tags, unknown words and vocabularies."""

from __future__ import annotations

import re
from collections.abc import Iterator

import pyarrow.compute as pc

from sparkprep.accounting.ledger import Ledger
from sparkprep.analysis.measures import Balance, Figures, unknown_tokens
from sparkprep.analysis.wording import counted, percent, quoted, setting, some
from sparkprep.columnar.ragged import is_string
from sparkprep.display import visible
from sparkprep.finding import Finding, note, serious, serious_if
from sparkprep.kernels.labels import spelled_alike

MANY_UNKNOWN = 0.05
IMBALANCE = 20


def of_labels(figures: Figures) -> Iterator[Finding]:
    for balance in figures.balances:
        yield from _of_spelling(figures, balance)
        if not (train := balance.counts.get("train")):
            continue
        (most, top), (least, bottom) = train.most_common()[0], train.most_common()[-1]
        check = "Check that `--label-col` names the right column." if figures.task == "classify" else ""
        known, rows = len(balance.vocabulary), figures.splits["train"].ledger.rows_read
        if len(train) == 1:
            yield serious("one_label", f"The only {balance.noun} in train is {quoted(most)}.", check)
        elif balance.noun == "label" and known > max(20, rows / 2) and not figures.is_reused:
            fact = f"There are {known:,} labels for {counted(rows, 'training row')}."
            yield serious("many_labels", fact, check, known)
        elif balance.noun == "label" and top > IMBALANCE * bottom:
            sizes = f"{quoted(most)} has {top:,} training rows, and {quoted(least)} has {bottom:,}"
            mend = "Weight the loss, and evaluate each class separately."
            yield note("labels_uneven", f"The labels are uneven: {sizes}.", mend)


def _of_spelling(figures: Figures, balance: Balance) -> Iterator[Finding]:
    noun, vocabulary = balance.noun, balance.vocabulary
    if untrained := balance.untrained:
        come = "comes" if len(untrained) == 1 else "come"
        fact = f"{counted(len(untrained), noun)} never {come} in train: {some(untrained)}."
        mend = f"A model cannot learn such a {noun}. Correct its spelling, or add training rows that have it."
        yield serious("label_not_in_train", fact, mend, len(untrained))
    if alike := spelled_alike(balance.names):
        fact = f"The {noun}s {some(alike)} look alike, but each has its own id."
        yield serious("labels_alike", fact, "If they mean the same, spell them the same way.", len(alike))
    pairs = zip(vocabulary.words.to_pylist(), vocabulary.word_ids.tolist(), strict=True)
    numbered = {int(word): id_ for word, id_ in pairs if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", str(word))}
    moved = [f"{value} has the id {id_}" for value, id_ in numbered.items() if value != id_]
    options = figures.options if noun == "tag" else {}
    if moved and len(vocabulary) <= len(numbered) + bool(options.get("pad_tag")) and not options.get("tags"):
        fact = f"The {noun}s are whole numbers, but their ids differ from them: {moved[0]}."
        mend = "Decode a model's predictions with the dataset's vocabulary."
        if noun == "tag" and figures.task:
            mend = "To keep the values as ids, list every number from 0 in `--tags`."
        yield serious("label_ids_differ", fact, mend, len(moved))


def unknown_share(figures: Figures) -> float:
    """In the worst split, or in all of them if the vocabulary was not fitted on one."""
    if figures.facts.get("original") or figures.options.get("vectors"):
        return _rate(figures.total)
    return max((_rate(split.ledger) for split in figures.splits.values()), default=0.0)


def of_unknown_words(figures: Figures) -> Iterator[Finding]:
    options, rate = figures.options, unknown_share(figures)
    commonest = [word for word, _ in figures.unknown[:5]]
    named = f" The commonest: {some(commonest)}." if commonest else ""
    if original := figures.facts.get("original"):
        before, path = original["tokens_unknown"] / max(1, original["tokens_read"]), original["path"]
        fact = (
            f"{percent(rate)} of tokens are unknown, against {percent(before)} in {quoted(path, 120)}.{named}"
        )
        mend = (
            "`--extend` adds new words after the old ids."
            if named and options.get("pipeline") and not options.get("extend")
            else ""
        )
        yield Finding("unknown", serious_if(rate > before + MANY_UNKNOWN), fact, mend, rate)
    elif options.get("vectors"):
        fact = f"The vectors cover {percent(1 - rate)} of tokens."
        fact += f" The commonest words without one: {some(commonest)}." if commonest else ""
        lower = not options.get("lowercase") and any(str(word) != str(word).lower() for word in commonest)
        mend = "If the vectors are of lower-case words, pass `--lowercase`." if lower else ""
        yield Finding("unknown", serious_if(rate > 2 * MANY_UNKNOWN), fact, mend, rate)
    elif rate > MANY_UNKNOWN:
        rates = {name: _rate(split.ledger) for name, split in figures.splits.items()}
        fact = f"{percent(rate)} of the tokens in {visible(max(rates, key=rates.__getitem__))} are unknown."
        # The skipgram task drops rare words by design.
        severity = serious_if(figures.task != "skipgram" or rate > 4 * MANY_UNKNOWN)
        yield Finding(
            "unknown", severity, fact + named, _fewer_unknown(figures, rates.get("train", 0), rate), rate
        )


def _rate(ledger: Ledger) -> float:
    return unknown_tokens(ledger) / max(1, ledger.tokens_read)


def _fewer_unknown(figures: Figures, in_training: float, worst: float) -> str:
    every, options = figures.vocabularies, figures.options
    if any(words.pretrained for words in every):
        return "This tokenizer lacks the text's characters. Choose one made for its language."
    if in_training > worst / 2:
        may_be_advised = in_training <= MANY_UNKNOWN  # `of_vocabularies` may have asked for this loss.
        if any(len(words.vocabulary.words) == options.get("max_words") for words in every):
            return "Raise `--max-words`."
        if (options.get("min_count") or 1) > 1 + may_be_advised:
            return "Lower `--min-count`."
        if not figures.task and not may_be_advised:
            return "Raise `maxWords`, lower `minCount`, or fit the vocabulary on this text."
    if not figures.task:
        return "A `SubwordTokenizer` can encode any word."
    if figures.task == "skipgram":
        return "More training text would cover more of these words."
    if options.get("lowercase") is False:
        return "`--lowercase` merges spellings, and a subword `--tokenizer MODEL` can encode any word."
    return "A subword `--tokenizer MODEL` can encode any word."


def of_vocabularies(figures: Figures) -> Iterator[Finding]:
    manifest, train = figures.manifest, figures.splits.get("train")
    for words in figures.vocabularies:
        size, once, spellings = len(words.counts), int((words.counts == 1).sum()), words.vocabulary.words
        if not train or not words.tokens or size < 100:
            continue
        which = f" of {quoted(words.columns[0])}" if len(figures.vocabularies) > 1 else ""
        long = is_string(spellings.type) and pc.mean(pc.binary_length(spellings)).as_py() > 30
        covered = words.coverage[size - once - 1]
        if once > 0.8 * size and long and figures.task != "tag" and not figures.options.get("tokens_col"):
            fact = f"Most words{which} are long and occur only once, as happens when a script has no spaces."
            option = setting(manifest, "tokenizer" if figures.task else "mode", "unspaced")
            yield serious("unspaced_text", fact, f"{option} splits such text.", once)
        # If words are unknown, another finding may ask for more of them, so none should ask for fewer.
        elif size > once > size / 3 and covered > 1 - MANY_UNKNOWN and not unknown_tokens(train.ledger):
            fact = f"{percent(once, size)} of the words{which} occur only once in training."
            left = f"{counted(size - once, 'word')}, which cover {percent(covered)} of tokens"
            yield note("rare_words", fact, f"{setting(manifest, 'min_count', 2)} leaves {left}.", once)
