"""A dataset's samples as a DataFrame, with its columns' roles and vocabularies, and that DataFrame as a table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkprep.errors import DatasetError, NoJavaError, ParameterError, SparkPrepError
from sparkprep.executors.base import Batches
from sparkprep.executors.columns import arrow_schema, schema_of
from sparkprep.executors.failures import cause
from sparkprep.executors.session import session
from sparkprep.executors.spark import SparkExecutor, literal
from sparkprep.formats.files.column_names import split_column
from sparkprep.formats.lakes.jars import missing_jar
from sparkprep.formats.lakes.writing import check_replaceable
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.column import Column
from sparkprep.loader.windows import Source
from sparkprep.redaction import short_hash
from sparkprep.storage import Location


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
    paths = [literal((root / shard.path).for_spark) for root, shard in source.shards]
    return spark.read.schema(schema).parquet(*paths)


def joined_splits(frames: Mapping[str, DataFrame]) -> DataFrame:
    """With a column that names each row's split."""
    name = split_column(next(iter(frames.values())).columns)
    role = Column(pa.string(), "split" if set(frames) <= set(SPLITS) else "other")
    metadata = schema_of({name: role})[0].metadata
    marked = (
        frame.select("*", F.lit(split).alias(name, metadata=metadata)) for split, frame in frames.items()
    )
    return reduce(lambda left, right: left.union(right), marked)


def write_table(
    splits: Mapping[str, Source],
    output: Location | str,
    kind: str,
    properties: Mapping[str, str],
    overwrite: bool,
    why: str,
) -> None:
    """`why` says why Spark is needed, for an error."""
    try:
        spark = session(tables=isinstance(output, str))
    except NoJavaError as error:
        raise ParameterError(f"{output} cannot be written. {why} {error}") from None
    try:
        name = output.removeprefix("table:") if isinstance(output, str) else _name_of(spark, output, kind)
        exists = spark.catalog.tableExists(name) if isinstance(output, str) else bool(output.files())
        if exists:
            check_replaceable(output, _properties(spark, name, kind), overwrite)
        writer = joined_splits({split: frame_of(spark, each) for split, each in splits.items()}).writeTo(name)
        for key, value in properties.items():
            writer = writer.tableProperty(key, value)
        writer.using(kind).createOrReplace() if exists else writer.using(kind).create()
    except SparkPrepError:
        raise
    except Exception as error:
        lack = missing_jar(error, str(output), spark.version, kind)
        raise DatasetError(
            f"{output} cannot be written: {f'{lack} {why}' if lack else f'{cause(error)}.'}"
        ) from None


def _name_of(spark: Any, folder: Location, kind: str) -> str:
    """Spark writes an Iceberg table only in a catalog. The folder above it can be one."""
    above, _, name = folder.for_spark.replace("`", "``").rpartition("/")
    if kind == "delta":
        return f"delta.`{above}/{name}`"
    catalog = f"sparkprep_{short_hash(above)}"
    settings = {"": "org.apache.iceberg.spark.SparkCatalog", ".type": "hadoop", ".cache-enabled": "false"}
    for key, value in (settings | {".warehouse": above.replace("``", "`")}).items():
        spark.conf.set(f"spark.sql.catalog.{catalog}{key}", value)
    return f"{catalog}.`{name}`"


def _properties(spark: Any, name: str, kind: str) -> dict[str, str]:
    try:
        return dict(spark.sql(f"SHOW TBLPROPERTIES {name}").collect())
    except AnalysisException:  # Either the folder holds no table, or the session lacks the format's jar.
        try:
            spark.read.format(kind).load()
        except Exception as error:
            if missing_jar(error, name, spark.version):
                raise
        return {}


def _read(source: Source) -> Batches:
    for table in source.chunks():
        yield from table.to_batches()
