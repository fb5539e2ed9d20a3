"""Give rows of ids their length and their labels."""

from sparkprep.kernels.shaping import NextWord, Shape
from sparkprep.spark.stages.base import Stage


class SequenceShaper(Stage):
    """Truncate or pad each sequence to a fixed length.

    With length=4, [7, 8] becomes [7, 8, 0, 0] and [1, 2, 3, 4, 5] becomes [1, 2, 3, 4].
    """

    kernel = Shape


class TextToLabeledSentence(Stage):
    """Label each position with the id that follows it.

    [1, 2, 3] becomes the data [1, 2] and the label [2, 3].
    """

    kernel = NextWord
