from sparkprep.kernels.word_sampling import KeyByPlace
from sparkprep.spark.stages.base import Stage


class RowKeyGenerator(Stage):
    """Hash each row's file and offset into a key, so that equal lines get different random draws.

    It reads the columns `_file` and `_offset`, which `sparkprep.read` adds, and writes `_key`. Pass that as a
    later stage's `keyCol`. The pipeline that is saved with a dataset omits this stage.
    """

    kernel = KeyByPlace
