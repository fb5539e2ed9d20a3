import itertools
import sys

import numpy as np
import pyarrow as pa
import pytest

from sparkprep.accounting.ledger import Ledger
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.hashing import fingerprint
from sparkprep.columnar.ragged import Ragged, whole
from sparkprep.dataset.manifest import MANIFEST, Manifest, StoredSplit
from sparkprep.dataset.pipeline_files import asset_path
from sparkprep.kernels.column import Column
from sparkprep.storage import Location
from tests.dataset.support import write_shards

collect_ignore = ["trainer_ranks.py"]  # A script, which needs every trainer.


@pytest.fixture
def write(tmp_path):
    """Writes a table as a dataset, with a new shard at each of `cuts`, and returns its folder."""
    numbers = itertools.count()

    def write(table, columns, *, cuts=(), group_bytes=1 << 20, plan=None, ledger=None, shards=None):
        folder = tmp_path / f"dataset{next(numbers)}"
        root = Location.of(folder)
        table = table.cast(pa.schema({name: column.type for name, column in columns.items()}))
        written = shards(root) if shards else []
        for start, stop in [] if shards else itertools.pairwise([0, *cuts, len(table)]):
            batches = table.slice(start, stop - start).to_batches()
            written += write_shards(batches, root, f"train/part{start}", row_group_bytes=group_bytes)
        for column in columns.values():
            for asset in (column.vocabulary, column.vectors):
                if asset is not None:
                    (root / asset_path(asset.name)).write(asset.data)
        if plan:
            (root / plan).write(b"{}")
        total = fingerprint([whole(column) for column in table.columns])
        ledger = ledger or Ledger(rows_read=len(table), rows_kept=len(table))
        split = StoredSplit(len(table), written, f"{total:016x}", ledger)
        (root / MANIFEST).write(Manifest(columns, {"train": split}, plan).to_bytes())
        return folder

    return write


@pytest.fixture
def classified(write):
    """Writes rows that are sorted by label and numbered in `id`. A row's words all tell its label."""

    def classified(rows, *, width=8, labels=4, first=0, words=100, **options):
        ids = np.arange(first, first + rows)
        label = np.arange(rows) * labels // max(rows, 1)
        length = np.random.default_rng(0).integers(1, width + 1, rows)
        tokens = np.where(np.arange(width) < length[:, None], 2 + label[:, None], 0).astype(np.int32)
        vocabulary = Vocabulary([f"w{i}" for i in range(words)], special_tokens=["<PAD>", "<UNK>"])
        columns = {
            "input_ids": Column(
                pa.list_(pa.int32()), "ids", vocabulary, width=width, length_column="length", pad_id=0
            ),
            "length": Column(pa.int32(), "length"),
            "label": Column(pa.int32(), "label", Vocabulary([f"class{i}" for i in range(labels)])),
            "id": Column(pa.int64()),
        }
        table = pa.table([Ragged.from_matrix(tokens).to_arrow(), length, label, ids], list(columns))
        return write(table, columns, **options)

    return classified


@pytest.fixture(autouse=True)
def without_an_accelerator():
    """An earlier test's trainer leaves Accelerate's state set for the whole process."""
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)
