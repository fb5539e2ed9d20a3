from sparkprep.kernels.curation.splitting import Split
from sparkprep.spark.stages.base import Stage


class DatasetSplitter(Stage):
    """Assign each row to train, validation or test, by a hash of its text or of its group.

    With validation=0.1, about one text in ten gets "validation", and all copies of a text get the same split.
    `write` puts each split in its own folder. The pipeline that is saved with a dataset omits this stage.

    sparkprep's estimators after this stage learn only from train. MLlib's do so only under `sparkprep.fit`,
    because a stock `Pipeline.fit` gives them the held-out rows too.
    """

    kernel = Split
