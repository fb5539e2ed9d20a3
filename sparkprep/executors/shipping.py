"""Send code and large files to executors that do not have them."""

from __future__ import annotations

import atexit
import hashlib
import io
import os
import pickle
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, cast

import pyarrow as pa
from pyspark import cloudpickle

from sparkprep.assets.base import Asset
from sparkprep.redaction import short_hash

F = TypeVar("F", bound=Callable[..., Any])

# Spark Connect refuses a plan past 128 MiB, and a plan holds a closure for each stage.
ARTIFACT_BYTES = 8 << 20

# What is imported beyond Spark's own needs. Executors render chat templates.
EXECUTOR_PACKAGES = ("sparkprep", "jinja2", "markupsafe")
DRIVER_PACKAGES = (*EXECUTOR_PACKAGES, "click", "rich", *["tomli"] * (sys.version_info < (3, 11)))


def is_connect(spark: Any) -> bool:
    return "connect" in type(spark).__module__


def own_code() -> str | None:
    """This package as a zip file for the executors. None if it came from one, which Spark sends itself."""
    if not os.path.isfile(__file__):
        return None
    folder = tempfile.mkdtemp(prefix="sparkprep-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)  # Executors fetch it as they join.
    write_bundle(path := os.path.join(folder, "sparkprep-driver.zip"), EXECUTOR_PACKAGES)
    return path


def write_bundle(path: str | os.PathLike[str], packages: Sequence[str]) -> None:
    """Zip these packages, as `--py-files` takes them. Compiled parts cannot load from there, and stay out."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for package in packages:
            folder = Path(import_module(package).__path__[0])
            for file in sorted(folder.rglob("*")):
                if "__pycache__" not in file.parts and file.suffix not in (".so", ".pyd"):
                    archive.write(file, file.relative_to(folder.parent))


def shipped(function: F, spark: Any) -> F:
    """`function`, for a UDF. Over Spark Connect, its large assets are uploaded once and travel by name.

    Classic Spark needs no help: it broadcasts a large closure, so each executor fetches it once a job.
    """
    if not is_connect(spark):
        return function
    uploaded = vars(spark).setdefault("_sparkprep_uploaded", set())

    class Pickler(cloudpickle.CloudPickler):
        def persistent_id(self, value: Any) -> tuple[type[Asset], str] | None:
            if not isinstance(value, Asset) or value.table.nbytes < ARTIFACT_BYTES:
                return None
            if (name := f"{value.name}.arrow") not in uploaded:
                with tempfile.TemporaryDirectory() as folder:
                    Path(folder, name).write_bytes(value.data)
                    spark.addArtifact(os.path.join(folder, name), file=True)
                uploaded.add(name)
            return type(value), name  # Unpickling the class imports it, which registers its kind.

    pickled = io.BytesIO()
    Pickler(pickled).dump(function)
    return cast(F, _Shipped(pickled.getvalue()))


@dataclass(frozen=True)
class _Shipped:
    pickled: bytes

    def __call__(self, batches: Any) -> Any:
        return _Unpickler(io.BytesIO(self.pickled)).load()(batches)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, sent: tuple[type[Asset], str]) -> Asset:
        from pyspark import SparkFiles

        return _mapped(SparkFiles.get(sent[1]))


@lru_cache(maxsize=8)
def _mapped(path: str) -> Asset:
    """The workers of an executor share the file's pages."""
    with pa.memory_map(path) as file:
        return Asset.from_bytes(file.read_buffer())


class ModelFiles:
    """Files that the driver has. A Spark task finds them among the files that its job was sent."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._paths = {file.name: str(file.resolve()) for file in files}
        self.mark = short_hash([_content(path, os.stat(path).st_mtime_ns) for path in self._paths.values()])

    def send(self, spark: Any) -> None:
        if self.mark in (sent := vars(spark).setdefault("_sparkprep_uploaded", set())):
            return
        folder = Path(tempfile.mkdtemp(prefix="sparkprep-"))  # Spark serves them from there while it runs.
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        for name, path in self._paths.items():
            (link := folder / f"{self.mark}-{name}").symlink_to(path)
            if is_connect(spark):
                spark.addArtifact(str(link), file=True)
            else:
                spark.sparkContext.addFile(link.as_uri())
        sent.add(self.mark)

    def here(self) -> tuple[tuple[str, str], ...]:
        """Each file's name, and its path on this machine."""
        from pyspark import SparkFiles, TaskContext

        if TaskContext.get() is None:
            return tuple(self._paths.items())
        return tuple((name, SparkFiles.get(f"{self.mark}-{name}")) for name in self._paths)


@lru_cache(maxsize=64)
def _content(path: str, modified: int) -> str:
    with pa.memory_map(path) as file:
        return hashlib.sha256(file.read_buffer()).hexdigest()
