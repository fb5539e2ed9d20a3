from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.curation.stratifying import Stratify
from sparkprep.spark.corpus.protocol import Decision, Keys
from sparkprep.spark.stages.base import CorpusStage

_TRAIN, _VALIDATION, _TEST = range(len(SPLITS))


class StratifiedSplitter(CorpusStage):
    """Split like `DatasetSplitter`, but hold out the given fraction of each label, to within one row.

    With validation=0.1, 200 rows of "ham" and 30 of "spam" give 20 and 3 validation rows. Copies of a text
    still get the same split, and each label keeps at least one training row. Unlike with `DatasetSplitter`, a
    row's split may change when more data is added.
    """

    kernel = Stratify

    def decide(self, keys: Keys) -> Decision:
        shares = {_VALIDATION: self.getOrDefault("validation"), _TEST: self.getOrDefault("test")}
        together = Window.partitionBy("place")
        rows = keys.frame.withColumns(
            {"size": F.count("*").over(together), "stratum": F.min("label").over(together)}
        )
        rows = _with_single_rows(_with_groups(rows, shares), shares)
        return Decision(rows.where(F.col("goes_to") != _TRAIN).select("row", "goes_to"))


def _with_groups(rows: DataFrame, shares: dict[int, float]) -> DataFrame:
    """Rows that must stay together go first. A split takes its share of them, but never more than it is to hold.

    Test takes from one end of the order and validation from the other, as in `DatasetSplitter`.
    """
    stratum, size = Window.partitionBy("stratum"), F.col("size")
    rows = rows.withColumns({"all": F.count("*").over(stratum), "grouped": _count(size > 1).over(stratum)})

    def takes(split: int, order: Column) -> Column:
        room = F.least(shares[split] * F.col("all") + 1, F.col("all") - 1)
        fits = (size > 1) & (size <= room)
        upto = _count(fits).over(stratum.orderBy(order))  # The window includes all rows of the same place.
        return fits & (upto <= room) & (upto - size / 2 <= shares[split] * F.col("grouped"))

    to_test = F.when(takes(_TEST, F.asc("place")), _TEST)
    return rows.withColumn("goes_to", to_test.when(takes(_VALIDATION, F.desc("place")), _VALIDATION))


def _with_single_rows(rows: DataFrame, shares: dict[int, float]) -> DataFrame:
    """The other rows make up each label's numbers."""
    label, single = Window.partitionBy("label"), F.col("size") == 1
    rows = rows.withColumns(
        {
            "all": F.count("*").over(label),
            "singles": _count(single).over(label),
            "rank": _count(single).over(label.orderBy("place")),
        }
        | {f"has_{split}": _count(F.col("goes_to") == split).over(label) for split in shares}
    )
    # A draw for each label rounds its share up or down, so that many rare labels still add up to the share.
    draw = (F.pmod(F.col("label"), F.lit(1 << 20)) + 0.5) / (1 << 20)
    spare = F.col("all") - 1 - F.col(f"has_{_TEST}") - F.col(f"has_{_VALIDATION}")

    def lacks(split: int, most: Column) -> Column:
        wanted = F.floor(shares[split] * F.col("all") + draw) - F.col(f"has_{split}")
        return F.greatest(F.least(wanted, most), F.lit(0))

    test = lacks(_TEST, spare)
    validation = lacks(_VALIDATION, spare - test)
    goes_to = (
        F.when(~single, F.coalesce(F.col("goes_to"), F.lit(_TRAIN)))
        .when(F.col("rank") <= test, _TEST)
        .when(F.col("rank") > F.col("singles") - validation, _VALIDATION)
    )
    return rows.withColumn("goes_to", goes_to.otherwise(_TRAIN))


def _count(condition: Column) -> Column:
    return F.sum(F.when(condition, 1).otherwise(0))
