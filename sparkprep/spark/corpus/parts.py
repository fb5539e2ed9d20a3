"""The inputs of a pipeline, each under the name of its split."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame

from sparkprep.errors import ParameterError, shorten
from sparkprep.spark.row_source import RowSource


@dataclass(frozen=True)
class Part:
    """One input. A step may send rows of the one that `trains` to other splits."""

    source: RowSource
    split: str
    trains: bool


Data = DataFrame | RowSource | Mapping[str, DataFrame | RowSource]


def parts_of(data: Data) -> Sequence[Part]:
    named = data if isinstance(data, Mapping) else {"train": data}
    if not named:
        raise ParameterError("There are no splits. Give a DataFrame, or a dict of them by split.")
    for name, rows in named.items():
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9][\w-]*", name)) or name == "pipeline":
            raise ParameterError(f"{shorten(name)} cannot name a split's folder. Use a name such as 'test'.")
        if not isinstance(rows, RowSource) and not hasattr(rows, "mapInArrow"):
            raise ParameterError(f"Split {name!r} is a {type(rows).__name__}. Give a Spark DataFrame.")
        if getattr(rows, "isStreaming", False):
            raise ParameterError(
                "A stream never ends, so it cannot be fitted on or written as a dataset. Use "
                "model.transform on it."
            )
    train = "train" if "train" in named else next(iter(named))
    return [Part(RowSource.of(rows), name, name == train) for name, rows in named.items()]
