from sparkprep.kernels.labels.numbers import ParseNumber
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage


class NumberParser(Stage):
    """Read the number to regress on, as float32.

    " 4.5" becomes 4.5, and an empty or null value becomes NaN.
    """

    kernel = ParseNumber

    inputCol: Option[str] = option("Column of numbers, or of text that spells them.")
    outputCol: Option[str] = option("Column to add. It may be the input column.")
