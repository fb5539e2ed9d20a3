from sparkprep.kernels.text.join import Join
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage


class TextJoiner(Stage):
    """Join text fields. A null one counts as empty.

    "Refund" and "Where is it?" become "Refund Where is it?".
    """

    kernel = Join

    inputCols: Option[list[str]] = option("Columns of text.")
    outputCol: Option[str] = option("Column of text to add.")
    separator: Option[str] = option("What stands between two fields that are not empty.", default=" ")
