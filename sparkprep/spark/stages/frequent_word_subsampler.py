from sparkprep.kernels.base import TOKENS
from sparkprep.kernels.word_sampling import Subsample
from sparkprep.spark.stages.base import Fitted
from sparkprep.spark.stages.weighted import WeightedEstimator


class FrequentWordSubsamplerModel(Fitted):
    """Randomly remove frequent words, using the counts in `vocabulary`.

    ["the", "cat", "the", "mat"] may become ["cat", "the", "mat"].
    """

    kernel = Subsample


class FrequentWordSubsampler(WeightedEstimator):
    """Randomly remove frequent words, as word2vec does before it makes pairs.

    A word that occurs f times is kept with probability (√(f/c) + 1) · c/f, where c is the threshold times the
    number of words in the corpus. After a `WordIndexer`, fitting reuses that stage's counts and reads no
    rows.
    """

    model = FrequentWordSubsamplerModel
    takes = TOKENS
