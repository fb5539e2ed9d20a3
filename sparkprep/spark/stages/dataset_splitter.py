from sparkprep.kernels.curation.splitting import Split
from sparkprep.spark.stages.base import Stage


class DatasetSplitter(Stage):
    """Assign each row to train, validation or test, by a hash of its text or of its group.

    With validation=0.1, about one text in ten gets "validation", wherever and however often it comes. `write`
    puts each split in its own folder, and a dataset's saved pipeline leaves this stage out.

    sparkprep's estimators after it learn from train alone. MLlib's do so only under `sparkprep.fit`: a stock
    `Pipeline.fit` gives them the held-out rows too.
    """

    kernel = Split
