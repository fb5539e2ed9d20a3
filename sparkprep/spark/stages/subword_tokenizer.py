from sparkprep.kernels.text.subword import Subword
from sparkprep.spark.stages.pretrained import Pretrained


class SubwordTokenizer(Pretrained):
    """Encode text, a pair of texts or a list of words with a pretrained model's tokenizer.

    With tokenizer="google-bert/bert-base-cased" and length=5, "Hello" becomes [101, 8667, 102, 0, 0].
    """

    kernel = Subword
