"""From ids to samples: cut, padded and shifted rows, vectors, and features beside their label."""

from sparkprep.kernels.samples import Embed, LabeledSentence, OneHot, ToSample
from sparkprep.kernels.shaping import NextWord, Shape
from sparkprep.spark.stages.base import Stage


class SequenceOneHotEncoder(Stage):
    """Replace each id with a one-hot vector. -100 gives all zeros.

    With size=3, [2, 0] becomes [[0, 0, 1], [1, 0, 0]].
    """

    kernel = OneHot


class EmbeddingLookup(Stage):
    """Replace each id with its row of `vectors`, as `read_vectors` gives them. -100 gives all zeros.

    With the vectors [[0, 0], [1, 2]], [1, 0] becomes [[1, 2], [0, 0]].
    """

    kernel = Embed


class TextFeatureToSample(Stage):
    """Put features and a label together as one sample.

    [7, 8] with the label 1 becomes {features: [7.0, 8.0], label: 1}. A missing label is null.
    """

    kernel = ToSample


class LabeledSentenceToSample(Stage):
    """Make a language model's sample, by BigDL's rules unless told otherwise.

    With vocabLength=4, the data [0, 2] and the label [2, 3] become the features [[1, 0, 0, 0], [0, 0, 1, 0]]
    and the label [3, 4]. For PyTorch, set labelBase=0, padId=0, labelPadId=-100 and labelDtype="int64".
    """

    kernel = LabeledSentence


class SequenceShaper(Stage):
    """Truncate or pad each sequence to a fixed length.

    With length=4, [7, 8] becomes [7, 8, 0, 0] and [1, 2, 3, 4, 5] becomes [1, 2, 3, 4].
    """

    kernel = Shape


class TextToLabeledSentence(Stage):
    """Label each position with the id that follows it.

    [1, 2, 3] becomes the data [1, 2] and the label [2, 3].
    """

    kernel = NextWord
