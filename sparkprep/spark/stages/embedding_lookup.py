from sparkprep.kernels.samples import Embed
from sparkprep.spark.stages.base import Stage


class EmbeddingLookup(Stage):
    """Replace each id with its row of `vectors`, as `read_vectors` gives them. -100 gives all zeros.

    With the vectors [[0, 0], [1, 2]], [1, 0] becomes [[1, 2], [0, 0]].
    """

    kernel = Embed
