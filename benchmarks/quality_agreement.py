"""Compare QualityFilter's decisions with datatrove's, on real documents and on damaged copies of them.

    pip install datatrove==0.10.1 spacy regex "xxhash<4" tokenizers orjson pyarrow
    python -m benchmarks.quality_agreement ../shared/data

Where the two differ, datatrove is run again with one of our definitions after another, and the difference is
put down to the first that removes it.
"""

from __future__ import annotations

import argparse
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pyarrow as pa
from datatrove.data import Document
from datatrove.pipeline import filters
from datatrove.pipeline.filters import c4_filters, fineweb_quality_filter
from datatrove.pipeline.filters import gopher_quality_filter as quality
from datatrove.pipeline.filters import gopher_repetition_filter as repetition
from datatrove.utils.text import split_into_words

from sparkprep.kernels.batch import Batch
from sparkprep.kernels.quality.filter import Quality
from sparkprep.quality_rules import THRESHOLDS

PEERS = {
    "gopher_repetition": filters.GopherRepetitionFilter(),
    "gopher_quality": filters.GopherQualityFilter(),
    "c4": filters.C4QualityFilter(),
    "fineweb": filters.FineWebQualityFilter(),
}
# datatrove's reasons, in the order of ours.
THEIR_REASONS = [
    *("dup_para_frac", "dup_para_char_frac", "dup_line_frac", "dup_line_char_frac"),
    *(f"top_{n}_gram" for n in range(2, 5)),
    *(f"duplicated_{n}_n_grams" for n in range(5, 11)),
    *("gopher_short_doc", "gopher_long_doc", "gopher_below_avg_threshold", "gopher_above_avg_threshold"),
    *("gopher_too_many_hashes", "gopher_too_many_ellipsis", "gopher_too_many_bullets"),
    *("gopher_too_many_end_ellipsis", "gopher_below_alpha_threshold", "gopher_enough_stop_words"),
    *("lorem_ipsum", "curly_bracket", "too_few_sentences"),
    *("line_punct_ratio", "short_line_ratio", "char_dup_ratio", "list_ratio"),
]
OURS = dict(zip(THEIR_REASONS, [each.reason for each in THRESHOLDS if each.reason], strict=True))
TOKENIZING = (quality, repetition, fineweb_quality_filter)


def passages(paragraphs: list[str], gap: str) -> Iterator[str]:
    """Of about 3 kB."""
    held: list[str] = []
    for paragraph in filter(None, paragraphs):
        held.append(paragraph)
        if sum(map(len, held)) > 2700:
            yield gap.join(held)
            held = []


def real(data: Path) -> dict[str, list[str]]:
    def read(name: str) -> str:
        return (data / name).read_text("utf-8-sig")

    def book(name: str) -> list[str]:
        return list(passages([" ".join(p.split()) for p in read(f"books/{name}.txt").split("\n\n")], "\n\n"))

    web = read("ud/en_ewt-ud-dev.conllu").split("# newdoc")[1:]
    wiki = read("wikigold/wikigold.conll.txt").split("-DOCSTART- O")[:-1]
    return {
        "web": [
            "\n".join(" ".join(re.findall("^# text = (.*)", p, re.M)) for p in each.split("# newpar")[1:])
            for each in web
        ],
        "wikipedia": [
            "\n".join(" ".join(re.findall(r"^\S+", line, re.M)) for line in each.strip().split("\n\n"))
            for each in wiki
        ],
        "news": list(passages(read("ntrex/eng.txt").split("\n"), "\n")),
        "novels": book("alice") + book("david_copperfield")[:100],
        "essays": book("federalist")[:100],
        "plays": list(passages(read("books/tinyshakespeare.txt").split("\n\n"), "\n\n"))[:50],
    }


