from sparkprep.kernels.samples import OneHot
from sparkprep.spark.stages.base import Stage


class SequenceOneHotEncoder(Stage):
    """Replace each id with a one-hot vector. -100 gives all zeros.

    With size=3, [2, 0] becomes [[0, 0, 1], [1, 0, 0]].
    """

    kernel = OneHot
