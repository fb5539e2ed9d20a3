"""Spark's daemon, with the slow imports done before it forks its workers.

A worker ends whenever a task fails or is not read to its end, which in tests is often.
"""

import gc
from importlib import import_module

from pyspark import daemon

MODULES = (
    "pandas",
    "pyarrow.compute",
    "pyarrow.parquet",
    "pyspark.worker",
    "pyspark.ml",
    "sparkprep.tasks.job",
)

if __name__ == "__main__":
    for name in MODULES:
        import_module(name)
    gc.freeze()
    daemon.manager()
