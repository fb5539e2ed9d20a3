from sparkprep.kernels.skipgram.negatives import WORD, Negatives
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Fitted
from sparkprep.spark.stages.weighted import Weighted, WeightedEstimator


class _Shared(Weighted):
    inputCol: Option[str] = option("Column of each pair's true context.", default="context")
    outputCol: Option[str] = option("Column of negatives to add.", default="negatives")
    tokenCol: Option[str | None] = option("Column of each pair's token, part of the key.", default="token")
    count: Option[int] = option("Negatives for each pair.", default=5, at_least=1, at_most=10_000)


class NegativeSamplerModel(_Shared, Fitted):
    """Draw negatives by the counts in `vocabulary`.

    With count=2, the pair (cat, sat) may get ["the", "mat"].
    """

    kernel = Negatives


class NegativeSampler(_Shared, WeightedEstimator):
    """Draw words for each pair in proportion to count^0.75: never its context, nor a special token.

    After a `WordIndexer` it uses that stage's counts, and reads no rows.
    """

    model = NegativeSamplerModel
    takes = WORD
