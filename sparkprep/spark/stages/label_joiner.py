from sparkprep.kernels.labels import JoinLabels
from sparkprep.spark.stages.base import Stage


class LabelJoiner(Stage):
    """Combine one column of flags for each class into a list of labels, for a `LabelIndexer`.

    With rude=1 and spam=0, it gives ["rude"]. An empty flag counts as 0, but a row whose flags are all empty
    has no label. If the columns are absent, as in rows to predict, the stage does nothing.
    """

    kernel = JoinLabels
