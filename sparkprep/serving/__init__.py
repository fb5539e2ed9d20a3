"""A fitted pipeline, run in process on raw rows. It needs neither Spark nor Java."""

from sparkprep.serving.pipeline import LocalPipeline, Samples, load_pipeline

__all__ = ["LocalPipeline", "Samples", "load_pipeline"]
