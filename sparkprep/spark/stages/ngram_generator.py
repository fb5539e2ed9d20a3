from sparkprep.kernels.features import NGrams
from sparkprep.spark.stages.base import Stage


class NGramGenerator(Stage):
    """Join neighbouring words into n-grams of each size from `minN` to `maxN`, the shortest first.

    ["new", "card", "fee"] becomes ["new", "card", "fee", "new card", "card fee"].
    """

    kernel = NGrams
