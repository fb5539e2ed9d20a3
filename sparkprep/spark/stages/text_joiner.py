from sparkprep.kernels.text.whole_texts import Join
from sparkprep.spark.stages.base import Stage


class TextJoiner(Stage):
    """Join text fields. A null one counts as empty.

    "Refund" and "Where is it?" become "Refund Where is it?".
    """

    kernel = Join
