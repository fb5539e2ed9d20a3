from sparkprep.kernels.cleaning.language import DetectLanguage
from sparkprep.spark.stages.base import Stage


class LanguageDetector(Stage):
    """Name the language of each text.

    "Wo ist meine neue Karte geblieben?" gives "de", and "12:30" gives "und".
    """

    kernel = DetectLanguage
