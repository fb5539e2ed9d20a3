from sparkprep.kernels.skipgram.row_keys import KeyByPlace
from sparkprep.spark.stages.base import Stage


class RowKeyGenerator(Stage):
    """Hash each row's file and offset into a key, so that equal lines get different random draws.

    The columns `_file` and `_offset` that `read` gives become `_key`, for another stage's `keyCol`. A dataset's
    pipeline leaves it out.
    """

    kernel = KeyByPlace
