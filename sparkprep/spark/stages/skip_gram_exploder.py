from sparkprep.kernels.skipgram.skip_grams import SkipGrams
from sparkprep.spark.stages.base import Stage


class SkipGramExploder(Stage):
    """Give a row for each pair of a token and one near it, exactly as TensorFlow Addons did.

    With maxSkips=1, ["a", "b", "c"] becomes (a, b), (b, a), (b, c) and (c, b). The input column goes;
    the others are carried along.
    """

    kernel = SkipGrams
