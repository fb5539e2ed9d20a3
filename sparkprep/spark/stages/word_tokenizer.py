from sparkprep.kernels.text.tokenize import Tokenize
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage


class WordTokenizer(Stage):
    """Split text into words.

    "Don't stop!" becomes ["Don't", "stop!"], or with mode="punctuation", ["Don", "'", "t", "stop", "!"].
    """

    kernel = Tokenize

    inputCol: Option[str] = option("Column of text.")
    outputCol: Option[str] = option("Column of words to add.")
    mode: Option[str] = option(
        "'whitespace' splits as str.split() does; 'punctuation' also makes each symbol a token; 'char' "
        "makes each character one.",
        default="whitespace",
        one_of=["whitespace", "punctuation", "char"],
    )
    lowercase: Option[bool] = option("Whether to lowercase the text first.", default=False)
