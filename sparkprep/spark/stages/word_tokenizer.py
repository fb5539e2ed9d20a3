from sparkprep.kernels.text.tokenize import Tokenize
from sparkprep.spark.stages.base import Stage


class WordTokenizer(Stage):
    """Split text into words.

    "Don't stop!" becomes ["Don't", "stop!"], or with mode="punctuation", ["Don", "'", "t", "stop", "!"].
    """

    kernel = Tokenize
