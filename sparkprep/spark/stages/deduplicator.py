from pyspark.sql import Window
from pyspark.sql import functions as F

from sparkprep.kernels.curation.duplicates import Deduplicate
from sparkprep.spark.corpus.addresses import ROW_ORDER
from sparkprep.spark.corpus.protocol import Decision, Keys
from sparkprep.spark.stages.base import CorpusStage


class Deduplicator(CorpusStage):
    """Of rows that are equal in these columns, keep one and count the others as `duplicate`.

    "a", "b", "a" becomes "a", "b". The first in the files stays; in a table, the row whose other columns sort
    first. Each input of a dict is compared with itself only. A dataset's pipeline leaves this stage out.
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
