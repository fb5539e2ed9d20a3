from sparkprep.kernels.samples.dense import DTYPES
from sparkprep.kernels.samples.labeled_sentence import LabeledSentence
from sparkprep.kernels.sequences.windows import MAX_LENGTH
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage


class LabeledSentenceToSample(Stage):
    """Make a language model's sample, by BigDL's rules unless told otherwise.

    With vocabLength=4, the data [0, 2] and the label [2, 3] become the features [[1, 0, 0, 0], [0, 0, 1, 0]]
    and the label [3, 4]. For PyTorch, set labelBase=0, padId=0, labelPadId=-100 and labelDtype="int64".
    """

    kernel = LabeledSentence

    dataCol: Option[str] = option("Column of input ids.", default="data")
    labelCol: Option[str] = option("Column of ids to predict.", default="label")
    outputCol: Option[str] = option("Column of samples to add.", default="sample")
    oneHot: Option[bool] = option("Whether features are one-hot vectors or ids.", default=True)
    vocabLength: Option[int | None] = option(
        "Length of each vector. By default, the size of the column's vocabulary.", default=None, at_least=1
    )
    fixDataLength: Option[int | None] = option(
        "Positions in the features. By default, the row's own.", None, at_least=1, at_most=MAX_LENGTH
    )
    fixLabelLength: Option[int | None] = option(
        "Positions in the label. By default, the row's own.", None, at_least=1, at_most=MAX_LENGTH
    )
    labelBase: Option[int] = option("What one-hot mode adds to labels.", default=1, at_least=0, at_most=1)
    padId: Option[int | None] = option(
        "Id that pads the data; -100 gives zero vectors. By default the last label in one-hot mode, "
        "and short rows are an error in index mode.",
        default=None,
    )
    labelPadId: Option[int | None] = option(
        "Value that pads the label. By default the first data id plus labelBase in one-hot mode, and short "
        "rows are an error in index mode.",
        default=None,
    )
    dtype: Option[str] = option("Type of the features.", default="float32", one_of=DTYPES)
    labelDtype: Option[str | None] = option("Type of the label. By default, dtype.", None, one_of=DTYPES)
