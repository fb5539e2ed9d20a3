"""What every task does before its first batch."""

import gc
import os
import sys
from functools import cache
from zipimport import zipimporter

import pyarrow as pa
from pyspark import TaskContext

from sparkprep.columnar import compiled
from sparkprep.spark.session import threads


def start_task() -> int:
    """Fit the libraries' threads to the task's cores, and give the number of its partition."""
    context = TaskContext.get()
    if context is None:
        if threads.in_task():
            compiled.allow()
        return threads.partition()
    os.environ["RAYON_NUM_THREADS"] = str(context.cpus())
    pa.set_cpu_count(int(context.cpus()))
    compiled.allow()
    _lighten_worker()
    return context.partitionId()


@cache
def _lighten_worker() -> None:
    """Spare a worker two chores that Spark has it do for every task, and that take longer than a small one."""
    gc.freeze()  # A full collection would go through every module's objects.
    # Spark 3 has each importer read pyspark.zip's directory again. One that is needed is made anew.
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]
