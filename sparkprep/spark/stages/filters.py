"""Drop rows by their length."""

from sparkprep.kernels.curation.filters import DropBlanks, LengthRatio
from sparkprep.spark.stages.base import Stage


class BlankRowFilter(Stage):
    """Drop rows whose text is null, empty or only whitespace.

    Of "Hi", " " and null, only "Hi" is kept. This stage only selects training rows, so the pipeline that is
    saved with a dataset omits it.
    """

    kernel = DropBlanks


class LengthRatioFilter(Stage):
    """Drop pairs whose sides differ too much in length.

    With maxRatio=2, a pair of 3 and 6 words is kept, and a pair of 3 and 7 words is dropped.
    """

    kernel = LengthRatio
