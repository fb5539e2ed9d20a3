"""The word-level job without Spark. Each runs in a process of its own, on all cores; imports are not timed."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from benchmarks.corpora import LENGTH, WORDS
from benchmarks.harness import CORES, Cost, median_cost
from benchmarks.peers import polars


def datasets(text: Path, out: Path) -> None:
    import datasets
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

    datasets.disable_progress_bars()
    files = sorted(map(str, text.glob("*.txt")))
    tokenizer = Tokenizer(models.WordLevel(unk_token="<UNK>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.WhitespaceSplit()
    specials = ["<PAD>", "<UNK>"]
    tokenizer.train(
        files, trainers.WordLevelTrainer(vocab_size=WORDS + 2, special_tokens=specials, show_progress=False)
    )
    tokenizer.enable_truncation(LENGTH)
    tokenizer.enable_padding(length=LENGTH)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # The processes take the cores.
    rows = datasets.Dataset.from_text(files, cache_dir=str(out / "cache")).map(
        lambda batch: {"input_ids": [each.ids for each in tokenizer.encode_batch_fast(batch["text"])]},
        batched=True,
        num_proc=CORES,
        remove_columns=["text"],
        new_fingerprint="ids",
    )
    rows.to_parquet(out / "0.parquet")


PEERS: dict[str, Callable[[Path, Path], None]] = {
    "Polars": polars,
    "Hugging Face datasets": datasets,
}


def time_peer(name: str, text: Path, folder: Path, repeats: int) -> Cost:
    """The result is the folder that the last run wrote."""
    import_module(PEERS[name].__name__)
    outs = (folder / f"{PEERS[name].__name__}-{number}" for number in range(repeats))

    def work() -> Path:
        (out := next(outs)).mkdir()
        PEERS[name](text, out)
        return out

    return median_cost(work, repeats)
