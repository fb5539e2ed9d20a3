"""A dataset's pipeline as Spark's stages again."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from pyarrow import fs
from pyspark.ml import PipelineModel

from sparkprep.dataset.manifest import read_pipeline
from sparkprep.errors import DatasetError
from sparkprep.kernels.base import Kernel
from sparkprep.spark import stages
from sparkprep.spark.stages.base import Stage
from sparkprep.storage import Location, PathLike


def load_spark_pipeline(
    path: PathLike | Location, *, filesystem: fs.FileSystem | None = None
) -> PipelineModel:
    """Load the fitted pipeline of the dataset at `path` as a `PipelineModel`.

    Stages that only select training rows, such as deduplication and splitting, are not part of it.
    """
    _, steps = read_pipeline(Location.of(path, filesystem))
    return PipelineModel(stages_of(steps, path))


def stages_of(steps: Sequence[Kernel], path: object) -> list[Any]:
    for module in pkgutil.iter_modules(stages.__path__):
        import_module(f"{stages.__name__}.{module.name}")
    for step in steps:
        if step.name not in Stage.registry:
            raise DatasetError(f"{path} uses the stage {step.name}. Import the module that defines it first.")
    return [Stage.of(step) for step in steps]
