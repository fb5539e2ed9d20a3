from sparkprep.kernels.base import TOKENS
from sparkprep.kernels.skipgram.subsample import Subsample
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Fitted
from sparkprep.spark.stages.weighted import Weighted, WeightedEstimator


class _Shared(Weighted):
    inputCol: Option[str] = option("Column of words or ids.")
    outputCol: Option[str] = option("Column to add of those that are kept.")
    threshold: Option[float] = option(
        "Share of the corpus above which a word is thinned; 0 keeps all.", default=1e-3, at_least=0, at_most=1
    )


class FrequentWordSubsamplerModel(_Shared, Fitted):
    """Thin out frequent words by the counts in `vocabulary`.

    ["the", "cat", "the", "mat"] may become ["cat", "the", "mat"].
    """

    kernel = Subsample


class FrequentWordSubsampler(_Shared, WeightedEstimator):
    """Thin out frequent words, as word2vec does before it draws windows.

    A word of count f is kept with probability (√(f/c) + 1) · c/f, where c is the threshold times the size
    of the corpus. After a `WordIndexer` it uses that stage's counts, and reads no rows.
    """

    model = FrequentWordSubsamplerModel
    takes = TOKENS
