from pyspark.sql import Window
from pyspark.sql import functions as F

from sparkprep.kernels.curation.duplicates import Deduplicate
from sparkprep.spark.corpus.addresses import ROW_ORDER
from sparkprep.spark.corpus.protocol import Decision, Keys
from sparkprep.spark.stages.base import CorpusStage


class Deduplicator(CorpusStage):
    """Remove exact duplicates, and count them as `duplicate`.

    The rows "a", "b", "a" become "a", "b". For input read from files, the first copy is kept. For a table,
    which has no order, the copy whose other columns sort first is kept.

    If the input is a dict of splits, each split is deduplicated separately. This stage only selects training
    rows, so the pipeline that is saved with a dataset omits it.
    """

    kernel = Deduplicate

    def decide(self, keys: Keys) -> Decision:
        copies = Window.partitionBy("hash", "check", "row.part").orderBy(*ROW_ORDER)
        kept = {
            f"kept_{name}": F.first(name).over(copies.rowsBetween(Window.unboundedPreceding, 0))
            for name in ("row", "split")
        }
        later = keys.frame.withColumns(kept | {"place": F.row_number().over(copies)}).where("place > 1")
        return Decision(later.select("row", F.lit("duplicate").alias("reason"), *kept))
