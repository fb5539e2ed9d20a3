"""Which stages of `transform` are cheaper to run again than to receive from the JVM.

Receiving is only the worker's part: Arrow to pandas, as Spark does it, and back to Arrow for the kernel.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks import corpora
from benchmarks.harness import Row
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Runner
from sparkprep.kernels.column import Column
from sparkprep.kernels.features.ngrams import NGrams
from sparkprep.kernels.sequences.shape import Shape
from sparkprep.kernels.text.index import Index
from sparkprep.kernels.text.normalize import Normalize
from sparkprep.kernels.text.tokenize import Tokenize

ROWS = 10_000  # One of Spark's batches.


def run(text: Path = corpora.BOOKS) -> list[Row]:
    batch = pa.record_batch([corpora.sentences(text)[:ROWS]], ["text"])
    split = Tokenize(input_col="text", output_col="words")
    known = Vocabulary(_made([split], batch).flatten().unique(), special_tokens=["<PAD>", "<UNK>"])
    index = Index(input_col="words", output_col="ids", vocabulary=known)
    chains: list[list[Any]] = [
        [split],
        [split, Normalize(input_col="words", output_col="lower", lowercase=True)],
        [split, NGrams(input_col="words", output_col="grams")],
        [split, index],
        [split, index, Shape(input_col="ids", output_col="input_ids", length=32)],
    ]
    return [
        {
            "Output of": steps[-1].name,
            "Made again from the text, CPU ms": _cpu_ms(partial(_made, steps, batch)),
            "Received, CPU ms": _cpu_ms(partial(_received, _made(steps, batch))),
        }
        for steps in chains
    ]


def _made(steps: list[Any], batch: pa.RecordBatch) -> pa.Array:
    plan = Plan.of(steps, {"text": Column(pa.string())})
    runner = Runner(plan.select(list(plan.made[-1])[:1]), drop_nulls=False)
    return pa.concat_arrays([runner.to_arrow(piece).column(0) for piece in runner.run(batch)])


def _received(values: pa.Array) -> pa.Array:
    return pa.array(values.to_pandas(), values.type, from_pandas=True)


def _cpu_ms(work: Callable[[], Any]) -> float:
    times = []
    for _ in range(5):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1000 * min(times)
