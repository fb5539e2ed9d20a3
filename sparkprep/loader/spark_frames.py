"""A dataset's samples as a DataFrame: the shards that its manifest lists, with its columns' roles and vocabularies."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame

from sparkprep.errors import DatasetError
from sparkprep.executors.base import Batches
from sparkprep.executors.columns import arrow_schema, schema_of
from sparkprep.executors.spark import SparkExecutor
from sparkprep.loader.windows import Source


def frame_of(spark: Any, source: Source, by_spark: bool = False) -> DataFrame:
    """Spark reads local shards, and so prunes columns. Others go through pyarrow, which opened the dataset."""
    schema = schema_of(source.columns)
    if not source.rows:
        return spark.createDataFrame([], schema)
    if not by_spark and not all(root.is_local for root, _ in source.shards):
        executor = SparkExecutor(spark)
        parts = [replace(source, shards=[shard]) for shard in source.shards]
        return executor.frame(executor.each(parts, _read, arrow_schema(schema), source.stored_bytes), schema)
    sizes: dict[str, dict[str, Any]] = {}
    for root, shard in source.shards:
        files = sizes[root.path] = sizes.get(root.path) or root.files()
        if shard.path not in files or files[shard.path].size != shard.bytes:
            raise DatasetError(f"{root / shard.path} is missing or was altered. Copy the dataset again.")
    paths = [
        re.sub(r"([*?\[\]{}\\])", r"\\\1", (root / shard.path).for_spark) for root, shard in source.shards
    ]
    return spark.read.schema(schema).parquet(*paths)


def _read(source: Source) -> Batches:
    for table in source.chunks():
        yield from table.to_batches()
