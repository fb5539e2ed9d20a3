"""Stand-ins for a session and its frames, so that a preview runs a job's own code without starting Spark.

They do only what the fused runner asks of Spark: number tasks, map batches and collect them. Anything else
raises `NeedsSpark`, and the caller starts again with a real session.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any, NoReturn

import pyarrow as pa
from pyspark.sql import Row
from pyspark.sql.types import ArrayType, StringType, StructField, StructType

_TEXT_FIELD = r"`([^`]+)` (string|array<string>)"


class NeedsSpark(BaseException):
    """No error, so no handler of errors may take it for one."""


class NoSpark:
    version = "none"
    conf = {"spark.master": "local"}  # noqa: RUF012

    def range(self, start: int, stop: int, *_: int) -> LocalFrame:
        return LocalFrame(lambda: (pa.record_batch([pa.array([n])], ["id"]) for n in range(start, stop)))

    def createDataFrame(self, rows: list[Any], schema: Any) -> Any:
        """Only to read the schema of a chat's columns. Spark's parser is in the JVM."""
        if rows or not re.fullmatch(f"{_TEXT_FIELD}(, {_TEXT_FIELD})*", str(schema)):
            raise NeedsSpark
        types = {"string": StringType(), "array<string>": ArrayType(StringType())}
        fields = [StructField(name, types[type_]) for name, type_ in re.findall(_TEXT_FIELD, schema)]
        return SimpleNamespace(schema=StructType(fields))

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else NeedsSpark


class LocalFrame:
    """One partition, whose batches are made anew for each use."""

    sparkSession = NoSpark()

    def __init__(self, batches: Callable[[], Iterable[pa.RecordBatch]]) -> None:
        self.batches = batches

    def mapInArrow(self, function: Callable[[Any], Iterator[pa.RecordBatch]], schema: Any) -> LocalFrame:
        return LocalFrame(lambda: function(iter(self.batches())))

    def union(self, other: LocalFrame) -> LocalFrame:
        return LocalFrame(lambda: chain(self.batches(), other.batches()))

    def held(self, rows: int) -> LocalFrame:
        """The first rows, read now. No later batch is asked for."""
        first = []
        for batch in self.batches():
            first.append(batch.slice(0, rows))
            if (rows := rows - batch.num_rows) <= 0:
                break
        return LocalFrame(lambda: first)

    def take(self, count: int | None) -> list[Row]:
        return list(islice((Row(**row) for batch in self.batches() for row in batch.to_pylist()), count))

    def collect(self) -> list[Row]:
        return self.take(None)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else NeedsSpark
