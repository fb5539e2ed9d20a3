"""Files and tables as DataFrames, or as feeds that later work is fused onto."""

from sparkprep.spark.reading.parallel import read_parallel, read_parallel_feed
from sparkprep.spark.reading.rows import read, read_feed
from sparkprep.spark.reading.tagged import read_tagged, read_tagged_feed

__all__ = ["read", "read_feed", "read_parallel", "read_parallel_feed", "read_tagged", "read_tagged_feed"]
