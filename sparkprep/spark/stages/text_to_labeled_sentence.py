from sparkprep.kernels.shaping import NextWord
from sparkprep.spark.stages.base import Stage


class TextToLabeledSentence(Stage):
    """Label each position with the id that follows it.

    [1, 2, 3] becomes the data [1, 2] and the label [2, 3].
    """

    kernel = NextWord
