from sparkprep.kernels.cleaning.language import FilterLanguage
from sparkprep.spark.stages.base import Stage


class LanguageFilter(Stage):
    """Keep only the rows in the given languages.

    With languages=["en"], "Where is my card?" is kept and "Wo ist meine neue Karte geblieben?" is dropped. A
    text with no detectable language, such as "12:30", is kept unless keepUnknown is False.
    """

    kernel = FilterLanguage
