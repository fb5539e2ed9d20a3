"""Each task at one and ten times a size, and inputs of odd shapes: time, and the peak memory of each process.

`python -m benchmarks.scale PART ...` runs some of the parts. Every result is checked against its input.
"""

from __future__ import annotations

import argparse
import csv
import gzip
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import corpora
from benchmarks.harness import CORES, Cost, Row, in_new_process, measure, own_workers, spark_session, table
from sparkprep import tasks

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = {"tokenizer": "whitespace", "max_words": corpora.WORDS}
SHAPED = WORDS | {"length": corpora.LENGTH}
PACKED = WORDS | {"length": 2048, "pack": "best-fit"}

# A writer fills a new folder with about so many megabytes, and gives the words that it wrote, if it knows.
Writer = Callable[[Path, Path, float], int | None]


def lines(text: Path, folder: Path, megabytes: float) -> int:
    files = corpora.lines(text, folder, megabytes).iterdir()
    return sum(data.count(b" ") + data.count(b"\n") for data in map(Path.read_bytes, files))


def _rewritten(text: Path, folder: Path, megabytes: float, suffix: str) -> Iterator[tuple[list[str], Any]]:
    for source in sorted(corpora.lines(text, folder, megabytes).iterdir()):
        with open(source.with_suffix(suffix), "w", encoding="utf-8", newline="") as file:
            yield source.read_text("utf-8").split("\n")[:-1], file
        source.unlink()


def labelled(text: Path, folder: Path, megabytes: float) -> None:
    for rows, file in _rewritten(text, folder, megabytes, ".csv"):
        csv.writer(file).writerows([("text", "label"), *((row, f"c{len(row) % 20}") for row in rows)])


def tagged(text: Path, folder: Path, megabytes: float) -> None:
    for rows, file in _rewritten(text, folder, megabytes, ".conll"):
        file.writelines(row.replace(" ", "\tO\n") + "\tEND\n\n" for row in rows)


def chats(text: Path, folder: Path, megabytes: float) -> None:
    for rows, file in _rewritten(text, folder, megabytes, ".jsonl"):
        for start in range(0, len(rows) - 5, 6):
            turns = zip(("user", "assistant") * 3, rows[start : start + 6], strict=True)
            print(json.dumps({"messages": [{"role": r, "content": c} for r, c in turns]}), file=file)


def distinct_words(text: Path, folder: Path, megabytes: float) -> int:
    folder.mkdir()
    starts = range(0, round(20_000_000 * megabytes / corpora.MEGABYTES), 20)
    with open(folder / "words.txt", "w") as file:
        file.writelines(" ".join(map("w{:x}".format, range(at, at + 20))) + "\n" for at in starts)
    return 20 * len(starts)


def frequent_word(text: Path, folder: Path, megabytes: float) -> int:
    folder.mkdir()
    rows = range(round(megabytes * 1e6 / 84))
    with open(folder / "words.txt", "w") as file:
        file.writelines(f"{'the ' * 19}w{row % 100_000}\n" for row in rows)
    return 20 * len(rows)


def small_files(text: Path, folder: Path, megabytes: float) -> int:
    folder.mkdir()
    found, words = corpora.sentences(text).to_pylist(), 0
    for number in range(round(20_000 * megabytes / corpora.MEGABYTES)):
        rows = [found[(10 * number + row) % len(found)] for row in range(10)]
        (folder / f"{number}.txt").write_text("\n".join(rows), "utf-8")
        words += sum(row.count(" ") + 1 for row in rows)
    return words


def one_gzip(text: Path, folder: Path, megabytes: float) -> int:
    words = lines(text, folder, megabytes)
    sources = sorted(folder.iterdir())
    with gzip.open(folder / "all.txt.gz", "wb", 1) as file:
        for source in sources:
            file.write(source.read_bytes())
            source.unlink()
    return words


def one_line(text: Path, folder: Path, megabytes: float) -> int:
    words = lines(text, folder, megabytes)
    joined = b"".join(file.read_bytes() for file in sorted(folder.iterdir())).replace(b"\n", b" ")
    shutil.rmtree(folder)
    folder.mkdir()
    (folder / "line.txt").write_bytes(joined)
    return words


@dataclass(frozen=True)
class Part:
    title: str
    task: str
    writer: Writer
    share: float  # Of the usual size. Slow tasks get less, so that a whole run takes minutes.
    options: dict[str, Any] = field(default_factory=dict)
    tenfold: bool = False


