from functools import partial
from typing import Any

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.similarity.near_duplicates import NearDeduplicate
from sparkprep.kernels.similarity.survivors import decided
from sparkprep.spark.columns import arrow_schema
from sparkprep.spark.corpus.addresses import ROW_ORDER
from sparkprep.spark.corpus.components import groups_of
from sparkprep.spark.corpus.protocol import Decision, Keys
from sparkprep.spark.row_source import Batches, mapped
from sparkprep.spark.session.sail import keep_sorted
from sparkprep.spark.session.worker import start_task
from sparkprep.spark.stages.base import CorpusStage

EXAMPLES = 5


class NearDeduplicator(CorpusStage):
    """Drop each row whose text is very similar to an earlier kept row's, and count it as `near_duplicate`.

    Of "The cat sat on the mat today." and "the cat sat on the mat, today", only the first is kept.

    If the input is a dict of splits, validation and test count as earlier than train, and none of their rows
    are dropped. This stage only selects training rows, so the pipeline that is saved with a dataset omits it.
    """

    kernel = NearDeduplicate

    def decide(self, keys: Keys) -> Decision:
        """Rows that are linked through shared bands form a group. A task streams through each group in order."""
        may_go = F.col("row.part") == keys.training_part if keys.training_part is not None else F.lit(True)
        if self.getKeepHeldOut():
            may_go &= ~F.col("split").isin(*SPLITS[1:])
        # Two rows with one id would only put their groups together, which changes no decision.
        id_ = F.xxhash64("row.part", "row.file", "row.offset", "row.number")
        rows = keys.hold(keys.frame.withColumns({"id": id_, "may_go": may_go}))
        members = rows.select("id", F.explode("bands").alias("band"))
        edges = members.select("id", F.min("id").over(Window.partitionBy("band")).alias("other"))
        candidates = rows.join(groups_of(edges, keys.hold), "id").repartition("group")
        schema = StructType()
        for prefix in ("", "kept_"):
            for name in ("row", "split", "example"):
                schema.add(prefix + name, rows.schema[name].dataType)
        schema.add("similarity", "double").add("undecided", "boolean")
        work = partial(_decided, self.getThreshold(), arrow_schema(schema))
        found = keys.hold(mapped(keep_sorted(candidates, "group", then=["may_go", *ROW_ORDER]), work, schema))
        reason = F.when(~F.col("undecided"), "near_duplicate").alias("reason")
        return Decision(
            found.select("row", reason, "undecided", "kept_row", "kept_split"),
            {"near_duplicates": _examples(found)} if keys.reports else {},
        )


def _decided(threshold: float, schema: Any, batches: Batches) -> Batches:
    start_task()
    return decided(batches, threshold, schema)


def _examples(found: DataFrame) -> list[dict[str, Any]]:
    """The least similar pairs, which show best whether the threshold is right."""
    least = found.where("not undecided").orderBy("similarity", *ROW_ORDER).limit(EXAMPLES)
    return [
        {"dropped": each.example, "kept": each.kept_example, "similarity": round(each.similarity, 3)}
        for each in least.collect()
    ]
