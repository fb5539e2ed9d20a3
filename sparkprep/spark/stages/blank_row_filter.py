from sparkprep.kernels.curation.filters import DropBlanks
from sparkprep.spark.stages.base import Stage


class BlankRowFilter(Stage):
    """Drop rows whose text is null, empty or only whitespace.

    Of "Hi", " " and null, only "Hi" is kept. This stage only selects training rows, so the pipeline that is
    saved with a dataset omits it.
    """

    kernel = DropBlanks
