"""`read` of the datasets that sparkprep wrote."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkprep.dataset.manifest import MANIFEST, Manifest, read_manifest
from sparkprep.errors import DatasetError, ParameterError
from sparkprep.executors.columns import schema_of
from sparkprep.formats.files.listing import parent
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.column import Column
from sparkprep.loader import Dataset
from sparkprep.loader.spark_frames import frame_of
from sparkprep.storage import Location

EVERY_SPLIT = "*"


def read_dataset(spark: Any, paths: Sequence[str], split: str, by_spark: bool) -> DataFrame | None:
    """None unless each path is a dataset, or the folder of one of its splits."""
    found = []
    for path in paths:
        if (each := dataset_at(path)) is None:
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
    return reduce(lambda left, right: left.union(right), marked)


def dataset_at(path: str) -> tuple[Location, Manifest, list[str]] | None:
    """A dataset, and those of its splits that the path covers."""
    with suppress(ParameterError, OSError):  # Only Spark can open this location.
        folder = Location.of(path)
        for root in (folder, parent(folder)) if folder.exists() and not folder.info().is_file else ():
            if (root / MANIFEST).exists() and (root / "pipeline").exists():
                manifest, name = read_manifest(root), folder.path.rpartition("/")[2]
                names = [each for each in manifest.splits if root is folder or each == name]
                return (root, manifest, names) if names else None
    return None
