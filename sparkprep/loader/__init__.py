"""From a dataset folder to training batches. No Spark.

The modules `torch`, `keras` and `trl` import their frameworks; nothing here does.
"""

from sparkprep.loader.batches import Batches
from sparkprep.loader.dataset import Dataset, load
from sparkprep.loader.mixing import Mix, mix
from sparkprep.loader.verification import verify

__all__ = ["Batches", "Dataset", "Mix", "load", "mix", "verify"]
