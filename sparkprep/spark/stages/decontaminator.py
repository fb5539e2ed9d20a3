from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyspark.ml import Estimator
from pyspark.sql import DataFrame

from sparkprep.corpus.items import item_batches
from sparkprep.kernels.similarity.contamination import BenchmarkItems, Decontaminate
from sparkprep.reading.source import RowSource
from sparkprep.spark.params import Option, Persistent, option
from sparkprep.spark.stages.base import Fitted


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
