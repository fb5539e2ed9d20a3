from sparkprep.kernels.column import IGNORE
from sparkprep.kernels.sequences.windows import MAX_LENGTH, TOO_LONG
from sparkprep.kernels.text.subword import Subword
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.pretrained import Pretrained


class SubwordTokenizer(Pretrained):
    """Encode text, a pair of texts or a list of words with a pretrained model's tokenizer.

    With tokenizer="google-bert/bert-base-cased" and length=5, "Hello" becomes [101, 8667, 102, 0, 0].
    """

    kernel = Subword

    inputCol: Option[str] = option("Column of text, or of lists of words.")
    outputCol: Option[str] = option("Column of ids to add.")
    addSpecialTokens: Option[bool] = option("Whether to add the model's [CLS], [SEP] and the like.", True)
    splitSpecialTokens: Option[bool] = option("Whether a special token that a text spells stays text.", False)
    length: Option[int | None] = option(
        "Length of every row, special tokens included. None neither cuts nor pads.",
        default=None,
        at_least=1,
        at_most=MAX_LENGTH,
    )
    tooLong: Option[str] = option("What becomes of a longer row.", default="keep-head", one_of=TOO_LONG)
    stride: Option[int] = option("Pieces that neighbouring windows share.", default=0, at_least=0)
    pairCol: Option[str | None] = option("Column of each row's second text.", default=None)
    typeIdsCol: Option[str | None] = option("Column to add of token type ids.", default=None)
    labelCol: Option[str | None] = option("Column of a tag id for each word, for its first piece.", None)
    labelPadId: Option[int] = option(
        "Label of every other position.", default=IGNORE, at_least=-(2**31), at_most=2**31 - 1
    )
    wordIdsCol: Option[str | None] = option("Column to add of each piece's word, or -1.", default=None)
    wordStartsCol: Option[str | None] = option("Column to add that is 1 where a word's tag belongs.", None)
    wordCountCol: Option[str | None] = option("Column to add of the input row's number of words.", None)
