from sparkprep.kernels.text.normalize import Normalize
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage


class TokenNormalizer(Stage):
    """Clean words, and remove stop words and those that nothing is left of.

    With lowercase=True and keep="a-z", ["The", "U.S.", "1776"] becomes ["the", "us"].
    """

    kernel = Normalize

    inputCol: Option[str] = option("Column of words.")
    outputCol: Option[str] = option("Column of cleaned words to add.")
    form: Option[str | None] = option("Unicode form.", default=None, one_of=["NFC", "NFKC", "NFD", "NFKD"])
    lowercase: Option[bool] = option("Whether to lowercase, after the form.", default=False)
    keep: Option[str | None] = option(
        r"Characters to keep, as the inside of an RE2 character class such as 'a-z0-9' or '\pL'.",
        default=None,
    )
    stopWords: Option[list[str]] = option("Words to remove. They are cleaned like the others.", default=[])
