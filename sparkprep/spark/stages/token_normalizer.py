from sparkprep.kernels.text.words import Normalize
from sparkprep.spark.stages.base import Stage


class TokenNormalizer(Stage):
    """Normalize words, and remove stop words and words that end up empty.

    With lowercase=True and keep="a-z", ["The", "U.S.", "1776"] becomes ["the", "us"].
    """

    kernel = Normalize
