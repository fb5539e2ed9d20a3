"""What a task's command line means: which paths are inputs, which is the output, and the options of --config."""

from __future__ import annotations

import json
import os
import runpy
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from sparkprep.dataset.commit import check_output, output_location
from sparkprep.dataset.manifest import MANIFEST
from sparkprep.errors import ParameterError, SparkPrepError, shorten
from sparkprep.formats.files.listing import list_path
from sparkprep.formats.files.selection import format_of
from sparkprep.options import flag
from sparkprep.redaction import PAIRS, is_masked
from sparkprep.storage import Location
from sparkprep.tasks.recipe import Recipe

_OWN = "own_steps"  # No module has this name, so what the file defines is pickled whole.


def inputs_and_output(paths: Sequence[str], preview: bool) -> tuple[list[str], str | None]:
    """The last of several paths is the output, unless it could only be an input."""
    *inputs, last = paths
    if not inputs:
        return [last], None
    if not (_is_input(last) or (inputs[1:] and format_of(last))):
        return inputs, last
    if not preview:
        raise ParameterError(
            f"There is no OUTPUT: {last} looks like an input, and is not a dataset. Name a new folder "
            "after the inputs, or pass --preview."
        )
    return list(paths), None


def _is_input(path: str) -> bool:
    if path.startswith("table:"):
        return True
    try:
        listing = list_path(path)
    except SparkPrepError:
        return False
    try:
        check_output(output_location(path), overwrite=True)
    except SparkPrepError:
        return bool(listing.files)
    return not listing.is_folder


if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def own_step(given: str) -> Any:
    """The function, object or stage that FILE.py:NAME names."""
    file, _, name = given.rpartition(":")
    if not os.path.isfile(file):
        raise ParameterError(
            f"{shorten(given)} is not FILE.py:NAME, for a file that exists and a function in it."
        )
    sys.path.append(os.path.dirname(os.path.abspath(file)))
    names = runpy.run_path(file, run_name=_OWN)
    if name not in names:
        known = [key for key, value in names.items() if getattr(value, "__module__", None) == _OWN]
        raise ParameterError(f"{file} has no {shorten(name)}. It defines: {', '.join(known)}.")
    return names[name]


def read_config(path: str, recipe: type[Recipe], given: Mapping[str, Any]) -> dict[str, Any]:
    """The file's options, overridden by those `given` on the command line. A masked secret is an error."""
    saved = _options(path, recipe)
    options = saved | dict(given)
    if PAIRS in given and isinstance(saved.get(PAIRS), list) and is_masked(saved[PAIRS]):
        # Giving the password again must not lose the URL beside it.
        pairs = {str(pair).partition("=")[0]: pair for pair in (*saved[PAIRS], *given[PAIRS])}
        options[PAIRS] = list(pairs.values())
    for name, value in options.items():
        again = given.get(name, ())
        for each in value if isinstance(value, list) else [value]:
            if value is not again and each not in again and is_masked(each):
                raise ParameterError(
                    f"--config {path} has a masked value, {shorten(each)}. "
                    f"Give {flag(name)} again on the command line, with the real value."
                )
    return options


def _options(path: str, recipe: type[Recipe]) -> dict[str, Any]:
    """The options in a TOML or JSON file, or in a dataset's manifest. Names may be spelled with - or _."""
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
        facts = options.get("findings", {})
        if facts.get("own_stages") or facts.get("before"):
            raise ParameterError(
                f"--config {path} was made with stages of its own, which options cannot repeat. Pass --pipeline "
                f"{path} to reuse its fitted stages, or call the task from Python with before=."
            )
        reused = set(recipe.settings()) - {"overwrite", "resume", "append"}
        options = {name: value for name, value in options["options"].items() if name in reused}
    return {name.lstrip("-").replace("-", "_"): value for name, value in options.items()}
