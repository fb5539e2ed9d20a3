"""Save a stage as `pyspark.ml` does, with its assets in Parquet beside the metadata.

The metadata also holds the stage's step as data, which `load_pipeline` reads without pyspark.
"""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import pyspark
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
    MLWriter,
)
from pyspark.sql.utils import is_remote

from sparkprep.assets.base import Asset
from sparkprep.corpus.protocol import Fusable
from sparkprep.dataset.pipeline_files import plan_file
from sparkprep.errors import ParameterError
from sparkprep.spark.params import Parameters

_CHUNK = 4 << 20


class Persistent(Parameters, DefaultParamsReadable, DefaultParamsWritable):
    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> Any:
        return _Reader(cls)


class _Writer(DefaultParamsWriter):
    instance: Persistent

    def saveImpl(self, path: str) -> None:
        spark, stage = self.sparkSession, self.instance
        assets = {name: asset for name in stage.assets if (asset := getattr(stage, name)) is not None}
        extra, needed = _step_as_data(stage)
        folders = {asset.name: name for name, asset in assets.items()}
        extra["folders"] = {asset.name: folders.get(asset.name, asset.name) for asset in needed}
        for name, asset in (assets | {a.name: a for a in needed if a.name not in folders}).items():
            data = memoryview(asset.data)
            chunks = [(at, bytearray(data[at : at + _CHUNK])) for at in range(0, len(data), _CHUNK)]
            spark.createDataFrame(chunks, "at long, data binary").coalesce(1).write.parquet(f"{path}/{name}")
        self.saveMetadata(stage, path, _for_metadata(self), {"assets": list(assets), **extra})

    def _handleOverwrite(self, path: str) -> None:
        if not is_remote():
            return super()._handleOverwrite(path)
        from pyspark.ml.connect.readwrite import RemoteMLWriter

        return RemoteMLWriter.handleOverwrite(path, True)


class _Reader(DefaultParamsReader[Any]):
    def load(self, path: str) -> Any:
        spark = self.sparkSession
        metadata = self.loadMetadata(path, _for_metadata(self))
        stage: Any = self.cls()
        if (saved := metadata["class"].rpartition(".")[2]) != type(stage).__name__:
            raise TypeError(f"{path} holds a {saved}, not a {type(stage).__name__}. Call {saved}.load.")
        stage._resetUid(metadata["uid"])
        if "splitSpecialTokens" in stage.options():  # A stage saved without it did not split them.
            metadata["defaultParamMap"].setdefault("splitSpecialTokens", False)
        self.getAndSetParams(stage, metadata)
        for name in set(metadata["assets"]) & set(stage.assets):
            chunks = sorted(spark.read.parquet(f"{path}/{name}").collect())
            setattr(stage, name, Asset.from_bytes(b"".join(chunk.data for chunk in chunks)))
        return stage


def _step_as_data(stage: Persistent) -> tuple[dict[str, Any], list[Asset]]:
    """What serving runs of this stage, and the assets that it takes. An estimator has no step yet."""
    with suppress(ParameterError):  # Nor has a stage with a parameter still to set.
        if isinstance(stage, Fusable):
            _, plan, assets = plan_file([*filter(None, [stage.step().saved()])])
            return {"step": next(iter(json.loads(plan)["steps"]), None)}, assets
    return {}, []


def _for_metadata(owner: Any) -> Any:
    """Spark 3's helpers for metadata want the context, and later ones the session."""
    return owner.sc if pyspark.__version__.startswith("3.") else owner.sparkSession
