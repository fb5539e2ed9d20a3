from sparkprep.kernels.curation.splitting import Split
from sparkprep.spark.stages.base import Stage


class DatasetSplitter(Stage):
    """Assign each row to train, validation or test, by a hash of its text or of its group.

    With validation=0.1, about one text in ten gets "validation", and all copies of a text get the same split.
    `write` puts each split in its own folder. The pipeline that is saved with a dataset omits this stage.

    The estimators after this stage in a pipeline learn only from train.
    """

    kernel = Split
