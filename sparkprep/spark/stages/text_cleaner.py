from sparkprep.kernels.cleaning.clean import Clean
from sparkprep.spark.stages.base import Stage


class TextCleaner(Stage):
    """Repair mojibake, HTML entities, line endings, control characters, Unicode form and whitespace.

    "cafÃ©  au lait " becomes "café au lait".
    """

    kernel = Clean
