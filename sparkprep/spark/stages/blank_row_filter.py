from sparkprep.kernels.curation.blank_rows import DropBlanks
from sparkprep.spark.stages.base import Stage


class BlankRowFilter(Stage):
    """Drop rows whose text is null, empty or only whitespace.

    Of "Hi", " " and null, only "Hi" stays. It selects training rows, so a dataset's pipeline leaves it out.
    """

    kernel = DropBlanks
