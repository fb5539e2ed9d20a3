"""A dataset's samples as a DataFrame: the shards that its manifest lists, with its columns' roles and vocabularies."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkprep.dataset.manifest import MANIFEST, Manifest, read_manifest
from sparkprep.errors import DatasetError, ParameterError
from sparkprep.formats.files.listing import parent
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.column import Column
from sparkprep.loader import Dataset
from sparkprep.loader.windows import Source
from sparkprep.spark.columns import schema_of
from sparkprep.spark.row_source import Batches, mapped, union
from sparkprep.spark.session.worker import start_task
from sparkprep.storage import Location

EVERY_SPLIT = "*"
_BATCH_ROWS = 4096


def frame_of(spark: Any, source: Source, by_spark: bool = False) -> DataFrame:
    """Spark reads local shards, and so prunes columns. Others go through pyarrow, which opened the dataset."""
    schema = schema_of(source.columns)
    if not source.rows:
        return spark.createDataFrame([], schema)
    if not by_spark and not all(root.is_local for root, _ in source.shards):
        shards = len(source.shards)
        return mapped(spark.range(0, shards, 1, shards), partial(_read, source), schema)
    sizes: dict[str, dict[str, Any]] = {}
    for root, shard in source.shards:
        files = sizes[root.path] = sizes.get(root.path) or root.files()
        if shard.path not in files or files[shard.path].size != shard.bytes:
            raise DatasetError(f"{root / shard.path} is missing or was altered. Copy the dataset again.")
    paths = [
        re.sub(r"([*?\[\]{}\\])", r"\\\1", (root / shard.path).for_spark) for root, shard in source.shards
    ]
    return spark.read.schema(schema).parquet(*paths)


def read_dataset(spark: Any, paths: Sequence[str], split: str, by_spark: bool) -> DataFrame | None:
    """None unless each path is a dataset, or the folder of one of its splits."""
    found = []
    for path in paths:
        if (each := _opened(path)) is None:
            return None
        found.append(each)
    by_split: dict[str, list[tuple[Location, Manifest]]] = {}
    for root, manifest, names in found:
        for name in names if split == EVERY_SPLIT else [split]:
            by_split.setdefault(name, []).append((root, manifest))
    try:
        Dataset([(root, manifest) for root, manifest, _ in found], next(iter(by_split)))
    except DatasetError:
        if len(found) > 1 and split == EVERY_SPLIT:  # Unlike datasets have no vocabulary in common.
            return None
        raise
    frames = {
        name: frame_of(spark, Dataset(parts, name)._source, by_spark) for name, parts in by_split.items()
    }
    first, *others = frames.values()
    if not others:
        return first
    name, taken = "split", {each.lower() for each in first.columns}
    while name in taken:
        name = f"dataset_{name}"
    role = Column(pa.string(), "split" if set(frames) <= set(SPLITS) else "other")
    marked = (
        frame.select("*", F.lit(each).alias(name, metadata=schema_of({name: role})[0].metadata))
        for each, frame in frames.items()
    )
    return union(marked)


def _opened(path: str) -> tuple[Location, Manifest, list[str]] | None:
    """A dataset, and those of its splits that the path covers."""
    with suppress(ParameterError, OSError):  # Only Spark can open this location.
        folder = Location.of(path)
        for root in (folder, parent(folder)) if folder.exists() and not folder.info().is_file else ():
            if (root / MANIFEST).exists() and (root / "pipeline").exists():
                manifest, name = read_manifest(root), folder.path.rpartition("/")[2]
                names = [each for each in manifest.splits if root is folder or each == name]
                return (root, manifest, names) if names else None
    return None


def _read(source: Source, batches: Batches) -> Batches:
    start_task()
    for batch in batches:
        for table in replace(source, shards=[source.shards[n] for n in batch["id"].to_pylist()]).stream(
            _BATCH_ROWS
        ):
            yield from table.to_batches()
