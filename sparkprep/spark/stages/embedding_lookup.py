from sparkprep.assets.vectors import Vectors
from sparkprep.kernels.samples.embed import Embed
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage


class EmbeddingLookup(Stage):
    """Replace each id with its row of `vectors`, as `read_vectors` gives them. -100 gives all zeros.

    With the vectors [[0, 0], [1, 2]], [1, 0] becomes [[1, 2], [0, 0]].
    """

    kernel = Embed
    assets = {"vectors": Vectors}  # noqa: RUF012
    vectors: Vectors

    inputCol: Option[str] = option("Column of ids.")
    outputCol: Option[str] = option("Column of vectors to add.")
