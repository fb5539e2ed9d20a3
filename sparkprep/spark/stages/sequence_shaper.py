from typing import Any

from sparkprep.kernels.column import IGNORE
from sparkprep.kernels.sequences.shape import Shape
from sparkprep.kernels.sequences.windows import MAX_LENGTH, TOO_LONG
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage

_ID: dict[str, Any] = {"at_least": -(2**31), "at_most": 2**31 - 1}


class SequenceShaper(Stage):
    """Cut or pad each sequence to one length.

    With length=4, [7, 8] becomes [7, 8, 0, 0] and [1, 2, 3, 4, 5] becomes [1, 2, 3, 4].
    """

    kernel = Shape

    inputCol: Option[str] = option("Column of ids. With padSide='none' it may hold words.")
    outputCol: Option[str] = option("Column to add.")
    length: Option[int] = option("Length of every row, BOS and EOS included.", at_least=1, at_most=MAX_LENGTH)
    tooLong: Option[str] = option("What becomes of a longer row.", default="keep-head", one_of=TOO_LONG)
    stride: Option[int] = option("Tokens that neighbouring windows share.", default=0, at_least=0)
    padId: Option[int] = option("Id that fills short rows.", default=0, **_ID)
    padSide: Option[str] = option("Where padding goes.", default="right", one_of=["right", "left", "none"])
    bosId: Option[int | None] = option("Id to put before each row.", default=None, **_ID)
    eosId: Option[int | None] = option("Id to put after each row.", default=None, **_ID)
    startId: Option[int | None] = option(
        "Marks a translation target: the loader starts decoder_input_ids with this id.", default=None, **_ID
    )
    lengthCol: Option[str | None] = option("Column to add of each row's length before padding.", default=None)
    labelCol: Option[str | None] = option("Column of a label for each token, shaped alike.", default=None)
    labelOutputCol: Option[str] = option("Column to add of those labels.", default="labels")
    labelPadId: Option[int] = option("Label of padding, BOS, EOS and overlap.", default=IGNORE, **_ID)
