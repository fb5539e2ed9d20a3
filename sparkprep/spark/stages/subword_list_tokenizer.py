from sparkprep.kernels.text.subword import AS_TEXT, SubwordLists
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.pretrained import Pretrained


class SubwordListTokenizer(Pretrained):
    """Encode any number of texts in a row, each with its own special tokens.

    ["a cat", "dogs"] becomes the ids of `[CLS] a cat [SEP] [CLS] dogs [SEP]`, and the lengths [4, 3]. The
    loader gives them as an array of [rows, texts, positions].
    """

    kernel = SubwordLists

    splitSpecialTokens: Option[bool] = option(AS_TEXT, default=True)
