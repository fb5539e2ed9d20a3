"""Check that a peer wrote the samples that sparkprep did.

Peers break ties between equally frequent words in their own ways. So each id is replaced by its word's count,
and the words as rare as the vocabulary's last count as unknown. What remains must be equal, row for row.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

import sparkprep
from sparkprep.columnar.hashing import fingerprint
from sparkprep.columnar.ragged import Ragged, is_list


def check_same(name: str, folder: Path, ours: Path) -> None:
    data = sparkprep.load(ours)
    if digest(folder, data) != digest(ours / "train", data):
        raise RuntimeError(f"{name} did not write the samples that sparkprep wrote.")


def rows_in(folder: Path) -> int:
    return _parquet(folder).count_rows()


def digest(folder: Path, data: sparkprep.Dataset) -> int:
    meanings = {name: _meanings(vocabulary) for name, vocabulary in data.vocabularies.items()}
    total = 0
    for batch in _parquet(folder).to_batches(columns=list(data.columns), batch_size=20_000):
        if batch.num_rows:
            total += fingerprint([_by_count(batch[name], meanings.get(name)) for name in data.columns])
    return total % 2**64


def _parquet(folder: Path) -> ds.Dataset:
    return ds.dataset(sorted(map(str, folder.rglob("*.parquet"))), format="parquet")


def _meanings(vocabulary: sparkprep.Vocabulary) -> np.ndarray:
    counts, specials = vocabulary.counts, len(vocabulary.special_tokens)
    meanings = np.where(counts > counts[-1], counts + specials, vocabulary.unknown_id)
    meanings[:specials] = np.arange(specials)
    return meanings


def _by_count(column: pa.Array, meanings: np.ndarray | None) -> pa.Array:
    if meanings is None:
        return column
    if is_list(column.type):
        rows = Ragged.of(column)
        return rows.with_values(_by_count(rows.values, meanings)).to_arrow()
    ids = column.to_numpy().astype(np.int64)
    return pa.array(np.where(ids < 0, ids, meanings[np.maximum(ids, 0)]))
