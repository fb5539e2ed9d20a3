from sparkprep.kernels.samples.dense import DTYPES
from sparkprep.kernels.samples.one_hot import OneHot
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage


class SequenceOneHotEncoder(Stage):
    """Replace each id with a one-hot vector. -100 gives all zeros.

    With size=3, [2, 0] becomes [[0, 0, 1], [1, 0, 0]].
    """

    kernel = OneHot

    inputCol: Option[str] = option("Column of ids.")
    outputCol: Option[str] = option("Column of vectors to add.")
    size: Option[int | None] = option(
        "Length of each vector. By default, the size of the column's vocabulary.", default=None, at_least=1
    )
    dtype: Option[str] = option("Type of the vectors' values.", default="float32", one_of=DTYPES)
