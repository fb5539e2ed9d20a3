from typing import Any

from pyspark.sql import DataFrame

from sparkprep.kernels.packing.pack import STRATEGIES, Pack
from sparkprep.kernels.sequences.windows import MAX_LENGTH
from sparkprep.spark.corpus.packing import transform
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage

_ID: dict[str, Any] = {"at_least": -(2**31), "at_most": 2**31 - 1}


class SequencePacker(Stage):
    """Pack the sequences of a whole corpus into blocks, a row each. Only `keepCols` stay beside them.

    With length=4, [1], [2, 3] and [4, 5, 6] become [4, 5, 6, 1] and [2, 3], with seq_lengths [3, 1] and [2].
    `transform` runs a job to count the rows, and its result reads them again.
    """

    kernel = Pack

    inputCol: Option[str] = option("Column of ids, without padding.")
    outputCol: Option[str] = option("Column of each block's ids.", default="input_ids")
    length: Option[int] = option("Most tokens in a block.", at_least=1, at_most=MAX_LENGTH)
    strategy: Option[str] = option(
        "'best-fit' keeps whole each row that fits a block; 'concat' joins the rows and cuts anywhere.",
        default="best-fit",
        one_of=STRATEGIES,
    )
    bosId: Option[int | None] = option("Id to put before each row.", default=None, **_ID)
    eosId: Option[int | None] = option("Id to put after each row.", default=None, **_ID)
    padId: Option[int | None] = option("Id that the loader pads with. None: the input's, or 0.", None, **_ID)
    lengthCol: Option[str] = option("Column of the lengths of each block's sequences.", default="seq_lengths")
    labelCol: Option[str | None] = option("Column of a label for each id. Such rows are never split.", None)
    labelOutputCol: Option[str] = option("Column of each block's labels.", default="labels")
    keepCols: Option[list[str]] = option("Columns to keep, as lists with an item for each sequence.", [])
    seed: Option[int] = option("Decides which rows share a block.", default=0)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return transform(dataset, self.step())
