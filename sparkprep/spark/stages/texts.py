"""Put texts together, and take them apart."""

from sparkprep.kernels.text.whole_texts import Join, Prefix, ReadPassages, SplitSentences
from sparkprep.spark.stages.base import Stage


class TextJoiner(Stage):
    """Join text fields. A null one counts as empty.

    "Refund" and "Where is it?" become "Refund Where is it?".
    """

    kernel = Join


class TextPrefixer(Stage):
    """Put a fixed text before each text, also inside lists. A null stays null.

    With prefix="query: ", "Lost card" becomes "query: Lost card".
    """

    kernel = Prefix


class SentenceSplitter(Stage):
    """Give a row for each sentence. A line break is a space; a blank line ends a sentence.

    "Mr. Dick flew a kite. It fell." becomes "Mr. Dick flew a kite." and "It fell.".
    """

    kernel = SplitSentences


class PassageReader(Stage):
    """Take the text of each passage, after its title if it has one.

    [{"title": "Tea", "text": "Hot."}, {"text": "Cold."}] becomes ["Tea Hot.", "Cold."], or two rows with `explode`.
    """

    kernel = ReadPassages
