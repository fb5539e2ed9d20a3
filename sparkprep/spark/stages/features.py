"""Features for linear models."""

from typing import Any

import numpy as np

from sparkprep.assets.frequencies import DocumentFrequencies
from sparkprep.columnar.ragged import to_numpy
from sparkprep.kernels.base import IDS, Schema, expect
from sparkprep.kernels.features import Bag, NGrams
from sparkprep.kernels.tally import EVERY_ROW, Count, Counts
from sparkprep.spark.stages.base import Counting, Fitted, Stage


class NGramGenerator(Stage):
    """Join neighbouring words into n-grams of each size from `minN` to `maxN`, the shortest first.

    ["new", "card", "fee"] becomes ["new", "card", "fee", "new card", "card fee"].
    """

    kernel = NGrams


class BagOfWordsModel(Fitted):
    """Turn each row of ids into an MLlib sparse vector. For TF-IDF, `frequencies` holds what was learned.

    With size=5, [3, 1, 3] becomes (5, [1, 3], [1.0, 2.0]).
    """

    kernel = Bag


class BagOfWords(Counting):
    """Turn ids into MLlib sparse vectors of counts, presence or TF-IDF, with a place for every id.

    The values are those of MLlib's `CountVectorizer` and `IDF`. Only TF-IDF reads any rows to fit.
    """

    model = BagOfWordsModel

    def wants(self, columns: Schema) -> Count | None:
        options = self.values()
        expect("BagOfWords", columns, options["input_col"], IDS)
        if options["weighting"] != "tfidf":
            return None
        return Count("BagOfWords", [options["input_col"]], integers=True, once_a_row=True)

    def learn(self, counts: Counts | None, columns: Schema) -> dict[str, Any]:
        size = self.getOrDefault("size") or len(columns[self.getOrDefault("inputCol")].vocabulary or ())
        if counts is None or not size:
            return {"size": size or None}
        ids, found = to_numpy(counts.tokens), np.zeros(size, np.int64)
        inside = (ids >= 0) & (ids < size)  # The model refuses any other, by its row.
        found[ids[inside]] = counts.counts[inside]
        return {
            "size": size,
            "frequencies": DocumentFrequencies(found, counts.counts[ids == EVERY_ROW].sum()),
        }
