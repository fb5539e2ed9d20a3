from sparkprep.kernels.curation.filters import LengthRatio
from sparkprep.spark.stages.base import Stage


class LengthRatioFilter(Stage):
    """Drop pairs whose sides differ too much in length.

    With maxRatio=2, a pair of 3 and 6 words is kept, and a pair of 3 and 7 words is dropped.
    """

    kernel = LengthRatio
