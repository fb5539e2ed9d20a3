"""Whether the cheap stages of `transform` cost less to run again than to receive from the JVM."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import sparkprep
from benchmarks import corpora
from benchmarks.harness import Row, measure, spark_session


def run(text: Path = corpora.BOOKS, megabytes: float = 12) -> list[Row]:
    stages = [
        sparkprep.WordTokenizer(inputCol="value", outputCol="words", mode="whitespace"),
        sparkprep.TokenNormalizer(inputCol="words", outputCol="lower", lowercase=True),
        sparkprep.NGramGenerator(inputCol="lower", outputCol="terms"),
        sparkprep.WordIndexer(inputCol="terms", outputCol="ids", maxWords=corpora.WORDS),
        sparkprep.SequenceShaper(inputCol="ids", outputCol="input_ids", length=corpora.LENGTH),
    ]
    with spark_session() as spark, tempfile.TemporaryDirectory() as folder:
        lines = spark.read.text(str(corpora.lines(text, Path(folder, "lines"), megabytes)))
        model = sparkprep.fit(stages, lines)
        with patch("sparkprep.spark.transport._is_cheap", return_value=False):
            once = model.transform(lines)
        ways = {"CPU seconds, with reruns": model.transform(lines), "CPU seconds, each stage once": once}
        return [
            {"Columns selected": shown}
            | {way: _cpu_seconds(frame.select(name)) for way, frame in ways.items()}
            for shown, name in (("The last", "input_ids"), ("All", "*"))
        ]


def _cpu_seconds(frame: Any) -> float:
    """The lower of two runs, since the first one starts workers."""
    work = frame.write.format("noop").mode("overwrite").save
    return min(sum(measure(work).cpu.values()) for _ in range(2))
