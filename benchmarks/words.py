"""Lowercase, split on whitespace, fit 50,000 words, pad to 64 and write Parquet: sparkprep and its peers."""

from __future__ import annotations

import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.ml import Pipeline

import sparkprep
from benchmarks import corpora, stock
from benchmarks.agreement import check_same
from benchmarks.harness import Cost, Row, in_new_process, spark_session
from benchmarks.race import Race, rows
from benchmarks.single_machine import PEERS, time_peer

OURS = "sparkprep `fit` and `write`"


def pipeline(column: str) -> Pipeline:
    return Pipeline(
        stages=[
            sparkprep.WordTokenizer(inputCol=column, outputCol="tokens", mode="whitespace", lowercase=True),
            sparkprep.WordIndexer(inputCol="tokens", outputCol="ids", maxWords=corpora.WORDS),
            sparkprep.SequenceShaper(inputCol="ids", outputCol="input_ids", length=corpora.LENGTH),
        ]
    )


def fit_and_write(text: Any, out: Path) -> None:
    sparkprep.write(sparkprep.fit(pipeline(text.columns[0]), text), text, out, ["input_ids"])


def run(text: Path = corpora.BOOKS, megabytes: float = corpora.MEGABYTES) -> list[Row]:
    found = []
    with spark_session() as spark:
        for corpus in ("Books", "Diverse"):
            with tempfile.TemporaryDirectory() as folder:
                small, full = (
                    corpora.lines(text, Path(folder, name), size, corpus == "Diverse")
                    for name, size in (("small", megabytes / 20), ("full", megabytes))
                )
                race = Race(spark, Path(folder), small, full)
                costs = _whole_job(race)
                found += rows(corpus, costs)
                if corpus == "Books":
                    found += rows("Books, already fitted", _encoding(race, costs[OURS].result))
    return found


def _whole_job(race: Race) -> dict[str, Cost]:
    def lines(path: Path) -> Any:
        return race.spark.read.text(str(path))

    def hand_over(path: Path, out: Path) -> None:
        def count(batches: Any) -> Any:
            yield pa.record_batch([[sum(batch.num_rows for batch in batches)]], ["rows"])

        lines(path).mapInArrow(count, "rows long").collect()

    ours = race.time(lambda path, out: fit_and_write(sparkprep.read(race.spark, path), out))
    costs = {
        "The same, on `spark.read.text`": race.time(lambda path, out: fit_and_write(lines(path), out)),
        "Stock Spark": race.time_row_udfs(lambda path, out, arrow: stock.words(lines(path), out, arrow)),
    }
    for name, peer in PEERS.items():
        if find_spec(peer.__name__):
            repeats = 1 if peer.__name__ == "datasets" else race.repeats
            costs[name] = in_new_process(time_peer, name, race.full, race.folder, repeats)
    for name, cost in costs.items():
        check_same(name, cost.result, ours.result)
    return {OURS: ours, **costs, "Limit: Spark hands the text to Python once": race.time(hand_over)}


def _encoding(race: Race, ours: Path) -> dict[str, Cost]:
    lines = race.spark.read.text
    model = sparkprep.fit(pipeline("value"), lines(str(race.full)))
    words = model.stages[1].vocabulary.words.to_pylist()
    costs = {
        "sparkprep `transform`, Spark's writer": race.time(
            lambda path, out: model.transform(lines(str(path))).select("input_ids").write.parquet(str(out))
        ),
        "Row UDF, Spark's writer": race.time_row_udfs(
            lambda path, out, arrow: stock.encode(lines(str(path)), words, out, arrow), race.repeats
        ),
    }
    for name, cost in costs.items():
        check_same(name, cost.result, ours)
    return costs
