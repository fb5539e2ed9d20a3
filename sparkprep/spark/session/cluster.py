"""Small things to ask of a session, in ways that work on every version of Spark and over Spark Connect."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from sparkprep.spark.session.sail import is_sail

_planned: ContextVar[int | None] = ContextVar("cores", default=None)


@contextmanager
def planned_for(count: int | None) -> Iterator[None]:
    """Inside the block, work is cut into tasks as for so many cores, whatever the cluster has."""
    token = _planned.set(count)
    try:
        yield
    finally:
        _planned.reset(token)


def cores(spark: SparkSession) -> int:
    """As far as the settings tell. The DataFrame API has no way to ask a cluster."""
    if planned := _planned.get():
        return planned

    def setting(name: str) -> str:
        try:
            return spark.conf.get(name, None) or ""
        except PySparkException:  # Databricks serverless refuses most settings, even with a default.
            return ""

    if is_sail(spark):
        return os.cpu_count() or 1
    if local := re.fullmatch(r"local(?:\[(\*|\d+).*)?", setting("spark.master")):
        return (os.cpu_count() or 1) if local[1] == "*" else int(local[1] or 1)
    fixed = int(setting("spark.executor.instances") or 0) * int(setting("spark.executor.cores") or 1)
    return int(setting("spark.default.parallelism") or setting("spark.cores.max") or fixed or 64)


def task_frame(spark: SparkSession, count: int) -> DataFrame:
    return spark.range(0, count, 1, count)


def to_arrow(frame: DataFrame) -> pa.Table:
    if hasattr(type(frame), "toArrow"):
        return frame.toArrow()
    return pa.Table.from_pandas(frame.toPandas(), preserve_index=False)  # Spark 3.


def from_arrow(spark: SparkSession, table: pa.Table) -> DataFrame:
    """`createDataFrame` would convert it row by row, unless the session has Arrow switched on."""
    batches = table.to_batches()
    # Spark ends a worker that leaves its input unread, and a new one would load everything again.
    return task_frame(spark, 1).mapInArrow(
        lambda given: (batch for _ in given for batch in batches), from_arrow_schema(table.schema)
    )