def damaged(texts: list[str], draw: random.Random) -> Iterator[str]:
    """Each kind of damage at eight strengths, so that some copies fall on either side of a threshold."""

    def of_words(change: Callable[[str], str]) -> Callable[[str, float], str]:
        return lambda text, p: re.sub(r"\S+", lambda w: change(w[0]) if draw.random() < p else w[0], text)

    def of_lines(change: Callable[[str], str]) -> Callable[[str, float], str]:
        return lambda text, p: re.sub(
            ".+", lambda line: change(line[0]) if draw.random() < p else line[0], text
        )

    def phrase(size: int) -> Callable[[str, float], str]:
        def insert(text: str, p: float) -> str:
            words = text.split()
            said = " ".join(re.findall("[a-z]{4,}", text)[:size])
            return " ".join(f"{word} {said}" if draw.random() < p / size / 2 else word for word in words)

        return insert

    def echo(size: int) -> Callable[[str, float], str]:
        def repeat(text: str, p: float) -> str:
            words = re.findall("[A-Za-z]+", text)
            starts = range(0, int(len(words) * (0.12 + p / 8)), size)
            return " ".join([*words, *(f"{' '.join(words[at : at + size])} x{at}" for at in starts)]) + "."

        return repeat

    kinds: list[Callable[[str, float], str]] = [
        of_lines(lambda line: f"{line}\n\nShare this.\n"),
        of_lines(lambda line: f"{line}\nShare this."),
        lambda text, p: "\n\n".join([text[: int(p * 2000)].replace("\n", " ")] * 2 + text.split("\n")),
        lambda text, p: "\n".join([text[: int(p * 2000)].replace("\n", " ")] * 2 + [text]),
        *map(phrase, (2, 3, 4)),
        *map(echo, [*range(5, 11)] * 4),
        lambda text, p: " ".join(text.split()[: int(p * 90)]),
        of_words(lambda word: word[:2]),
        of_words(lambda word: word * 3),
        of_words(lambda word: "#" * (len(word) > 7) + word),
        of_words(lambda word: word + "..." * (len(word) > 7)),
        of_words(lambda word: str(draw.randrange(9999)) if len(word) < 4 else word),
        of_words(lambda word: word.upper()),
        of_words(lambda word: word + "\n"),
        of_words(lambda word: word + " [3]" * word.endswith(".")),
        of_lines(lambda line: f"- {line}"),
        of_lines(lambda line: f"{line}..."),
        of_lines(lambda line: line.rstrip('."')),
        of_lines(lambda line: f"{line}{chr(10) * 14}"),
        of_lines(lambda line: f"{line}\n{line[:20]}.\n{line[5:25]}.\n{line[9:29]}."),
        of_lines(lambda line: f"{line} \r"),
        *(
            of_lines(lambda line, added=added: f"{line} {added}")  # type: ignore[misc]
            for added in ("Lorem ipsum dolor.", "Set {x}.", "Enable JavaScript.", "We use cookies.")
        ),
    ]
    for kind in kinds:
        for strength in range(1, 9):
            yield kind(draw.choice(texts), strength / 8)
    yield "\n".join(" ".join(draw.sample(texts[0].split(), 101)) for _ in range(1100))


def ours(rules: list[str], texts: list[str], **options: Any) -> list[tuple[str | None, str | None]]:
    """For each text, why it goes, or else what is left of it."""
    result = Quality(input_col="text", rules=rules, **options).run(
        Batch({"text": pa.array(texts)}, len(texts))
    )
    reasons = {int(row): reason for reason, rows in result.dropped.items() for row in rows.nonzero()[0]}
    left = iter(result.columns["text"].to_pylist()) if result.columns else None
    return [
        (reasons[row], None) if row in reasons else (None, next(left) if left else text)
        for row, text in enumerate(texts)
    ]


def theirs(peer: Any, text: str) -> tuple[str | None, str | None]:
    document = Document(text, "")
    verdict = peer.filter(document)
    return (None, document.text) if verdict is True else (OURS.get(verdict[1], verdict[1]), None)


def covered(words: list[str], n: int) -> int:
    seen, places = set(), set()
    for at in range(len(words) - n + 1):
        if (gram := tuple(words[at : at + n])) in seen:
            places.update(range(at, at + n))
        seen.add(gram)
    return sum(len(words[at]) for at in places)


def top_repeated(grams: list[str]) -> int:
    gram, times = Counter(grams).most_common(1)[0]
    return len(gram) * times * (times > 1)


def bare_words(text: str, _: str) -> list[str]:
    return [re.sub(r"[\W_]", "", word) or "*" for word in text.split()]


def sentences(line: str, _: str) -> list[str]:
    return re.split(r"(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St))(?<!\bMrs)[.!?][\"'”\u2019)\]]*\s+", line)


