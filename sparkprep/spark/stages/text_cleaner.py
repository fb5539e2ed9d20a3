from sparkprep.kernels.cleaning.clean import Clean
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage


class TextCleaner(Stage):
    """Repair mojibake, HTML entities, line endings, control characters, Unicode form and whitespace.

    "cafÃ©  au lait " becomes "café au lait".
    """

    kernel = Clean

    findCode: Option[bool] = option("Whether keepCode also covers markup and unfenced code.", default=True)
