from sparkprep.kernels.samples import LabeledSentence
from sparkprep.spark.stages.base import Stage


class LabeledSentenceToSample(Stage):
    """Make a language model's sample, by BigDL's rules unless told otherwise.

    With vocabLength=4, the data [0, 2] and the label [2, 3] become the features [[1, 0, 0, 0], [0, 0, 1, 0]]
    and the label [3, 4]. For PyTorch, set labelBase=0, padId=0, labelPadId=-100 and labelDtype="int64".
    """

    kernel = LabeledSentence
