from sparkprep.kernels.samples.dense import DTYPES
from sparkprep.kernels.samples.sample import ToSample
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage


class TextFeatureToSample(Stage):
    """Put features and a label together as one sample.

    [7, 8] with the label 1 becomes {features: [7.0, 8.0], label: 1}. A missing label is null.
    """

    kernel = ToSample

    inputCol: Option[str] = option("Column of ids, or of vectors.")
    labelCol: Option[str | None] = option("Column of labels.", default=None)
    outputCol: Option[str] = option("Column of samples to add.", default="sample")
    dtype: Option[str] = option("Type of the features.", default="float32", one_of=DTYPES)
