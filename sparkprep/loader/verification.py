"""Check a whole dataset against its manifest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs

from sparkprep.accounting.ledger import Ledger
from sparkprep.columnar.hashing import fingerprint
from sparkprep.columnar.ragged import Ragged, is_list, to_numpy, whole
from sparkprep.dataset.commit import REPORT
from sparkprep.dataset.manifest import DROPPED, MANIFEST, Manifest, read_manifest
from sparkprep.dataset.pipeline_files import AssetStore, plan_assets
from sparkprep.dataset.progress.batch_files import read_file
from sparkprep.dataset.shards import ShardReader
from sparkprep.errors import DatasetError
from sparkprep.formats.seals import is_intact_page
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.column import Column
from sparkprep.storage import Location, PathLike

_READ_BYTES = 8 << 20


def verify(path: PathLike | Location, *, filesystem: fs.FileSystem | None = None) -> list[str]:
    """Check every byte of a dataset. Return a line for each problem, or an empty list if there are none."""
    root = Location.of(path, filesystem)
    assets = AssetStore(root)
    try:
        manifest = read_manifest(root, assets)
    except DatasetError as error:
        return [str(error)]
    problems = [problem for name in manifest.splits for problem in _verify_split(root, manifest, name)]
    for shard in manifest.dropped:
        with _noting(problems):
            ShardReader(root, shard, manifest.schema).check_every_byte()
    for file in manifest.record:
        with _noting(problems):
            read_file(root, file)
    problems += _strays(root, manifest)
    with _noting(problems):
        for name in plan_assets(root, manifest.plan) if manifest.plan else ():
            with _noting(problems):
                assets[name]
    with suppress(FileNotFoundError):  # A dataset needs no report.
        if manifest.sealed and not is_intact_page((root / REPORT).read().to_pybytes()):
            problems.append(f"{root / REPORT} was altered. Run sparkprep report to write it again.")
    return problems


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except DatasetError as error:
        problems.append(str(error))


def _verify_split(root: Location, manifest: Manifest, name: str) -> list[str]:
    split, total = manifest.splits[name], 0
    problems: list[str] = []
    wrong = [] if manifest.sealed else [*_unbalanced(split.ledger)]
    for shard in split.shards:
        with _noting(problems):
            reader = ShardReader(root, shard, manifest.schema)
            reader.check_every_byte()
            size = sum(size for _, size in reader.groups())
            for table in reader.stream(max(1, shard.rows * _READ_BYTES // max(1, size))):
                total += fingerprint([whole(column) for column in table.columns])
                wrong += () if manifest.sealed else _contradictions(table, manifest.columns)
    if (rows := sum(shard.rows for shard in split.shards)) != split.rows:
        wrong.append(f"its shards have {rows:,} rows, not {split.rows:,}")
    elif not problems and (found := f"{total % 2**64:016x}") != split.fingerprint:
        wrong.append(f"its samples have the fingerprint {found}, not {split.fingerprint}")
    place = f"{root / MANIFEST}, split {name!r}"
    return problems + [f"{place}: {each}. Write the dataset again." for each in dict.fromkeys(wrong)]


def _strays(root: Location, manifest: Manifest) -> list[str]:
    listed = {shard.path for split in manifest.splits.values() for shard in split.shards}
    listed |= {shard.path for shard in manifest.dropped}
    return [
        f"{root / folder / file} is not in the manifest, but other tools will read it. Delete it."
        for folder in dict.fromkeys([*manifest.splits, *SPLITS, DROPPED])
        for file in sorted((root / folder).files())
        if file.endswith(".parquet") and f"{folder}/{file}" not in listed
    ]


def _unbalanced(ledger: Ledger) -> Iterator[str]:
    """A manifest without a seal can only be held against itself, and against the samples."""
    if all(step.audited for step in ledger.steps):
        for unit in ("rows", "tokens"):
            read, left = ledger[f"{unit}_read"], ledger[f"{unit}_kept"]
            if read != (left := left + sum(ledger[f"{unit}_dropped"].values())):
                yield f"its ledger has {read:,} {unit} read, but {left:,} kept or dropped"


def _contradictions(table: pa.Table, columns: Mapping[str, Column]) -> Iterator[str]:
    """What the manifest says of a column and these samples belie."""
    for name, column in columns.items():
        rows = Ragged.of(whole(table[name]).drop_null()) if is_list(column.type) else None
        values = whole(table[name]) if rows is None else rows.values
        if column.vocabulary is not None and pa.types.is_integer(values.type):
            real = values.filter(pc.not_equal(values, -1 if column.pad_id is None else column.pad_id))
            if (pc.max(real).as_py() or -1) >= len(column.vocabulary):
                yield f"column {name!r} has ids beyond its vocabulary of {len(column.vocabulary):,}"
        if rows is None or column.width is None or column.role not in ("ids", "targets"):
            continue
        # A packed block has a list of lengths, and is stored without padding.
        counts = columns.get(column.length_column or "")
        packed = counts is not None and is_list(counts.type)
        if (rows.lengths > column.width if packed else rows.lengths != column.width).any():
            yield f"column {name!r} has rows of another width than {column.width:,}"
        elif not packed and column.pad_id is not None and column.length_column in table.column_names:
            lengths = whole(table[column.length_column].filter(table[name].is_valid()))
            places = np.arange(column.width)[:: -1 if column.pad_side == "left" else 1]
            padding = places >= to_numpy(lengths.fill_null(column.width))[:, None]
            if (to_numpy(values)[padding.reshape(-1)] != column.pad_id).any():
                yield f"column {name!r} is not padded with {column.pad_id} on the {column.pad_side or 'right'}"
