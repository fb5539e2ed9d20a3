from sparkprep.kernels.skipgram.negatives import WORD, Negatives
from sparkprep.spark.stages.base import Fitted
from sparkprep.spark.stages.weighted import WeightedEstimator


class NegativeSamplerModel(Fitted):
    """Draw negatives by the counts in `vocabulary`.

    With count=2, the pair (cat, sat) may get ["the", "mat"].
    """

    kernel = Negatives


class NegativeSampler(WeightedEstimator):
    """Draw words for each pair in proportion to count^0.75: never its context, nor a special token.

    After a `WordIndexer` it uses that stage's counts, and reads no rows.
    """

    model = NegativeSamplerModel
    takes = WORD
