"""Inputs of a chosen size, made from any folder of UTF-8 text. The same folder gives the same bytes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ragged
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.text.whole_texts import SplitSentences

BOOKS = Path(__file__).resolve().parents[2] / "shared" / "data" / "books"
MEGABYTES = 170
FILES = 8
WORDS, LENGTH = 50_000, 64  # The vocabulary and the samples that every contender makes.
RARE = 0.1  # In a diverse corpus, the share of tokens that get a random ending.


def sentences(source: Path) -> pa.Array:
    """The folder's sentences, each with single spaces, so that every peer splits them alike."""
    texts = [path.read_text("utf-8-sig") for path in sorted(source.rglob("*.txt"))]
    if not texts:
        raise SystemExit(f"{source} has no .txt files. Name a folder of text with --text.")
    split = SplitSentences(input_col="text", output_col="sentence")
    found = split.run(Batch({"text": pa.array(texts)}, len(texts))).columns["sentence"].to_pylist()
    return pa.array([" ".join(sentence.split()) for sentence in found if sentence.strip()])


def lines(source: Path, folder: Path, megabytes: float = MEGABYTES, diverse: bool = False) -> Path:
    """A folder of files with a sentence a line: the source, repeated. `diverse` adds millions of words."""
    folder.mkdir(parents=True)
    blocks = _blocks(sentences(source), diverse)
    for number in range(FILES):
        with open(folder / f"{number}.txt", "wb") as file:
            while file.tell() < megabytes * 1e6 / FILES:
                file.write(_text(next(blocks)))
    return folder


def documents(source: Path, folder: Path, megabytes: float, copies: float = 0) -> Path:
    """JSON lines of about 3 kB, in paragraphs of random sentences from the diverse corpus. No two are equal.

    That share of `copies` repeat the document before them, with a short line added.
    """
    folder.mkdir(parents=True)
    random, found = np.random.default_rng(0), sentences(source)
    for number in range(FILES):
        with open(folder / f"{number}.jsonl", "wb") as file:
            while file.tell() < megabytes * 1e6 / FILES:
                sizes = 2 + random.lognormal(2.6, 1, 20).astype(int)
                drawn = _with_rare_words(
                    found.take(random.integers(len(found), size=sizes.sum())), random
                ).to_pylist()
                text = ""
                for start, stop in pairwise([0, *np.cumsum(sizes)]):
                    if text and random.random() < copies:
                        text += f"\nThis is copy {random.integers(10**9)}."
                    else:
                        text = "\n".join(
                            " ".join(drawn[at : min(at + 4, stop)]) for at in range(start, stop, 4)
                        )
                    file.write(json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n")
    return folder


def chats(source: Path, folder: Path, megabytes: float) -> Path:
    """JSON lines of conversations with one to three exchanges, in sentences from the diverse corpus."""
    folder.mkdir(parents=True)
    random, found = np.random.default_rng(0), sentences(source)
    for number in range(FILES):
        with open(folder / f"{number}.jsonl", "wb") as file:
            while file.tell() < megabytes * 1e6 / FILES:
                drawn = iter(
                    _with_rare_words(found.take(random.integers(len(found), size=600)), random).to_pylist()
                )
                for exchanges in random.integers(1, 4, 20):
                    turns = [
                        {"role": role, "content": " ".join(islice(drawn, size))}
                        for role, size in [("user", 2), ("assistant", 6)] * exchanges
                    ]
                    file.write(json.dumps({"messages": turns}, ensure_ascii=False).encode() + b"\n")
    return folder


def pairs(source: Path, folder: Path, rows: int = 1_000_000) -> tuple[Path, Path]:
    """Two line-aligned files. The second stands in for a translation: the first, written backwards."""
    folder.mkdir(parents=True)
    blocks = _blocks(sentences(source), False)
    with open(folder / "source.txt", "wb") as left, open(folder / "target.txt", "wb") as right:
        while rows > 0:
            block = next(blocks).slice(0, rows)
            left.write(_text(block))
            right.write(_text(pc.utf8_reverse(block)))
            rows -= len(block)
    return folder / "source.txt", folder / "target.txt"


def _blocks(found: pa.Array, diverse: bool) -> Iterator[pa.Array]:
    random = np.random.default_rng(0)
    while True:
        for start in range(0, len(found), 500):
            block = found.slice(start, 500)
            yield _with_rare_words(block, random) if diverse else block


def _with_rare_words(block: pa.Array, random: np.random.Generator) -> pa.Array:
    rows = Ragged.of(pc.split_pattern(block, " "))
    endings = pa.array((1e6 ** random.random(len(rows.values))).astype(np.int64)).cast(pa.string())
    rare = pc.binary_join_element_wise(rows.values, endings, "")
    words = pc.if_else(random.random(len(endings)) < RARE, rare, rows.values)
    return pc.binary_join(rows.with_values(words).to_arrow(), " ")


def _text(block: pa.Array) -> bytes:
    return "".join(f"{line}\n" for line in block.to_pylist()).encode()
