"""Quality rules and near-duplicates, from JSON lines to the surviving rows, against datatrove and MLlib.

The peers get a slice of the corpus, and their imports and models are loaded before the clock starts.
"""

from __future__ import annotations

import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import sparkprep
from benchmarks import corpora
from benchmarks.harness import (
    CORES,
    Cost,
    Row,
    in_new_process,
    measure,
    median_cost,
    own_workers,
    spark_session,
)

COPIES = 0.1
# As FineWeb runs them, C4 does without its rule of final punctuation.
QUALITY: dict[str, Any] = {"quality": ["gopher", "c4", "fineweb"], "threshold": "final_punctuation=off"}
WORKS = {
    "Four rule sets and near-duplicates": (True, 4),
    "Near-duplicates alone": (False, 12),
}  # A slice's MB.


def with_datatrove(rules: bool, corpus: Path, folder: Path) -> Cost:
    """Its four steps of MinHash, with a task for each core. The result is the number of rows kept."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import dedup, filters
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.text import split_into_sentences, split_into_words

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Its log.
    split_into_words("Load the model."), split_into_sentences("Load the model.")
    good, signatures, buckets, removals, out = (str(folder / name) for name in "gsbro")
    first: list[Any] = [JsonlReader(str(corpus))]
    if rules:
        first += [filters.GopherRepetitionFilter(), filters.GopherQualityFilter()]
        first += [filters.C4QualityFilter(filter_no_terminal_punct=False), filters.FineWebQualityFilter()]
        first += [JsonlWriter(good, compression=None)]
    last = [JsonlReader(good if rules else str(corpus)), dedup.MinhashDedupFilter(removals)]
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


def with_mllib(spark: Any, corpus: Path, out: Path) -> int:
    """Three hash tables find 99% of the pairs at 0.8. Of each pair that it confirms, the later row goes."""
    from pyspark.ml import Pipeline
    from pyspark.ml.feature import HashingTF, MinHashLSH, NGram, RegexTokenizer
    from pyspark.sql import functions as F

    rows = (
        spark.read.schema("text string").json(str(corpus)).withColumn("id", F.monotonically_increasing_id())
    )
    stages = [
        RegexTokenizer(inputCol="text", outputCol="words", pattern=r"\W+"),
        NGram(inputCol="words", outputCol="shingles", n=5),
        HashingTF(inputCol="shingles", outputCol="set", numFeatures=1 << 30, binary=True),
    ]
    sets = Pipeline(stages=stages).fit(rows).transform(rows).where("size(shingles) > 0").select("id", "set")
    model = MinHashLSH(inputCol="set", outputCol="hashes", numHashTables=3, seed=0).fit(sets)
    hashed = model.transform(sets).cache()
    later = (
        model.approxSimilarityJoin(hashed, hashed, 0.2)
        .where("datasetA.id < datasetB.id")
        .select("datasetB.id")
    )
    rows.join(later, "id", "left_anti").drop("id").write.mode("overwrite").parquet(str(out))
    hashed.unpersist()
    return int(spark.read.parquet(str(out)).count())


def run(text: Path = corpora.BOOKS, megabytes: float = 100) -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, found = Path(name), []
        sizes = {1, megabytes, 10 * megabytes, *(size for _, size in WORKS.values())}
        inputs = {size: corpora.documents(text, folder / str(size), size, COPIES) for size in sizes}
        peers = {
            work: in_new_process(with_datatrove, rules, inputs[size], folder / f"peer-{size}")
            for work, (rules, size) in WORKS.items()
        }
        with spark_session() as spark:
            for work, (rules, size) in WORKS.items():
                own_workers(spark, work)

                def ours(size: float, rules: bool = rules) -> int:
                    options = {"near_dedupe": True, "overwrite": True} | (QUALITY if rules else {})
                    return len(sparkprep.tasks.curate(inputs[size], folder / "out", **options))

                ours(megabytes)
                ways = [("datatrove", size, peers[work]), ("sparkprep", size, measure(partial(ours, size)))]
                ways.append(("sparkprep", megabytes, median_cost(partial(ours, megabytes), 3)))
                if rules:
                    ways.append(("sparkprep", 10 * megabytes, measure(partial(ours, 10 * megabytes))))
                else:
                    with_mllib(spark, inputs[1], folder / "mllib")
                    cost = measure(partial(with_mllib, spark, inputs[size], folder / "mllib"))
                    ways.append(("MLlib's `MinHashLSH`", size, cost))
                found += [
                    {
                        "Work": "" if place else work,
                        "Tool": tool,
                        "MB": round(own),
                        "Seconds": cost.seconds,
                        "MB/s": own / cost.seconds,
                        "Times datatrove": own / cost.seconds / (size / peers[work].seconds),
                        "Rows kept": f"{cost.result / _lines(inputs[own]):.1%}",
                        "Peak MB, worker": cost.peaks.get("worker") if tool == "sparkprep" else None,
                    }
                    for place, (tool, own, cost) in enumerate(ways)
                ]
    return found


def _lines(folder: Path) -> int:
    return sum(path.read_bytes().count(b"\n") for path in folder.glob("*.jsonl"))
