"""Repair texts, mask personal data, and tell languages apart."""

from sparkprep.kernels.cleaning.clean import Clean
from sparkprep.kernels.cleaning.language import DetectLanguage, FilterLanguage
from sparkprep.kernels.cleaning.mask import Mask
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage


class TextCleaner(Stage):
    """Repair mojibake, HTML entities, line endings, control characters, Unicode form and whitespace.

    "cafÃ©  au lait " becomes "café au lait".
    """

    kernel = Clean

    findCode: Option[bool] = option("Whether keepCode also covers markup and unfenced code.", default=True)


class PiiMasker(Stage):
    """Replace e-mail addresses, phone numbers, IP addresses, card numbers, IBANs and keys with placeholders.

    "Write to ana@example.org" becomes "Write to [EMAIL]". People's names are not masked.
    """

    kernel = Mask


class LanguageDetector(Stage):
    """Detect the language of each text, and output its code.

    "Wo ist meine neue Karte geblieben?" gives "de". "12:30" gives "und", which means undetermined.
    """

    kernel = DetectLanguage


class LanguageFilter(Stage):
    """Keep only the rows in the given languages.

    With languages=["en"], "Where is my card?" is kept and "Wo ist meine neue Karte geblieben?" is dropped. A
    text with no detectable language, such as "12:30", is kept unless keepUnknown is False.
    """

    kernel = FilterLanguage
