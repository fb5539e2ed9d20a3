"""Hand-written scripts that do a task's work: `python peers.py NAME INPUT OUTPUT`. Each imports only its own needs."""

from __future__ import annotations

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

CORES = len(os.sched_getaffinity(0))
GPT2, EOS, BLOCK = "openai-community/gpt2", 50_256, 1024
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS, LENGTH = 50_000, 64


@cache
def _gigatoken(definition: str) -> Any:
    import gigatoken

    return gigatoken.Tokenizer(definition)


def _pack_file(definition: str, out: Path, path: Path) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.json

    texts = pyarrow.json.read_json(path, pyarrow.json.ReadOptions(use_threads=False))["text"]
    encode, end = _gigatoken(definition).encode, np.array([EOS], np.uint32)
    ids = np.concatenate(
        [part for text in texts.cast(pa.binary()).to_pylist() for part in (encode(text), end)]
    )
    ids.astype(np.uint16).tofile(out / f"{path.stem}.bin")


def gigatoken(documents: Path, out: Path) -> None:
    """GPT-2's ids end to end, for a loader to cut into blocks."""
    from huggingface_hub import hf_hub_download

    work = partial(_pack_file, hf_hub_download(GPT2, "tokenizer.json", local_files_only=True), out)
    with ProcessPoolExecutor(CORES) as pool:
        list(pool.map(work, sorted(documents.iterdir())))


def chat_template(chats: Path, out: Path) -> None:
    """The ids of each conversation, with no labels."""
    import datasets
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL)
    rows = datasets.Dataset.from_json(sorted(map(str, chats.iterdir())), cache_dir=str(out / "cache"))
    rows.map(
        lambda batch: {"input_ids": tokenizer.apply_chat_template(batch["messages"], return_dict=False)},
        batched=True,
        num_proc=CORES,
        remove_columns=["messages"],
    ).to_parquet(out / "0.parquet")


def polars(text: Path, out: Path, targets: bool = False) -> None:
    """Each line as 64 ids, of the 50,000 commonest lowercased words."""
    import polars as pl

    words = pl.scan_lines(text / "*.txt").select(word=pl.first().str.to_lowercase().str.split(" "))
    counts = words.explode("word").group_by("word").len().top_k(WORDS, by="len").sort("len", descending=True)
    known = counts.collect(engine="streaming")["word"]
    number = pl.element().cast(pl.Enum(known), strict=False).to_physical().cast(pl.Int32).fill_null(-1) + 2
    ids = pl.col("word").list.head(LENGTH).list.eval(number)

    def padded(rows: Any) -> Any:
        return (
            rows.list.concat(pl.lit([0] * LENGTH, pl.List(pl.Int32))).list.head(LENGTH).list.to_array(LENGTH)
        )

    columns = {"input_ids": padded(ids)}
    if targets:
        columns |= {"target_ids": padded(ids.list.slice(1)), "length": ids.list.len()}
    words.select(**columns).sink_parquet(out / "0.parquet", compression="lz4", statistics=False)


def polars_with_targets(text: Path, out: Path) -> None:
    """It writes what `lm` does: also each position's next id, and each row's length."""
    polars(text, out, targets=True)


if __name__ == "__main__":
    name, given, output = sys.argv[1:]
    Path(output).mkdir()
    globals()[name](Path(given), Path(output))
