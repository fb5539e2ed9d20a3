from sparkprep.kernels.text.whole_texts import SplitSentences
from sparkprep.spark.stages.base import Stage


class SentenceSplitter(Stage):
    """Give a row for each sentence. A line break is a space; a blank line ends a sentence.

    "Mr. Dick flew a kite. It fell." becomes "Mr. Dick flew a kite." and "It fell.".
    """

    kernel = SplitSentences
