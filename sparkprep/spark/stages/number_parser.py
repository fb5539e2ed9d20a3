from sparkprep.kernels.labels import ParseNumber
from sparkprep.spark.stages.base import Stage


class NumberParser(Stage):
    """Read the number to regress on, as float32.

    " 4.5" becomes 4.5, and an empty or null value becomes NaN.
    """

    kernel = ParseNumber
