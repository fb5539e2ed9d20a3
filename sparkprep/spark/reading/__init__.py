"""Files and tables as DataFrames, or as sources that later work is fused onto."""

from sparkprep.spark.reading.parallel import read_parallel, read_parallel_source
from sparkprep.spark.reading.rows import read, read_source
from sparkprep.spark.reading.tagged import read_tagged, read_tagged_source

__all__ = [
    "read",
    "read_parallel",
    "read_parallel_source",
    "read_source",
    "read_tagged",
    "read_tagged_source",
]
