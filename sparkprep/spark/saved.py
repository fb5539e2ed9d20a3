"""A saved pipeline as Spark's stages again, and as a model that scores rows as serving does."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs
from pyspark.ml import PipelineModel
from pyspark.ml.util import DefaultParamsReader
from pyspark.sql import DataFrame, SparkSession

from sparkprep.columnar.ragged import is_list, whole
from sparkprep.columnar.sparse import is_vector
from sparkprep.dataset.manifest import Manifest, read_pipeline
from sparkprep.errors import DatasetError
from sparkprep.executors.columns import arrow_schema
from sparkprep.executors.spark import column
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.kernels.functions import to_serve
from sparkprep.kernels.text.chat import Chat
from sparkprep.serving.models import is_saved_model, manifest_of, saved_steps
from sparkprep.serving.pipeline import Answer, LocalPipeline
from sparkprep.spark import stages
from sparkprep.spark.stages.base import Stage
from sparkprep.spark.transport import transform
from sparkprep.storage import Location, PathLike

_LOOKED_AT = 100  # The rows that tell whether conversations wait for a reply.


def load_spark_pipeline(
    path: PathLike | Location,
    *,
    filesystem: fs.FileSystem | None = None,
    generate: bool | None = None,
    functions: Sequence[Any] = (),
) -> PipelineModel:
    """Load a fitted pipeline as a `PipelineModel`, whose `transform` gives the samples that serving gives.

    Args:
        path: A dataset's folder, or the folder of a saved `PipelineModel` of sparkprep's and MLlib's stages.
        filesystem: A pyarrow file system. If it is given, `path` is a path within it.
        generate: Whether the rows are prompts, as in `LocalPipeline.transform`.
        functions: Your own functions that the pipeline uses, as in `load_pipeline`.
    """
    root, manifest = Location.of(path, filesystem), None
    if is_saved_model(root):
        steps = list(saved_steps(root, _mllib_stage))
    else:
        manifest, steps = read_pipeline(root)
    steps = to_serve(steps, functions)
    model = ScoringModel([stages_of([s], path)[0] if isinstance(s, Kernel) else s for s in steps])
    model.manifest, model.generate = manifest, generate
    return model


def _mllib_stage(folder: Location) -> Any:
    spark: Any = SparkSession.active()
    return DefaultParamsReader.loadParamsInstance(
        str(folder), spark if spark.version >= "4" else spark.sparkContext
    )


class ScoringModel(PipelineModel):
    manifest: Manifest | None = None  # A dataset's, which says what columns to give.
    generate: bool | None = None

    def _transform(self, dataset: DataFrame) -> DataFrame:
        for is_ours, run in groupby(self.stages, lambda stage: isinstance(stage, Stage)):
            own: list[Any] = list(run)
            dataset = self._scored(dataset, own) if is_ours else PipelineModel(own).transform(dataset)
        return dataset

    def _scored(self, frame: DataFrame, own: list[Stage]) -> DataFrame:
        steps = [stage.step() for stage in own]
        pipeline = LocalPipeline(self.manifest or manifest_of(steps), steps)
        wanted = [f"{name.lower()}." for name in (*pipeline.manifest.inputs.names, "text")]
        names = [
            name for name in frame.columns if any(each.startswith(f"{name.lower()}.") for each in wanted)
        ]
        read, first = frame.select(*map(column, names)), []
        if self.generate is None and not frame.isStreaming and any(isinstance(step, Chat) for step in steps):
            first = [row.asDict(True) for row in read.take(_LOOKED_AT)]
        request = pipeline.request(pa.Table.from_pylist(first, arrow_schema(read.schema)))
        generate = pipeline.generates(request, self.generate)
        answer = partial(pipeline.answer, generate=generate, continues=bool(self.generate))
        empty = answer(request.slice(0, 0))
        made = {name: empty.columns[name] for name in empty.made}
        return transform(frame, _Serving(pipeline=pipeline, input_cols=names, answer=answer, made=made))


@dataclass(frozen=True, kw_only=True)
class _Serving(Kernel):
    """A whole pipeline as one step. A row that training would drop gets a sample that is all padding."""

    name = "Scoring"
    reads = ("input_cols",)
    takes_nulls = True
    changes_rows = True

    pipeline: LocalPipeline
    input_cols: Sequence[str]
    answer: Callable[[pa.RecordBatch], Answer]
    made: dict[str, Column]

    def carries(self, name: str) -> bool:
        return name not in self.made or name not in self.input_cols

    def describe(self, columns: Schema) -> dict[str, Column]:
        return self.made

    def run(self, batch: Batch) -> Result:
        answer = self.answer(self.pipeline.request({name: batch[name] for name in self.input_cols}))
        made = {name: _padded(whole(answer.table[name]), answer.columns[name]) for name in answer.made}
        return Result(made, [], np.bincount(answer.rows, minlength=batch.size))


def _padded(values: pa.Array, facts: Column) -> pa.Array:
    """With what the loader would make of each null."""
    blank: Any = {"length": 0, "feature": 0, "label": IGNORE}.get(facts.role)
    if is_vector(facts.type):
        blank = (0, facts.vector_size, [], [])
    elif is_list(facts.type) and facts.role != "multilabel":
        blank = [IGNORE if facts.role == "targets" else facts.pad_id or 0] * (facts.width or 0)
    if blank is None or not values.null_count:
        return values
    places = pc.if_else(values.is_null(), len(values), pa.array(np.arange(len(values))))
    return pa.concat_arrays([values, pa.array([blank], values.type)]).take(places)


def stages_of(steps: Sequence[Kernel], path: object) -> list[Any]:
    for module in pkgutil.iter_modules(stages.__path__):
        import_module(f"{stages.__name__}.{module.name}")
    for step in steps:
        if type(step).name not in Stage.registry:
            raise DatasetError(f"{path} uses the stage {step.name}. Import the module that defines it first.")
    return [Stage.of(step) for step in steps]
