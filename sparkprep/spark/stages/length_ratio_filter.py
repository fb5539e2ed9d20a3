from sparkprep.kernels.curation.length_ratio import LengthRatio
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage


class LengthRatioFilter(Stage):
    """Drop pairs whose sides differ too much in length.

    With maxRatio=2, a pair of 3 and 6 words stays, and one of 3 and 7 goes.
    """

    kernel = LengthRatio

    inputCol: Option[str] = option("Column of one side's words or ids.")
    otherCol: Option[str] = option("Column of the other side's.")
    maxRatio: Option[float] = option("The longer side's length over the shorter's, at most.", at_least=1)
