from pyspark.sql import DataFrame

from sparkprep.kernels.packing.pack import Pack
from sparkprep.spark.corpus.packing import transform
from sparkprep.spark.stages.base import Stage


class SequencePacker(Stage):
    """Pack the sequences of a whole corpus into blocks, a row each. Only `keepCols` stay beside them.

    With length=4, [1], [2, 3] and [4, 5, 6] become [4, 5, 6, 1] and [2, 3], with seq_lengths [3, 1] and [2].
    `transform` runs a job to count the rows, and its result reads them again.
    """

    kernel = Pack

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return transform(dataset, self.step())
