from sparkprep.assets.vocabulary import MAX_ID
from sparkprep.kernels.sequences.next_word import NextWord
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage


class TextToLabeledSentence(Stage):
    """Label each position with the id that follows it.

    [1, 2, 3] becomes the data [1, 2] and the label [2, 3].
    """

    kernel = NextWord

    inputCol: Option[str] = option("Column of ids.")
    dataCol: Option[str] = option("Column to add of all ids but the last.", default="data")
    labelCol: Option[str] = option("Column to add of all ids but the first.", default="label")
    bosId: Option[int | None] = option("Id to put before each row first.", None, at_least=0, at_most=MAX_ID)
    eosId: Option[int | None] = option("Id to put after each row first.", None, at_least=0, at_most=MAX_ID)
