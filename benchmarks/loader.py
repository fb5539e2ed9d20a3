"""Shuffled batches of 256 × 64 ids a second, and memory at ten times the rows.

Every contender reads the same rows from the page cache, in a process of its own, and gives numpy arrays of
`input_ids`, `length` and `label`. The clock runs from asking for an epoch to its last batch; writing and
converting the rows are not timed. A checksum shows that it gave them all, unless it was stopped after 15
seconds. The rows are sorted by 77 labels, so "labels in 64" shows how well it mixes: a true shuffle gives
43.6. `datasets` reads its own uncompressed copy, and its iterable recipe shuffles 10,000 rows at a time.

A peer that is not installed is left out. Mosaic Streaming pins old versions and needs torchvision only for
its ready-made image datasets, so install it beside a CPU build of PyTorch like this:

    pip install datasets transformers Brotli catalogue pillow python-snappy "zstd<2"
    pip install --no-deps mosaicml-streaming==0.13.0
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import sparkprep
from benchmarks.harness import Row, in_new_process, peak_mb
from sparkprep.accounting.ledger import Ledger
from sparkprep.columnar.hashing import fingerprint
from sparkprep.columnar.ragged import Ragged
from sparkprep.dataset.manifest import MANIFEST, Manifest, StoredSplit
from sparkprep.dataset.shards import ShardWriter
from sparkprep.kernels.column import Column
from sparkprep.storage import Location

BATCH, WIDTH, WORDS, LABELS = 256, 64, 50_000, 77
EPOCH_SECONDS = 15
COLUMNS = {
    "input_ids": Column(pa.list_(pa.int32()), "ids", width=WIDTH, length_column="length", pad_id=0),
    "length": Column(pa.int32(), "length"),
    "label": Column(pa.int32(), "label"),
}
Batch = dict[str, Any]
Epochs = Callable[[int], Iterable[Batch]]


def write_dataset(folder: Path, rows: int) -> int:
    """Sentences of 5 to 64 words, whose frequencies follow Zipf's law. Returns the checksum of an epoch."""
    random, total, hashes = np.random.default_rng(0), 0, 0

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal total, hashes
        for start in range(0, rows, 50_000):
            count = min(50_000, rows - start)
            lengths = random.integers(5, WIDTH + 1, count, np.int32)
            ids = (WORDS ** random.random((count, WIDTH), np.float32)).astype(np.int32)
            ids *= np.arange(WIDTH) < lengths[:, None]
            labels = (np.arange(start, start + count) * LABELS // rows).astype(np.int32)
            arrays = [Ragged.from_matrix(ids).to_arrow(), pa.array(lengths), pa.array(labels)]
            total, hashes = total + int(ids[:, 0].sum()), hashes + fingerprint(arrays)
            yield pa.record_batch(arrays, list(COLUMNS))

    root = Location.of(folder)
    writer = ShardWriter(root, "train/part")
    for batch in batches():
        writer.write(batch)
    shards = writer.close()
    split = StoredSplit(rows, shards, f"{hashes % 2**64:016x}", Ledger(rows_read=rows, rows_kept=rows))
    (root / MANIFEST).write(Manifest(COLUMNS, {"train": split}).to_bytes())
    return total


def ours(folder: Path) -> Epochs:
    data = sparkprep.load(folder)
    return lambda epoch: data.batches(BATCH, epoch=epoch)


def plain_read(folder: Path) -> Epochs:
    def epochs(epoch: int) -> Iterator[Batch]:
        for file in _shards(folder):
            for table in pq.ParquetFile(file).iter_batches(16 * BATCH):
                arrays = _to_numpy(pa.table(table))
                for start in range(0, len(table), BATCH):
                    yield {name: array[start : start + BATCH] for name, array in arrays.items()}

    return epochs


def datasets_numpy(folder: Path) -> Epochs:
    data = _hugging_face(folder).with_format("numpy")
    return lambda epoch: data.shuffle(epoch, keep_in_memory=True).iter(BATCH)


def datasets_arrow(folder: Path) -> Epochs:
    data = _hugging_face(folder).with_format("arrow")
    return lambda epoch: map(_to_numpy, data.shuffle(epoch, keep_in_memory=True).iter(BATCH))


def datasets_iterable(folder: Path) -> Epochs:
    data = _hugging_face(folder).to_iterable_dataset(num_shards=64).with_format("arrow")
    return lambda epoch: map(_to_numpy, data.shuffle(seed=epoch, buffer_size=10_000).iter(BATCH))


def mosaic(folder: Path) -> Epochs:
    for unused in ("multimodal", "text", "vision"):  # Ready-made datasets, which import torchvision.
        sys.modules[f"streaming.{unused}"] = ModuleType(unused)
    from streaming import MDSWriter, StreamingDataset
    from torch.utils.data import DataLoader

    types = {"input_ids": f"ndarray:int32:{WIDTH}", "length": "int32", "label": "int32"}
    with MDSWriter(out=str(folder / "mds"), columns=types) as writer:
        for batch in plain_read(folder)(0):
            for row in zip(*batch.values(), strict=True):
                writer.write(dict(zip(batch, row, strict=True)))

    def collate(rows: list[Batch]) -> Batch:
        return {name: np.array([row[name] for row in rows]) for name in types}

    data = StreamingDataset(local=str(folder / "mds"), shuffle=True, batch_size=BATCH)
    return lambda epoch: DataLoader(data, BATCH, collate_fn=collate)


# By name: the module that a contender needs, and its recipe.
CONTENDERS: dict[str, tuple[str, Callable[[Path], Epochs]]] = {
    "sparkprep": ("sparkprep", ours),
    "pyarrow, not shuffled": ("pyarrow", plain_read),
    "datasets, numpy format": ("datasets", datasets_numpy),
    "datasets, Arrow format": ("datasets", datasets_arrow),
    "datasets, iterable": ("datasets", datasets_iterable),
    "Mosaic Streaming": ("streaming", mosaic),
}


def run(rows: int = 1_000_000, repeats: int = 3) -> list[Row]:
    """A record for each contender, with the median of its epochs, and one for ours at ten times the rows."""
    names = [name for name, (module, _) in CONTENDERS.items() if find_spec(module)]
    results = []
    for size, contenders in ((rows, names), (10 * rows, ["sparkprep"])):
        with tempfile.TemporaryDirectory() as folder:
            total = write_dataset(Path(folder), size)
            results += [
                in_new_process(_measure, name, Path(folder), size, total, repeats) for name in contenders
            ]
    for result in results:
        result["Time against the first"] = results[0]["Batches a second"] / result["Batches a second"]
    return results


def _measure(name: str, folder: Path, rows: int, total: int, repeats: int) -> Row:
    epochs, rates, labels = CONTENDERS[name][1](folder), [], []
    for epoch in range(repeats):
        start, seen, checksum = time.perf_counter(), 0, 0
        for step, batch in enumerate(epochs(epoch)):
            seen, checksum = seen + len(batch["label"]), checksum + int(batch["input_ids"][:, 0].sum())
            if step % 32 == 0:
                labels.append(len(set(batch["label"][:64].tolist())))
                if time.perf_counter() - start > EPOCH_SECONDS:
                    break
        else:
            if (seen, checksum) != (rows, total):
                raise RuntimeError(f"{name} did not give each row once: {seen:,} rows of {rows:,}.")
        rates.append(seen / BATCH / (time.perf_counter() - start))
    return {
        "Way": name,
        "Rows": rows,
        "Batches a second": float(np.median(rates)),
        "Labels in 64": float(np.mean(labels)),
        "Peak MB": peak_mb(),
    }


def _shards(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("train/*.parquet")))


def _to_numpy(table: pa.Table) -> Batch:
    ids = table["input_ids"].combine_chunks().flatten().to_numpy().reshape(-1, WIDTH)
    return {"input_ids": ids, "length": table["length"].to_numpy(), "label": table["label"].to_numpy()}


def _hugging_face(folder: Path) -> Any:
    import datasets

    datasets.disable_progress_bars()
    number = datasets.Value("int32")
    features = datasets.Features(
        input_ids=datasets.Sequence(number, length=WIDTH), length=number, label=number
    )
    return datasets.Dataset.from_parquet(_shards(folder), features=features, cache_dir=str(folder / "cache"))
