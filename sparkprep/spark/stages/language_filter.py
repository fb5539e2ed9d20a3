from sparkprep.kernels.cleaning.language import FilterLanguage
from sparkprep.spark.stages.base import Stage


class LanguageFilter(Stage):
    """Drop the rows in other languages. A text whose language cannot be told stays.

    With languages=["en"], "Where is my card?" and "12:30" stay, and "Wo ist meine neue Karte geblieben?" goes.
    """

    kernel = FilterLanguage
