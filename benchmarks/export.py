"""`export` at two sizes, to show its speed and that its memory is level. The ids are drawn by Zipf's law."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.harness import Cost, Row, in_new_process, median_cost
from sparkprep import Column, Ledger, Ragged, Vocabulary, export
from sparkprep.columnar.ragged import from_numpy, offsets_of
from sparkprep.dataset.manifest import MANIFEST, Manifest, StoredSplit
from sparkprep.dataset.pipeline_files import asset_path
from sparkprep.dataset.shards import ShardWriter
from sparkprep.storage import Location

WORDS, DOCUMENTS = 50_000, 2000  # The documents of a batch have 500 tokens on average: 2 MB of output.


def run(megabytes: float = 400) -> list[Row]:
    rows = []
    for size in (megabytes / 4, megabytes):
        with tempfile.TemporaryDirectory() as folder:
            dataset, out = Path(folder, "dataset"), Path(folder, "out")
            _write(Location.of(dataset), max(1, round(size / 2)))
            for to in ("megatron", "nanogpt"):
                cost = in_new_process(_time, dataset, out, to)
                written = sum(file.stat().st_size for file in out.iterdir()) / 1e6
                figures = {"Output, MB": written, "MB/s": written / cost.seconds}
                rows.append({"To": to, **figures, "Peak memory, MB": cost.peaks["driver"]})
                shutil.rmtree(out)
    return rows


def _time(dataset: Path, out: Path, to: str) -> Cost:
    return median_cost(lambda: export(dataset, out, to=to, overwrite=True), 3)


def _write(root: Location, batches: int) -> None:
    """A dataset as `lm --pack documents` stores it, without the time that Spark would take."""
    vocabulary = Vocabulary([f"w{number}" for number in range(WORDS)])
    (root / asset_path(vocabulary.name)).write(vocabulary.data)
    writer = ShardWriter(root, "train/part")
    for batch in _batches(batches):
        writer.write(batch)
    split = StoredSplit(batches * DOCUMENTS, writer.close(), "0" * 16, Ledger())
    columns = {"input_ids": Column(pa.list_(pa.int32()), "ids", vocabulary)}
    (root / MANIFEST).write(Manifest(columns, {"train": split}).to_bytes())


def _batches(count: int) -> Iterator[pa.RecordBatch]:
    random = np.random.default_rng(0)
    offsets = offsets_of(random.geometric(1 / 500, DOCUMENTS))
    ids = (WORDS ** random.random(offsets[-1])).astype(np.int32)
    ids[offsets[1:] - 1] = 0
    return iter([pa.record_batch([Ragged(from_numpy(ids), offsets).to_arrow()], ["input_ids"])] * count)
