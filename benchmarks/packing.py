"""Raw documents to packed GPT-2 blocks on disk, against datasets with TRL, and datatrove.

All use the installed `tokenizers` on the same cores, and all must store the same tokens. A peer that is not
installed is left out. Spark's session and workers are warm.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

import sparkprep
from benchmarks import corpora
from benchmarks.harness import CORES, Cost, Row, in_new_process, measure, own_workers, spark_session
from sparkprep.tokenizers.encoder import Library

MODEL, WORDS, EOS = "openai-community/gpt2", 50_257, 50_256
LENGTH = 1024
ALONE = "The tokenizer alone"


def counted(parts: Iterable[Any]) -> np.ndarray:
    """How often each id is stored."""
    return sum(np.bincount(part, minlength=WORDS) for part in parts)


@cache
def _library(tokenizer: Path) -> Library:
    return Library(tokenizer.read_text("utf-8"))


def _encode_file(tokenizer: Path, path: Path) -> np.ndarray:
    texts = pyarrow.json.read_json(path)["text"].to_pylist()
    parts = (
        _library(tokenizer).encode(texts[at : at + 256]).values.to_numpy() for at in range(0, len(texts), 256)
    )
    return counted([*parts, np.full(len(texts), EOS)])


def alone(tokenizer: Path, corpus: Path, output: Path) -> tuple[Cost, np.ndarray, None]:
    """The library's fastest call on every document, in warm processes, one a core. Nothing is written."""
    files = sorted(corpus.iterdir())
    with ProcessPoolExecutor(CORES, initializer=_library, initargs=(tokenizer,)) as pool:
        list(pool.map(abs, range(CORES)))
        cost = measure(lambda: sum(pool.map(partial(_encode_file, tokenizer), files)))
    return cost, cost.result, None


def _with_eos(tokenizer: Path, rows: pa.Table) -> pa.Table:
    encoded = _library(tokenizer).encode(rows["text"].to_pylist())
    ids, offsets = encoded.values.to_numpy(), encoded.offsets
    ended = pa.ListArray.from_arrays(offsets + np.arange(len(offsets)), np.insert(ids, offsets[1:], EOS))
    return pa.table({"input_ids": ended})


def with_trl(strategy: str, tokenizer: Path, corpus: Path, output: Path) -> tuple[Cost, np.ndarray, int]:
    """Arrow in and out of `map`, a process a core. The cache's files count as its output."""
    import datasets
    from trl.data_utils import pack_dataset

    datasets.disable_progress_bars()
    _library(tokenizer)

    def work() -> Any:
        rows = datasets.Dataset.from_json(sorted(map(str, corpus.iterdir())), cache_dir=str(output))
        rows = rows.with_format("arrow").map(
            partial(_with_eos, tokenizer), batched=True, num_proc=CORES, remove_columns="text"
        )
        # Arrow alone wraps blocks; best-fit has a Python loop, which gains from processes.
        return pack_dataset(rows, LENGTH, strategy, {} if strategy == "wrapped" else {"num_proc": CORES})

    cost = measure(work)
    blocks, cost.result = cost.result, None
    return cost, counted(pc.list_flatten(part["input_ids"]) for part in blocks.iter(4096)), len(blocks)


def with_datatrove(tokenizer: Path, corpus: Path, output: Path) -> tuple[Cost, np.ndarray, None]:
    """A stream of tokens for its loader to cut, with its shuffles switched off."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Its log.
    writer = DocumentTokenizer(
        str(output), str(tokenizer), eos_token="<|endoftext|>", batch_size=256, shuffle_documents=False
    )
    executor = LocalPipelineExecutor(
        [JsonlReader(str(corpus)), writer], CORES, CORES, str(output / "logs"), start_method="fork"
    )
    cost = measure(executor.run)
    cost.result = None
    return cost, counted(np.fromfile(path, np.uint16) for path in output.glob("*.ds")), None


def ours(pack: str, corpus: Path, output: Path) -> tuple[Cost, np.ndarray, int]:
    cost = measure(lambda: sparkprep.tasks.lm(corpus, output, tokenizer=MODEL, pack=pack, length=LENGTH))
    stored = (batch["input_ids"][batch["attention_mask"]] for batch in cost.result.batches(4096, False))
    return cost, counted(stored), len(cost.result)


def run(text: Path = corpora.BOOKS, megabytes: float = 100) -> list[Row]:
    os.environ["RAYON_NUM_THREADS"] = "1"  # A process a core is faster than the library's threads.
    peers: dict[str, Callable[..., Any]] = {ALONE: alone}
    if find_spec("trl"):
        peers |= {f"datasets and TRL, `{name}`": partial(with_trl, name) for name in ("wrapped", "bfd_split")}
    if find_spec("datatrove") and version("tokenizers").startswith("0."):
        peers["datatrove"] = with_datatrove
    with tempfile.TemporaryDirectory() as scratch:
        folder, found = Path(scratch), {}
        output, tokenizer = folder / "out", folder / "tokenizer.json"
        tokenizer.write_text(sparkprep.read_tokenizer(MODEL).definition, "utf-8")
        sizes = (megabytes / 5, megabytes)
        warm_up, *inputs = (corpora.documents(text, folder / str(size), size) for size in sizes)
        for name, peer in peers.items():
            found[name, megabytes] = in_new_process(peer, tokenizer, inputs[0], output)
            shutil.rmtree(output, ignore_errors=True)
        with spark_session() as spark:
            for pack in ("concat", "best-fit"):
                own_workers(spark, pack)
                for size, corpus in zip(sizes, (warm_up, *inputs), strict=True):
                    found[f"sparkprep `--pack {pack}`", size] = ours(pack, corpus, output)
                    shutil.rmtree(output)
    found = {key: value for key, value in found.items() if key[1] >= megabytes}
    for (name, size), (_, counts, _) in found.items():
        if size == megabytes and not np.array_equal(counts, found[ALONE, size][1]):
            raise RuntimeError(f"{name} did not store the tokens that the tokenizer gives.")
    return _rows(found, [(name, megabytes) for name in peers])


def _rows(found: dict[tuple[str, float], Any], peers: list[tuple[str, float]]) -> list[Row]:
    rates = {key: key[1] / cost.seconds for key, (cost, _, _) in found.items()}
    fastest = max((rates[key] for key in peers[1:]), default=None)
    return [
        {
            "Tool": name,
            "MB of text": round(size),
            "Seconds": cost.seconds,
            "MB/s": rates[name, size],
            "Times the fastest peer": fastest and rates[name, size] / fastest,
            "Times the tokenizer alone": rates[name, size] / rates[peers[0]],
            "Blocks full": blocks and f"{counts.sum() / (blocks * LENGTH):.3%}",
            **{f"Peak MB, {kind}": cost.peaks.get(kind) for kind in ("driver", "worker", "jvm")},
        }
        for (name, size), (cost, counts, blocks) in found.items()
    ]
