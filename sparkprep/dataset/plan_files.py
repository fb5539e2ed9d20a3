"""A fitted pipeline as data: `pipeline/plan-<hash>.json` names its kernels, their options and their assets."""

from __future__ import annotations

import dataclasses
import json
import pkgutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from sparkprep import kernels
from sparkprep.assets.base import Asset, content_hash
from sparkprep.dataset.asset_files import AssetStore
from sparkprep.dataset.manifest import Manifest, read_manifest
from sparkprep.errors import DatasetError, ParameterError, shorten
from sparkprep.kernels.base import Kernel
from sparkprep.storage import Location


def plan_file(steps: Sequence[Kernel]) -> tuple[str, bytes, list[Asset]]:
    """The plan's path, which is the same for the same steps; its content; and the assets that it names."""
    assets: list[Asset] = []
    described = []
    for step in steps:
        values = {field.name: getattr(step, field.name) for field in dataclasses.fields(step)}
        own = {name: value for name, value in values.items() if isinstance(value, Asset)}
        options = {name: value for name, value in values.items() if name not in own}
        described.append(
            {"kernel": step.name, "options": options, "assets": {n: a.name for n, a in own.items()}}
        )
        assets += own.values()
    try:
        data = json.dumps({"steps": described}, indent=1, sort_keys=True).encode()
    except TypeError as error:
        raise ParameterError(f"A kernel's fields must be JSON values or assets ({error}).") from None
    return _path(data), data, assets


def read_pipeline(root: Location) -> tuple[Manifest, list[Kernel]]:
    """A dataset's manifest and its steps. Only kernels that are already defined are used: nothing is imported."""
    assets = AssetStore(root)
    manifest = read_manifest(root, assets)
    if manifest.plan is None:
        raise DatasetError(
            f"{root} was written by a pipeline with stages that are not sparkprep's, so it holds no plan. "
            "Keep that pipeline with model.save, and run it in Spark."
        )
    return manifest, [_step(each, assets, root) for each in _described(root, manifest.plan)]


def plan_meaning(root: Location, plan: str) -> list[dict[str, Any]]:
    """The plan's steps without the options that have their default, so that a new field changes no plan."""
    steps = _described(root, plan)
    for step in steps:
        defaults = _defaults(Kernel.registry.get(step["kernel"], Kernel))
        step["options"] = {n: v for n, v in step["options"].items() if n not in defaults or v != defaults[n]}
    return steps


def plan_assets(root: Location, plan: str) -> list[str]:
    """The names of the assets that a plan uses, once its own file is found to be whole."""
    return list(dict.fromkeys(name for step in _read(root, plan) for name in step["assets"].values()))


def _defaults(kernel: type[Kernel]) -> dict[str, Any]:
    """As they would read back from a plan."""
    defaults = {}
    for field in dataclasses.fields(kernel):
        value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        with suppress(TypeError):  # It has no default, or an asset.
            defaults[field.name] = json.loads(json.dumps(value))
    return defaults


def _described(root: Location, plan: str) -> list[dict[str, Any]]:
    steps = _read(root, plan)
    _register_kernels()
    return steps


def _register_kernels() -> None:
    for module in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
        import_module(module.name)  # A kernel registers itself as it is defined.


def _read(root: Location, plan: str) -> list[dict[str, Any]]:
    file = root / plan
    if not file.info().is_file or _path(data := file.read().to_pybytes()) != plan:
        raise DatasetError(f"{file} is missing or was altered. Copy the dataset again.")
    return json.loads(data)["steps"]


def _path(data: bytes) -> str:
    return f"pipeline/plan-{content_hash(data)}.json"


def _step(described: dict[str, Any], assets: AssetStore | Mapping[str, Asset], root: Location) -> Kernel:
    if (name := described["kernel"]) not in Kernel.registry:
        raise DatasetError(
            f"{root} uses the kernel {shorten(name)}. Import the module that defines it first, or upgrade "
            "sparkprep."
        )
    values = described["options"] | {field: assets[asset] for field, asset in described["assets"].items()}
    try:
        return Kernel.registry[name](**values)
    except TypeError as error:
        raise DatasetError(
            f"{root}: its {name} step does not fit this sparkprep ({error}). Upgrade it."
        ) from None


def step_of(described: dict[str, Any], assets: Mapping[str, Asset], root: Location) -> Kernel:
    """One step of a plan that is kept elsewhere, as a saved stage's is."""
    _register_kernels()
    return _step(described, assets, root)
