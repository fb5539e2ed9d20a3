"""Drop rows by their length or quality, or because they overlap with a benchmark."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
from pyspark.ml import Estimator
from pyspark.sql import DataFrame

from sparkprep.corpus.items import item_batches
from sparkprep.kernels.curation.filters import DropBlanks, LengthRatio
from sparkprep.kernels.quality.filter import Quality
from sparkprep.kernels.similarity.contamination import BenchmarkItems, Decontaminate
from sparkprep.quality_rules import as_list
from sparkprep.reading.source import RowSource
from sparkprep.spark.params import Option, Persistent, option
from sparkprep.spark.stages.base import Fitted, Stage


class BlankRowFilter(Stage):
    """Drop rows whose text is null, empty or only whitespace.

    Of "Hi", " " and null, only "Hi" is kept. This stage only selects training rows, so the pipeline that is
    saved with a dataset omits it.
    """

    kernel = DropBlanks


class LengthRatioFilter(Stage):
    """Drop pairs whose sides differ too much in length.

    With maxRatio=2, a pair of 3 and 6 words is kept, and a pair of 3 and 7 words is dropped.
    """

    kernel = LengthRatio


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


class DecontaminatorModel(Fitted):
    """Drop the rows that overlap with a benchmark item, and count them as `contaminated`.

    No row is dropped from validation or test. This stage only selects training rows, so the pipeline that is
    saved with a dataset omits it.
    """

    kernel = Decontaminate


class Decontaminator(Persistent, Estimator[DecontaminatorModel]):
    """Keep a benchmark's texts out of the training data.

    Fit this estimator on the benchmark, and put the resulting model in your pipeline. Fitting reads every
    text column of the benchmark. With ngram=4, the item "What is the capital of Peru?" drops the row "Lima is
    the capital of Peru." Case, spacing and punctuation are ignored.
    """

    inputCol: Option[str] = option(
        "Column to check in the rows that are filtered: text, lists of words, or chat messages."
    )
    otherCols: Option[list[str]] = option(
        "Further columns to read along with inputCol, as more lines of the same text.", []
    )
    inJson: Option[bool] = option(
        "Whether to parse text that is JSON, such as chat messages, and work on the strings inside it.", False
    )
    ngram: Option[int] = option(
        "Drop a row if it shares this many consecutive words with a benchmark item.",
        13,
        at_least=1,
        at_most=100,
    )
    minWords: Option[int] = option(
        "An item with fewer than ngram words matches a row that contains all of it, if the item has at least "
        "this many words.",
        8,
        at_least=1,
    )
    optionalCols: Option[list[str]] = option(
        "Input columns that may be absent when the fitted model is applied.", []
    )

    def _fit(self, dataset: DataFrame) -> Any:
        return self.fitted(item_batches(RowSource.of(dataset), "The DataFrame"))

    def fitted(self, batches: Iterator[tuple[pa.Array, list[pa.Array]]]) -> DecontaminatorModel:
        values = self.values()
        items = BenchmarkItems.of(batches, values["ngram"], values["min_words"])
        return self._copyValues(DecontaminatorModel(items=items)._resetUid(self.uid))
