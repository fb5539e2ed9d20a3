"""What packing GPT-2 blocks costs: CPU time by process, and the workers' memory as the input grows."""

from __future__ import annotations

import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

import sparkprep
from benchmarks import corpora
from benchmarks.harness import Row, median_cost, spark_session
from benchmarks.packing import LENGTH, MODEL

KINDS = {"driver": "driver", "jvm": "JVM", "worker": "workers"}


def run(text: Path = corpora.BOOKS, megabytes: float = 100) -> list[Row]:
    found = []
    with spark_session(), tempfile.TemporaryDirectory() as name:
        for share, warm_ups, repeats in ((0.48, 3, 3), (1, 0, 1), (10, 0, 1)):
            corpus = corpora.documents(text, Path(name, str(share)), share * megabytes)
            options = {"tokenizer": MODEL, "pack": "concat", "length": LENGTH, "overwrite": True}
            job = partial(sparkprep.tasks.lm, corpus, Path(name, "out"), **options)
            for _ in range(warm_ups):
                job()
            cost = median_cost(job, repeats)
            found.append(
                {
                    "tokenizers": version("tokenizers"),
                    "MB of text": round(share * megabytes),
                    "Seconds": cost.seconds,
                }
                | {"CPU seconds": sum(cost.cpu.values())}
                | {f"In the {shown}": cost.cpu.get(kind) for kind, shown in KINDS.items()}
                | {"Peak MB, worker": cost.peaks["worker"]}
            )
    return found
