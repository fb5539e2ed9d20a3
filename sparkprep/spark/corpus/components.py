"""The connected components of a graph of any size, with nothing gathered on the driver."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkprep.columnar.ragged import to_numpy, whole
from sparkprep.kernels.similarity.components import components
from sparkprep.spark.row_source import Batches, mapped
from sparkprep.spark.session.worker import start_task

TASK_EDGES = 2_000_000  # One task takes about a second for so many.
_GROUPS = StructType().add("id", "long").add("group", "long")


def groups_of(edges: DataFrame, hold: Callable[[DataFrame], DataFrame], depth: int = 0) -> DataFrame:
    """The `group` of each node `id`, given the edges `id` to `other`. Only connected nodes share a group.

    Until the edges fit one task, each node merges into the neighbour that has the least hash. A round takes away
    at least a quarter of the nodes on average, and most of them if the graph is made of stars.
    """
    edges = hold(edges.where("id != other").distinct())
    if edges.count() <= TASK_EDGES:
        return mapped(edges.repartition(1), _in_one_task, _GROUPS).hint("broadcast")
    if not edges.is_cached:  # Or each round would run all the earlier ones several times.
        edges = edges.localCheckpoint()
    ends = F.array("id", "other")
    near = edges.select(F.explode(ends).alias("id"), ends.alias("near")).select(
        "id", F.explode("near").alias("into")
    )
    least = F.min(F.struct(F.xxhash64("into", F.lit(depth)).alias("hash"), "into"))
    merged = hold(near.groupBy("id").agg(least.alias("least")).select("id", "least.into"))
    smaller = (
        edges.join(merged, "id")
        .select(F.col("other").alias("id"), F.col("into").alias("other"))
        .join(merged, "id")
        .select(F.col("into").alias("id"), "other")
    )
    groups = groups_of(smaller, hold, depth + 1).withColumnRenamed("id", "into")
    return merged.join(groups, "into", "left").select("id", F.coalesce("group", "into").alias("group"))


def _in_one_task(batches: Batches) -> Batches:
    start_task()
    if held := list(batches):
        edges = pa.Table.from_batches(held)
        nodes, groups = components(*(to_numpy(whole(column)) for column in edges.columns))
        yield pa.record_batch([nodes, groups], _GROUPS.names)
