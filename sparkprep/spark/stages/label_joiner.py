from sparkprep.kernels.labels.columns import JoinLabels
from sparkprep.spark.stages.base import Stage


class LabelJoiner(Stage):
    """List the classes whose columns are on, for a `LabelIndexer`. Rows without the columns pass, for prediction.

    With rude=1 and spam=0, it gives ["rude"]. An empty flag is off, but a row of only empty flags has no label.
    """

    kernel = JoinLabels
