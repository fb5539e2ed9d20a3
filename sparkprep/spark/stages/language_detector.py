from sparkprep.kernels.cleaning.language import DetectLanguage
from sparkprep.spark.stages.base import Stage


class LanguageDetector(Stage):
    """Detect the language of each text, and output its code.

    "Wo ist meine neue Karte geblieben?" gives "de". "12:30" gives "und", which means undetermined.
    """

    kernel = DetectLanguage