def cause(rule_set: str, text: str, wanted: tuple[str | None, str | None]) -> str:
    """Each change is kept while the next is tried."""
    tidy = "\n".join(line.strip() for line in text.strip().split("\n"))
    uncited = "\n".join(c4_filters.CITATION_REGEX.sub("", line).strip() for line in tidy.split("\n"))
    solid = re.sub("\n+", "\n", tidy) if rule_set == "gopher_quality" else tidy
    given = uncited if rule_set == "c4" else solid
    spaces = [(module, "split_into_words", lambda text, _: text.split()) for module in TOKENIZING]
    changes: list[tuple[str, str, list[tuple[Any, str, Any]]]] = [
        ("space at line ends", tidy, []),
        ("space before a citation" if rule_set == "c4" else "blank lines", given, []),
        ("seen once", given, [(repetition, "find_top_duplicate", top_repeated)]),
        ("words", given, [*spaces, (quality, "split_into_words", bare_words)]),
        ("overlapping n-grams", given, [(repetition, "find_all_duplicate", covered)]),
        ("curly quotes", given, [(c4_filters, "END_PUNCTUATION", (*c4_filters.END_PUNCTUATION, *"”\u2019"))]),
        ("sentences", given, [(c4_filters, "split_into_sentences", sentences)]),
    ]
    with ExitStack() as stack:
        for name, changed, patches in changes:
            for each in patches:
                stack.enter_context(patch.object(*each))
            if agree(rule_set, theirs(PEERS[rule_set], changed), wanted):
                return name
    print("Unexplained:", rule_set, wanted[0], theirs(PEERS[rule_set], text)[0], repr(text[:200]))
    return "unexplained"


def agree(rule_set: str, one: tuple[Any, Any], other: tuple[Any, Any]) -> bool:
    return one == other if rule_set == "c4" else bool(one[0] == other[0])


def compare(name: str, texts: list[str]) -> set[str | None]:
    fired = set()
    for rule_set, peer in PEERS.items():
        pairs = list(zip(ours([rule_set], texts), (theirs(peer, text) for text in texts), strict=True))
        causes = Counter(
            cause(rule_set, text, our)
            for text, (our, their) in zip(texts, pairs, strict=True)
            if not agree(rule_set, our, their)
        )
        drops = Counter((bool(our[0]), bool(their[0])) for our, their in pairs)
        cells = [
            f"{len(texts):,} {name}",
            f"`{rule_set}`",
            f"{(drops[True, True] + drops[False, False]) / len(texts):.1%}",
            f"{1 - causes.total() / len(texts):.1%}",
            *(drops[key] for key in ((True, True), (True, False), (False, True))),
            ", ".join(f"{each} {count}" for each, count in causes.most_common()),
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        fired |= {our[0] for our, their in pairs if our[0] == their[0]}
    return fired


def speed(texts: list[str]) -> None:
    """Of all four rule sets as FineWeb runs them, on the documents that pass them."""
    options: dict[str, Any] = {"rules": list(PEERS), "thresholds": ["final_punctuation=off"]}
    passing = [text for text, (why, _) in zip(texts, ours(texts=texts, **options), strict=True) if not why]
    step, batch = Quality(input_col="text", **options), Batch({"text": pa.array(passing)}, len(passing))
    start = time.process_time()
    for _ in range(20):
        step.run(batch)
    megabytes = batch["text"].nbytes / 1e6
    print(f"\n{20 * megabytes / (time.process_time() - start):.0f} MB a CPU second on {megabytes:.1f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder of the corpora.")
    sources = real(parser.parse_args().data)
    remembered = cache(split_into_words)  # Three rule sets split each text, and spaCy is slow.
    for module in TOKENIZING:
        module.split_into_words = remembered
    print(
        "| Documents | Rule set | Same decision | Same reason and text | Both drop | Only sparkprep ", end=""
    )
    print("| Only datatrove | Causes of difference |\n" + "|---" * 8 + "|")
    fired = compare("real", [text for texts in sources.values() for text in texts])
    fired |= compare("damaged", list(damaged(sources["news"] + sources["essays"], random.Random(0))))
    print("\nReasons that the two never gave together:", sorted(set(OURS.values()) - fired))
    print({name: len(texts) for name, texts in sources.items()})
    speed(sources["news"] + sources["novels"] + sources["essays"])


if __name__ == "__main__":
    main()
