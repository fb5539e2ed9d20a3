from sparkprep.kernels.word_sampling import WORD, Negatives
from sparkprep.spark.stages.base import Fitted
from sparkprep.spark.stages.weighted import WeightedEstimator


class NegativeSamplerModel(Fitted):
    """Draw negative samples for each pair, using the counts in `vocabulary`.

    With count=2, the pair (cat, sat) may get ["the", "mat"].
    """

    kernel = Negatives


class NegativeSampler(WeightedEstimator):
    """Draw negative samples for each skip-gram pair, as word2vec does.

    A word is drawn in proportion to its count to the power 0.75. The pair's own context word and the special
    tokens are never drawn. After a `WordIndexer`, fitting reuses that stage's counts and reads no rows.
    """

    model = NegativeSamplerModel
    takes = WORD
