from sparkprep.kernels.text.sentences import ABBREVIATIONS, SplitSentences
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage


class SentenceSplitter(Stage):
    """Give a row for each sentence. A line break is a space; a blank line ends a sentence.

    "Mr. Dick flew a kite. It fell." becomes "Mr. Dick flew a kite." and "It fell.".
    """

    kernel = SplitSentences

    inputCol: Option[str] = option("Column of prose.")
    outputCol: Option[str] = option("Column of sentences to add.")
    abbreviations: Option[list[str]] = option(
        "Words whose full stop ends no sentence.", default=list(ABBREVIATIONS)
    )
