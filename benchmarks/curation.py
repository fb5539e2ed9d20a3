"""Four sets of quality rules and near-duplicates, from JSON lines to the surviving rows, against datatrove.

sparkprep is timed as a whole command. datatrove's imports and models are loaded before its clock starts.
"""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

import sparkprep
from benchmarks import corpora
from benchmarks.commands import timed
from benchmarks.harness import CORES, Cost, Row, in_new_process, measure

COPIES = 0.1
# As FineWeb runs them, C4 does without its rule of final punctuation.
COMMAND = "-m sparkprep curate --quality gopher,c4,fineweb --threshold final_punctuation=off --near-dedupe"


def with_datatrove(corpus: Path, folder: Path) -> Cost:
    """Its four steps of MinHash, with a task for each core. The result is the number of rows kept."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import dedup, filters
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.text import split_into_sentences, split_into_words

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Its log.
    split_into_words("Load the model."), split_into_sentences("Load the model.")
    good, signatures, buckets, removals, out = (str(folder / name) for name in "gsbro")
    first: list[Any] = [
        JsonlReader(str(corpus)),
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
    ]
    first += [filters.C4QualityFilter(filter_no_terminal_punct=False), filters.FineWebQualityFilter()]
    first += [JsonlWriter(good, compression=None)]
    last = [JsonlReader(good), dedup.MinhashDedupFilter(removals)]
    steps = [
        ([*first, dedup.MinhashDedupSignature(signatures)], CORES),
        ([dedup.MinhashDedupBuckets(signatures, buckets)], dedup.MinhashConfig().num_buckets),
        ([dedup.MinhashDedupCluster(buckets, removals)], 1),
        ([*last, JsonlWriter(out, compression=None)], CORES),
    ]

    def work() -> int:
        for number, (pipeline, tasks) in enumerate(steps):
            logs = str(folder / f"logs-{number}")
            LocalPipelineExecutor(pipeline, tasks, min(tasks, CORES), logs, start_method="fork").run()
        return _lines(Path(out))

    return measure(work)


def run(text: Path = corpora.BOOKS, megabytes: float = 50) -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = {
            size: corpora.documents(text, folder / str(size), size, COPIES)
            for size in (megabytes, 10 * megabytes)
        }
        peer = in_new_process(with_datatrove, inputs[megabytes], folder / "peer")
        ways = [("datatrove", megabytes, peer.seconds, peer.result)]
        for size, repeats in ((megabytes, 3), (10 * megabytes, 1)):
            seconds, *_ = timed([*COMMAND.split(), inputs[size]], folder / "out", repeats=repeats)
            ways.append(("sparkprep", size, seconds, len(sparkprep.load(folder / "out"))))
        return [
            {
                "Tool": tool,
                "MB": round(size),
                "Seconds": seconds,
                "Times datatrove": peer.seconds / seconds if size == megabytes else None,
                "Rows kept": f"{kept / _lines(inputs[size]):.1%}",
            }
            for tool, size, seconds, kept in ways
        ]


def _lines(folder: Path) -> int:
    return sum(path.read_bytes().count(b"\n") for path in folder.glob("*.jsonl"))
