"""The libraries that are imported only when a row needs them."""

from importlib import import_module
from typing import Any

from sparkprep.errors import SparkPrepError


def library(name: str, stage: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise SparkPrepError(
            f"{stage} needs the {name} package wherever it runs, on every executor too: pip install {name}"
        ) from error
