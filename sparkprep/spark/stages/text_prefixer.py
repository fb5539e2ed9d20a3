from sparkprep.kernels.text.whole_texts import Prefix
from sparkprep.spark.stages.base import Stage


class TextPrefixer(Stage):
    """Put a fixed text before each text, also inside lists. A null stays null.

    With prefix="query: ", "Lost card" becomes "query: Lost card".
    """

    kernel = Prefix
