"""The rows of a dataset's splits."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from sparkprep.errors import ParameterError, shorten
from sparkprep.spark.row_source import SKIPPED, RowSource, column

SPLIT = "_split"  # tinyint: the place of a row's split among its part's.


@dataclass(frozen=True)
class Part:
    """A source of one split; or of several, told apart by the column SPLIT, so that it is read once."""

    source: RowSource
    splits: tuple[str, ...]

    def select(self, names: Sequence[str]) -> Part:
        return replace(self, source=self.source.select([*names, SPLIT]))

    def transformed(self, stages: Sequence[Any]) -> Part:
        """The good rows, through these stages' own `transform`."""
        if not stages:
            return self
        frame = self.source.for_user()
        frame = reduce(lambda rows, stage: stage.transform(rows), stages, frame)
        return replace(self, source=RowSource(frame, frame.schema, locate=self.source.locate))

    def frame(self, split: str) -> DataFrame:
        """The good rows of one split."""
        frame = self.source.for_user()
        if len(self.splits) == 1:
            return frame
        return frame.where(column(SPLIT) == self.splits.index(split)).drop(SPLIT)


Data = DataFrame | RowSource | Mapping[str, DataFrame | RowSource] | Sequence[Part]


def parts_of(data: Data) -> list[Part]:
    if isinstance(data, list | tuple) and data and all(isinstance(part, Part) for part in data):
        return list(data)
    named = data if isinstance(data, Mapping) else {"train": data}
    if not named:
        raise ParameterError("There are no splits. Give a DataFrame, or a dict of them by split.")
    for name, rows in named.items():
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9][\w-]*", name)) or name == "pipeline":
            raise ParameterError(f"{shorten(name)} cannot name a split's folder. Use a name such as 'test'.")
        if not isinstance(rows, RowSource) and not hasattr(rows, "mapInArrow"):
            raise ParameterError(f"Split {name!r} is a {type(rows).__name__}. Give a Spark DataFrame.")
        if getattr(rows, "isStreaming", False):
            raise ParameterError("A stream has no end to fit on or commit. Use model.transform on it.")
    return [Part(RowSource.of(rows), (name,)) for name, rows in named.items()]  # type: ignore[arg-type]


def training_split(parts: Sequence[Part]) -> str:
    names = [name for part in parts for name in part.splits]
    return "train" if "train" in names else names[0]


def by_split(batch: pa.RecordBatch, splits: Sequence[str]) -> Iterator[tuple[str, pa.RecordBatch]]:
    for place, name in enumerate(splits):
        rows = batch if len(splits) == 1 else batch.filter(pc.equal(batch[SPLIT], place))
        if rows.num_rows:
            yield name, rows


def skipped(batch: pa.RecordBatch) -> pa.Array | None:
    return batch[SKIPPED] if SKIPPED in batch.schema.names else None
