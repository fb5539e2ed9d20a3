from sparkprep.kernels.text.normalize import Normalize
from sparkprep.spark.stages.base import Stage


class TokenNormalizer(Stage):
    """Clean words, and remove stop words and those that nothing is left of.

    With lowercase=True and keep="a-z", ["The", "U.S.", "1776"] becomes ["the", "us"].
    """

    kernel = Normalize
