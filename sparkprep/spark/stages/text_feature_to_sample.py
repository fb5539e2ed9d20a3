from sparkprep.kernels.samples import ToSample
from sparkprep.spark.stages.base import Stage


class TextFeatureToSample(Stage):
    """Put features and a label together as one sample.

    [7, 8] with the label 1 becomes {features: [7.0, 8.0], label: 1}. A missing label is null.
    """

    kernel = ToSample
