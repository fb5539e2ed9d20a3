from collections.abc import Mapping
from typing import Any

from sparkprep.kernels.quality.filter import Quality
from sparkprep.quality_rules import as_list
from sparkprep.spark.stages.base import Stage


class QualityFilter(Stage):
    """Drop documents that fail the quality rules of Gopher, C4 or FineWeb.

    With rules="gopher" and thresholds={"min_words": 20}, a text of 19 words is dropped and counted as
    `gopher_few_words`.

    The c4 rules also remove lines from a text. The pipeline that is saved with a dataset still removes those
    lines, but it drops no documents.
    """

    kernel = Quality

    def setParams(self, **values: Any) -> "QualityFilter":
        if isinstance(values.get("rules"), str):
            values["rules"] = [values["rules"]]
        if isinstance(values.get("thresholds"), str | Mapping):
            values["thresholds"] = as_list(values["thresholds"])
        return super().setParams(**values)
