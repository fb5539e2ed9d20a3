from sparkprep.kernels.curation.splitting import Split
from sparkprep.spark.stages.base import Stage


class DatasetSplitter(Stage):
    """Assign each row to train, validation or test, by a hash of its text or of its group.

    With validation=0.1, about one text in ten gets "validation", wherever and however often it comes. The
    estimators after it learn from train alone, and `write` puts each split in its own folder. A dataset's
    pipeline leaves it out.
    """

    kernel = Split
