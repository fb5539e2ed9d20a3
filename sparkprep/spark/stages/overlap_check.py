from itertools import count
from typing import Any

from pyspark.sql import functions as F

from sparkprep.kernels.curation.overlap import CompareTexts
from sparkprep.spark.corpus.protocol import Decision, Keys
from sparkprep.spark.stages.base import CorpusStage


class OverlapCheck(CorpusStage):
    """Report texts that occur in two splits, or that occur with different labels. No row is changed.

    With "Lost card" in train and "lost  card" in test, the summary and the manifest's findings name that
    text. The check runs in `sparkprep.write`, not in `transform`.
    """

    kernel = CompareTexts

    def decide(self, keys: Keys) -> Decision:
        compares = len(keys.splits) > 1 or self.getOrDefault("labelCols")
        most = self.getOrDefault("mostRepeats")
        return Decision(
            findings=_shared(keys) if compares else {}, warnings=[] if most is None else _repeats(keys, most)
        )


def _shared(keys: Keys) -> dict[str, Any]:
    splits = list(keys.splits)
    numbers = F.create_map(*(F.lit(each) for pair in zip(splits, count()) for each in pair))
    number = F.element_at(numbers, F.col("split"))
    # A text in two splits has a row outside train, so unlabelled training rows need not carry an example.
    shown = F.when((number > 0) | F.col("label").isNotNull(), F.col("example"))
    texts = keys.frame.groupBy("text").agg(
        F.bit_or(F.pow(2, number).cast("long")).alias("splits"),
        F.coalesce(F.min("label") != F.max("label"), F.lit(False)).alias("conflict"),
        F.min(shown).alias("example"),
    )
    found = (
        texts.where((F.bit_count("splits") > 1) | F.col("conflict"))
        .groupBy("splits", "conflict")
        .agg(F.count("*").alias("texts"), F.min("example").alias("example"))
        .collect()
    )

    def summed(groups: list[Any]) -> dict[str, Any]:
        return {
            "texts": sum(each.texts for each in groups),
            "example": min(each.example or "" for each in groups),
        }

    findings: dict[str, Any] = {}
    for later, second in enumerate(splits):
        for earlier, first in enumerate(splits[:later]):
            if groups := [group for group in found if group.splits >> earlier & group.splits >> later & 1]:
                findings.setdefault("overlap", []).append({"splits": [first, second], **summed(groups)})
    if groups := [group for group in found if group.conflict]:
        findings["conflicts"] = summed(groups)
    return findings


def _repeats(keys: Keys, most: float) -> list[str]:
    training = keys.frame.where(F.col("split") == keys.splits[0])
    ((rows, distinct),) = training.agg(F.count("*"), F.approx_count_distinct("text", 0.02)).collect()
    if distinct >= (1 - most) * rows:
        return []
    return [
        f"About {1 - distinct / rows:.0%} of the rows repeat another, and equal rows get the same random "
        "draws. Name a column that identifies each row with --key-col."
    ]
