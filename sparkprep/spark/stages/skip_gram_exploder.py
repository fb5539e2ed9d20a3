from sparkprep.kernels.skipgram.skip_grams import SkipGrams
from sparkprep.spark.stages.base import Stage


class SkipGramExploder(Stage):
    """Output a row for each skip-gram pair: a token and another token within its window.

    With maxSkips=1, ["a", "b", "c"] becomes (a, b), (b, a), (b, c) and (c, b). The input column is removed,
    and the other columns are copied to each pair. The pairs are exactly those of TensorFlow Addons.
    """

    kernel = SkipGrams
