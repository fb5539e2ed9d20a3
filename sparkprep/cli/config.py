"""--config: options from a file."""

from __future__ import annotations

import json
import sys
from typing import Any

from sparkprep.dataset.manifest import MANIFEST
from sparkprep.errors import ParameterError
from sparkprep.storage import Location
from sparkprep.tasks.recipe import Recipe

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def read_config(path: str, recipe: type[Recipe]) -> dict[str, Any]:
    """A TOML or JSON table of options, spelled with - or _; or a dataset, whose manifest has its run's."""
    file = Location.of(path)
    file = file if file.info().is_file or not file.exists() else file / MANIFEST
    try:
        text = file.read().to_pybytes().decode("utf-8-sig")
        options = json.loads(text) if file.path.lower().endswith(".json") else tomllib.loads(text)
    except (OSError, ValueError) as error:
        raise ParameterError(f"--config {file} cannot be read as TOML or JSON ({error}).") from None
    if not isinstance(options, dict):
        raise ParameterError(f"--config {file} must hold a table of options, such as length = 64.")
    if "splits" in options and "versions" in options:
        if options.get("task") != recipe.name:
            raise ParameterError(
                f"--config {path} is not a dataset of {recipe.name}. Name the task that made it."
            )
        options = {
            name: value for name, value in options["options"].items() if name not in ("input", "overwrite")
        }
    return {name.lstrip("-").replace("-", "_"): value for name, value in options.items()}
