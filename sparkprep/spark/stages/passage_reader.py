from sparkprep.kernels.text.passages import ReadPassages
from sparkprep.spark.stages.base import Stage


class PassageReader(Stage):
    """Take the text of each passage, after its title if it has one.

    [{"title": "Tea", "text": "Hot."}, {"text": "Cold."}] becomes ["Tea Hot.", "Cold."], or two rows with `explode`.
    """

    kernel = ReadPassages
