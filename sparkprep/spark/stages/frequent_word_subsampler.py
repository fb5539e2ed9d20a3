from sparkprep.kernels.base import TOKENS
from sparkprep.kernels.skipgram.subsample import Subsample
from sparkprep.spark.stages.base import Fitted
from sparkprep.spark.stages.weighted import WeightedEstimator


class FrequentWordSubsamplerModel(Fitted):
    """Thin out frequent words by the counts in `vocabulary`.

    ["the", "cat", "the", "mat"] may become ["cat", "the", "mat"].
    """

    kernel = Subsample


class FrequentWordSubsampler(WeightedEstimator):
    """Thin out frequent words, as word2vec does before it draws windows.

    A word of count f is kept with probability (√(f/c) + 1) · c/f, where c is the threshold times the size
    of the corpus. After a `WordIndexer` it uses that stage's counts, and reads no rows.
    """

    model = FrequentWordSubsamplerModel
    takes = TOKENS
