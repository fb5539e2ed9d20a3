"""Features: n-grams, vectors for linear models, and the numbers and categories beside the text."""

from math import inf
from typing import Any

import numpy as np

from sparkprep.assets.frequencies import DocumentFrequencies
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.moments import mean_and_deviation
from sparkprep.columnar.ragged import to_numpy
from sparkprep.kernels.base import IDS, Schema, expect
from sparkprep.kernels.beside_text import IndexCategories, ScaleNumbers
from sparkprep.kernels.features import Bag, NGrams, feature_size
from sparkprep.kernels.labels import CATEGORIES, NUMERIC
from sparkprep.kernels.tally import EVERY_ROW, Count, Counts
from sparkprep.spark.params import Option, option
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
        sizes = [feature_size(columns[n]) if n in columns else 0 for n in self.getOrDefault("featureCols")]
        learned = {"size": size or None, "featureSizes": sizes}
        if counts is None or not size:
            return learned
        ids, found = to_numpy(counts.tokens), np.zeros(size, np.int64)
        inside = (ids >= 0) & (ids < size)  # The model refuses any other, by its row.
        found[ids[inside]] = counts.counts[inside]
        return learned | {"frequencies": DocumentFrequencies(found, counts.counts[ids == EVERY_ROW].sum())}


class NumberScalerModel(Fitted):
    """Standardize numbers by `means` and `deviations`. A missing one becomes 0, and is flagged.

    With the mean 10 and the deviation 4, 18 becomes [2, 0] and null becomes [0, 1].
    """

    kernel = ScaleNumbers
    means: Option[list[float]] = option(
        "Mean of each column in the training rows.", at_least=-inf, at_most=inf
    )
    deviations: Option[list[float]] = option("Standard deviation of each column.", at_least=0, at_most=inf)


class NumberScaler(Counting):
    """Learn the mean and the standard deviation of each column of numbers, as MLlib's `StandardScaler` does.

    Null, NaN, an empty string and NA are missing values, which do not count.
    """

    model = NumberScalerModel

    def wants(self, columns: Schema) -> Count:
        for name in (names := self.values()["input_cols"]):
            expect("NumberScaler", columns, name, NUMERIC)
        return Count("NumberScaler", names, integers=True, moments=True)

    def learn(self, counts: Counts | None, columns: Schema) -> dict[str, Any]:
        assert counts
        places = range(len(self.getOrDefault("inputCols")))
        found = [mean_and_deviation(to_numpy(counts.tokens), counts.counts, place) for place in places]
        return {"means": [mean for mean, _ in found], "deviations": [deviation for _, deviation in found]}


class CategoryIndexerModel(Fitted):
    """Replace categories with their ids in `vocabulary`.

    With the vocabulary <UNK>, web, phone, "phone" becomes 2, and "fax" and null become 0.
    """

    kernel = IndexCategories


class CategoryIndexer(Counting):
    """Number a column's values from 1, by falling count. The id 0 is for rare, unseen and missing values."""

    model = CategoryIndexerModel
    minCount: Option[int] = option(
        "Give an id only to values in this many training rows.", default=2, at_least=1
    )

    def wants(self, columns: Schema) -> Count:
        options = self.values()
        expect("CategoryIndexer", columns, name := options["input_col"], CATEGORIES)
        return Count(
            "CategoryIndexer", [name], min_count=options["min_count"], exclude=["<UNK>"], label_kind="class"
        )

    def learn(self, counts: Counts | None, columns: Schema) -> dict[str, Any]:
        assert counts
        return {"vocabulary": Vocabulary(counts.tokens, counts=counts.counts, special_tokens=["<UNK>"])}
