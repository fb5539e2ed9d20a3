"""A fitted pipeline as data, in a dataset's `pipeline/` folder.

Each file is named for its content. `plan-<hash>.json` names the kernels, their options and their assets. The
assets are vocabularies, vectors and tokenizers.
"""

from __future__ import annotations

import dataclasses
import json
import pkgutil
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import pyarrow as pa

from sparkprep import kernels
from sparkprep.assets.base import Asset, content_hash
from sparkprep.errors import DatasetError, ParameterError, shorten
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.functions import check_names
from sparkprep.storage import Location
from sparkprep.tokenizers import pretrained  # noqa: F401 (it registers its kind, as the other assets do)


def asset_path(name: str) -> str:
    return f"pipeline/{name}.arrow"


class AssetStore(dict[str, Asset]):
    """Reads each asset of one dataset when it is first asked for."""

    def __init__(self, root: Location) -> None:
        self._root = root

    def __missing__(self, name: str) -> Asset:
        if not re.fullmatch(r"[a-z]+-[0-9a-f]+", name):
            raise DatasetError(
                f"{self._root} names a file outside itself: {name!r}. Write the dataset again."
            )
        file = self._root / asset_path(name)
        try:
            # The hash comes first: Arrow trusts the offsets in what it opens.
            intact = name.endswith(f"-{content_hash(data := file.read())}")
            asset = Asset.from_bytes(data) if intact else None
        except (OSError, pa.ArrowException, KeyError, TypeError, ValueError) as error:
            raise DatasetError(f"{file} is missing or damaged ({error}). Copy the dataset again.") from None
        if asset is None or not name.startswith(f"{asset.kind}-"):
            raise DatasetError(f"{file} was altered or damaged after it was written. Copy the dataset again.")
        asset.__dict__["name"] = name
        return self.setdefault(name, asset)


def plan_file(steps: Sequence[Kernel]) -> tuple[str, bytes, list[Asset]]:
    """The plan's path, which is the same for the same steps; its content; and the assets that it names."""
    check_names(steps)
    assets: list[Asset] = []
    described = []
    for step in steps:
        values = {
            field.name: getattr(step, field.name) for field in dataclasses.fields(step) if field.compare
        }
        own = {name: value for name, value in values.items() if isinstance(value, Asset)}
        options = {name: value for name, value in values.items() if name not in own}
        described.append(
            {"kernel": type(step).name, "options": options, "assets": {n: a.name for n, a in own.items()}}
        )
        assets += own.values()
    try:
        data = json.dumps({"steps": described}, indent=1, sort_keys=True).encode()
    except TypeError as error:
        raise ParameterError(f"A kernel's fields must be JSON values or assets ({error}).") from None
    return _path(data), data, assets


def plan_steps(root: Location, plan: str, assets: AssetStore) -> list[Kernel]:
    """Only kernels that are already defined are used: none of the user's modules is imported."""
    return [step_of(each, assets, root) for each in _read(root, plan)]


def plan_meaning(root: Location, plan: str) -> list[dict[str, Any]]:
    """The plan's steps without the options that have their default, so that a new field changes no plan."""
    steps = _read(root, plan)
    _register_kernels()
    for step in steps:
        defaults = _defaults(Kernel.registry.get(step["kernel"], Kernel))
        step["options"] = {n: v for n, v in step["options"].items() if n not in defaults or v != defaults[n]}
    return steps


def plan_assets(root: Location, plan: str) -> list[str]:
    """The names of the assets that a plan uses, once its own file is found to be whole."""
    _register_kernels()  # And with them, the kinds of their assets.
    return list(dict.fromkeys(name for step in _read(root, plan) for name in step["assets"].values()))


def _defaults(kernel: type[Kernel]) -> dict[str, Any]:
    """As they would read back from a plan."""
    defaults = {}
    for field in dataclasses.fields(kernel):
        value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        with suppress(TypeError):  # It has no default, or an asset.
            defaults[field.name] = json.loads(json.dumps(value))
    return defaults


@cache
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


def step_of(described: dict[str, Any], assets: Mapping[str, Asset], root: Location) -> Kernel:
    """One step, as a plan or a saved stage describes it."""
    _register_kernels()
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
