from collections.abc import Mapping
from typing import Any

from sparkprep.kernels.quality.filter import Quality
from sparkprep.quality_rules import as_list
from sparkprep.spark.stages.base import Stage


class QualityFilter(Stage):
    """Drop documents by the quality rules of Gopher, C4 and FineWeb.

    With rules="gopher" and thresholds={"min_words": 20}, a text of 19 words goes as `gopher_few_words`. The rule
    set c4 also removes lines from the text, and a dataset's pipeline keeps only that part.
    """

    kernel = Quality

    def setParams(self, **values: Any) -> "QualityFilter":
        if isinstance(values.get("rules"), str):
            values["rules"] = [values["rules"]]
        if isinstance(values.get("thresholds"), str | Mapping):
            values["thresholds"] = as_list(values["thresholds"])
        return super().setParams(**values)