LINE = 50 / corpora.MEGABYTES
PARTS = {
    "classify": Part("`classify`", "classify", labelled, 1 / 2, SHAPED, True),
    "lm": Part("`lm`", "lm", lines, 1, SHAPED, True),
    "pack": Part("`lm --pack best-fit`", "lm", lines, 1 / 4, PACKED, True),
    "skipgram": Part("`skipgram`", "skipgram", lines, 1 / 4, WORDS, True),
    "seq2seq": Part("`seq2seq`", "seq2seq", lines, 1 / 4, SHAPED, True),
    "tag": Part("`tag`", "tag", tagged, 1 / 8, {"length": 64, "max_words": corpora.WORDS}, True),
    "chat": Part("`chat`", "chat", chats, 1 / 30, {"tokenizer": CHAT_MODEL, "length": 512}, True),
    "distinct": Part("`lm`, 20 M distinct words, 50,000 kept", "lm", distinct_words, 1, SHAPED),
    "vocabulary": Part("`lm`, 20 M distinct words, all kept", "lm", distinct_words, 1, SHAPED | {"max_words": None}),
    "frequent": Part("`lm`, one word is 95% of the text", "lm", frequent_word, 1, SHAPED),
    "files": Part("`lm`, 20,000 files", "lm", small_files, 1, SHAPED),
    "gzip": Part("`lm`, one gzip file", "lm", one_gzip, 1, SHAPED),
    "line": Part("`lm`, one line", "lm", one_line, LINE, SHAPED),
    "line-pack": Part("`lm --pack best-fit`, one line", "lm", one_line, LINE, PACKED),
    "line-skipgram": Part("`skipgram`, one line", "skipgram", one_line, LINE, WORDS),
}  # fmt: skip


def run(
    text: Path = corpora.BOOKS, megabytes: float = corpora.MEGABYTES, parts: Sequence[str] = ()
) -> list[Row]:
    # A JVM does not give memory back, so each part gets its own.
    return [row for name in parts or PARTS for row in in_new_process(_rows, PARTS[name], text, megabytes)]


def _rows(part: Part, text: Path, megabytes: float) -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        words = in_new_process(part.writer, text, folder / "1", megabytes * part.share)
        in_new_process(part.writer, text, folder / "warm", 1)
        with spark_session() as spark:
            own_workers(spark, "scale")
            _measured(part, folder / "warm", partitions=CORES)
            once = _measured(part, folder / "1")
            _check(part, once.result, words, folder / "1")
            if not part.tenfold:
                return [_row(part, folder / "1", once)]
            (folder / "10").mkdir()
            for copy in range(10):
                for file in (folder / "1").iterdir():
                    os.link(file, folder / "10" / f"{copy}-{file.name}")
            tenfold = _measured(part, folder / "10")
        _check(part, tenfold.result, 10 * once.result.ledger.tokens_read // _sides(part), folder / "10")
        return [_row(part, folder / "1", once), _row(part, folder / "10", tenfold, once)]


def _measured(part: Part, source: Path, **more: Any) -> Cost:
    options = part.options | more | ({"target": source} if _sides(part) == 2 else {})
    return measure(lambda: getattr(tasks, part.task)(source, f"{source}-out", **options))


def _sides(part: Part) -> int:
    return 2 if part.task == "seq2seq" else 1


def _check(part: Part, data: Any, words: int | None, source: Path) -> None:
    ledger, vocabulary = data.ledger, next(iter(data.vocabularies.values()))
    facts = {
        "every word was read": words is None or ledger.tokens_read == words * _sides(part),
        "the ledger balances": ledger.tokens_read == ledger.tokens_kept + sum(ledger.tokens_dropped.values()),
    }
    if part.task == "lm":
        facts["every word was kept"] = ledger.tokens_kept == ledger.tokens_read
    if part.writer is distinct_words:
        kept = min(part.options["max_words"] or ledger.tokens_read, ledger.tokens_read)
        facts["the other words are unknown"] = ledger.tokens_unknown == ledger.tokens_read - kept
    if part.writer is frequent_word:
        facts["the word was counted"] = 20 * max(vocabulary.counts) == 19 * ledger.tokens_read
    if wrong := [fact for fact, holds in facts.items() if not holds]:
        raise RuntimeError(f"{part.title}: it is not so that {wrong[0]}. The ledger: {ledger.to_dict()}")


def _megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.iterdir()) / 1e6


def _row(part: Part, source: Path, cost: Cost, once: Cost | None = None) -> Row:
    size, shards = _megabytes(source) * _sides(part), cost.result.manifest.splits["train"].shards
    return {
        "Task": part.title + (", 10 times" if once else ""),
        "Input MB": size,
        "Seconds": cost.seconds,
        "Growth": once and cost.seconds / once.seconds,
        "MB/s a core": size / cost.seconds / CORES,
        "Driver MB": cost.peaks["driver"],
        "JVM MB": cost.peaks["jvm"],
        "Worker MB": cost.peaks["worker"],
        "Output MB": sum(shard.bytes for shard in shards) / 1e6,
        "Shards": len(shards),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}. By default, all.")
    parser.add_argument("--text", type=Path, default=corpora.BOOKS, help="A folder of .txt files.")
    parser.add_argument("--megabytes", type=float, default=corpora.MEGABYTES, help="The usual size.")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    print(table(run(**vars(given))))
