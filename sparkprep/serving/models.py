"""The steps of a `pyspark.ml` model, live or saved, and what they take and give."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any

import pyarrow as pa

from sparkprep.assets.base import Asset, content_hash
from sparkprep.dataset.manifest import MANIFEST, Manifest
from sparkprep.dataset.pipeline_files import step_of
from sparkprep.engine.plan import Plan, find
from sparkprep.errors import DatasetError, ParameterError, SparkPrepError
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.column import Column
from sparkprep.kernels.shaping import Shape
from sparkprep.storage import Location

_UNFITTED = "{} is not fitted. Call sparkprep.fit(pipeline, df) first."
_FOREIGN = (
    "{} is not a stage of sparkprep's, so only Spark can run it. Serve the stages before it, as in "
    "load_pipeline(model.stages[:2]), or save those as a PipelineModel of their own."
)
_MESSAGE = pa.struct({"role": pa.string(), "content": pa.string()})
_LIKELY_TYPES = [
    pa.string(),
    *map(pa.list_, (pa.string(), pa.int64(), pa.float64(), _MESSAGE)),
    pa.int64(),
    pa.float64(),
]


def steps_of(model: Any) -> Iterator[Kernel]:
    """Of a `PipelineModel`, a stage or a list of stages, less those that only select training rows."""
    name = type(model).__name__
    if hasattr(model, "fit"):
        raise ParameterError(_UNFITTED.format(name))
    if isinstance(stages := getattr(model, "stages", model), list | tuple):
        for stage in stages:
            yield from steps_of(stage)
    elif hasattr(model, "step") and isinstance(step := model.step(), Kernel):
        yield from filter(None, [step.saved()])
    elif hasattr(model, "transform"):
        raise ParameterError(_FOREIGN.format(name))
    else:
        raise ParameterError(f"load_pipeline takes a path or a fitted PipelineModel, not a {name}.")


def is_saved_model(root: Location) -> bool:
    return bool(_parts(root / "metadata")) and not (root / MANIFEST).exists()


def saved_steps(root: Location, mllib: Callable[[Location], Any] | None = None) -> Iterator[Any]:
    """As `steps_of`, from the folder that `model.save` wrote. `mllib` loads a stage of MLlib's own."""
    try:
        metadata = json.loads(b"".join(map(_text, _parts(root / "metadata"))))
        name = metadata["class"].rpartition(".")[2]
        if name == "Pipeline":
            raise ParameterError(_UNFITTED.format(name))
        elif "stageUids" in metadata["paramMap"]:
            uids = metadata["paramMap"]["stageUids"]
            for place, uid in enumerate(uids):
                yield from saved_steps(root / "stages" / f"{place:0{len(str(len(uids)))}}_{uid}", mllib)
        elif mllib and metadata["class"].startswith("org.apache.spark.ml."):
            yield mllib(root)
        elif "assets" not in metadata:
            raise ParameterError(_FOREIGN.format(name))
        elif "step" not in metadata:
            yield from steps_of(_stage(root, metadata))
        elif metadata["step"]:
            assets = {asset: _asset(root, folder, asset) for asset, folder in metadata["folders"].items()}
            yield step_of(metadata["step"], assets, root)
    except SparkPrepError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, OSError, pa.ArrowException) as error:
        raise DatasetError(f"{root} is missing or damaged ({error!r}). Copy the model again.") from None


def manifest_of(steps: Sequence[Kernel]) -> Manifest:
    """The columns that these steps read and make. A model records no types, so each input gets one that fits.

    The types serve for a request that shows none, as an empty one does.
    """
    given: dict[str, Column] = {}
    made: dict[str, Column] = {}
    for count, step in enumerate(steps, 1):
        known = {name: column.type for name, column in (given | made).items()}
        new = [name for name in step.inputs if not find(name, known)]
        given, plan = _fitting(steps[:count], given, new)
        if plan and isinstance(step, Shape) and step.pad_id is None and step.input_col in given.keys() - made:
            raise ParameterError(
                f"SequenceShaper has no padId, and a request's {step.input_col!r} has no vocabulary to take it "
                "from. Set the padId that training used, which is 0 for ids without a vocabulary."
            )
        made = {name: column for each in (plan.made if plan else ()) for name, column in each.items()} or made
    return Manifest(made, {}, inputs=pa.schema({name: column.type for name, column in given.items()}))


def _fitting(
    steps: Sequence[Kernel], given: dict[str, Column], new: Sequence[str]
) -> tuple[dict[str, Column], Plan | None]:
    tries = dict.fromkeys(new, 0)
    while max(tries.values(), default=0) < len(_LIKELY_TYPES):
        columns = given | {name: Column(_LIKELY_TYPES[place]) for name, place in tries.items()}
        try:
            return columns, Plan.of(steps, columns, unlabelled=True)
        except ParameterError as error:
            if not new:
                break
            tries[next((name for name in new if repr(name) in str(error)), new[0])] += 1
    return given | dict.fromkeys(new, Column(pa.null())), None  # The first request decides.


def _stage(root: Location, metadata: dict[str, Any]) -> Any:
    """A stage that was saved without its step. Only its class can tell the step, and only ours are imported."""
    module, _, name = metadata["class"].rpartition(".")
    if module.startswith("sparkprep.spark.stages."):
        try:
            getattr(import_module(module), name, None)  # The class may be imported on first use.
        except ImportError as error:
            raise DatasetError(
                f"{root}: this {name} was saved by an older sparkprep, and needs pyspark installed ({error}). "
                "Install it, or load the model in Spark and save it again."
            ) from None
    kind = getattr(sys.modules.get(module), name, None)
    if not (isinstance(kind, type) and hasattr(kind, "assets") and hasattr(kind, "setParams")):
        raise DatasetError(f"{root} uses the stage {name}. Import the module that defines it first.")
    assets = {field: _asset(root, field) for field in metadata["assets"]}
    return kind(**metadata["defaultParamMap"] | metadata["paramMap"] | assets)


def _asset(root: Location, folder: str, name: str | None = None) -> Asset:
    import pyarrow.parquet as pq

    tables = [pq.ParquetFile(pa.BufferReader(file.read())).read() for file in _parts(root / folder)]
    data = b"".join(pa.concat_tables(tables).sort_by("at")["data"].to_pylist())
    if name and not name.endswith(f"-{content_hash(data)}"):
        raise DatasetError(f"{root / folder} was altered after it was saved. Copy the model again.")
    return Asset.from_bytes(data)


def _parts(folder: Location) -> list[Location]:
    """The files that Spark wrote there."""
    if not folder.exists() or folder.info().is_file:
        return []
    return [folder / name for name in sorted(folder.files()) if name.startswith("part-")]


def _text(file: Location) -> bytes:
    with file.filesystem.open_input_stream(file.path) as stream:  # It follows the name's compression.
        return stream.read()
