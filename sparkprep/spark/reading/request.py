"""The arguments that all readers share, checked once."""

from __future__ import annotations

import codecs
import inspect
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ParamSpec

from pyspark.sql import DataFrame, SparkSession

from sparkprep.errors import ParameterError, shorten
from sparkprep.spark.row_source import RowSource
from sparkprep.spark.session.sail import check_io
from sparkprep.storage import PathLike

Arguments = ParamSpec("Arguments")
Paths = PathLike | Sequence[PathLike]
_ALIASES = {"json": "jsonl", "ndjson": "jsonl", "txt": "text", "folder": "folders", "conll-u": "conllu"}
_ALIASES |= {"feather": "arrow", "ipc": "arrow"}


@dataclass(frozen=True)
class Request:
    spark: SparkSession
    paths: list[str]
    format: str | None
    encoding: str
    skip: bool
    io: str
    partitions: int | None
    options: dict[str, Any]
    labels: str | None = None

    @classmethod
    def of(
        cls,
        spark: SparkSession,
        path: Paths,
        format: str | None,
        encoding: str,
        on_bad_row: str,
        io: str,
        partitions: int | None,
        options: Mapping[str, Any] | None = None,
    ) -> Request:
        paths = [os.fspath(each) for each in ([path] if isinstance(path, str | os.PathLike) else path)]
        if not paths or not all(paths):
            raise ParameterError("The input path is empty. Name a file, a folder, a glob or table:NAME.")
        check_choice("on_bad_row", on_bad_row, ("error", "skip"))
        check_choice("io", io, ("arrow", "spark"))
        check_io(spark, io)
        if partitions is not None and (not isinstance(partitions, int) or partitions < 1):
            raise ParameterError(f"partitions must be a whole number, at least 1, not {shorten(partitions)}.")
        try:
            "a".encode(encoding)
        except LookupError:
            raise ParameterError(f"encoding {shorten(encoding)} is unknown. Try utf-8 or cp1252.") from None
        encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        if format and "." not in format:  # A source's class name keeps its case.
            format = _ALIASES.get(format.lower(), format.lower())
        return cls(spark, paths, format, encoding, on_bad_row == "skip", io, partitions, dict(options or {}))

    def __str__(self) -> str:
        return self.paths[0] + (f" (and {len(self.paths) - 1:,} more)" if len(self.paths) > 1 else "")


def check_choice(name: str, value: object, allowed: Sequence[str]) -> None:
    if value not in allowed:
        raise ParameterError(f"{name} must be {' or '.join(map(repr, allowed))}, not {shorten(value)}.")


def for_users(make_source: Callable[Arguments, RowSource]) -> Callable[Arguments, DataFrame]:
    """The same reader, giving a DataFrame of the good rows."""

    def reader(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> DataFrame:
        source = make_source(*arguments, **keywords)
        for warning in source.warnings:
            warnings.warn(warning, stacklevel=2)
        return replace(source, lenient=keywords.get("on_bad_row") == "skip").for_user()

    reader.__name__ = reader.__qualname__ = make_source.__name__.removesuffix("_source")
    reader.__doc__, reader.__module__ = make_source.__doc__, make_source.__module__
    vars(reader)["__signature__"] = inspect.signature(make_source).replace(return_annotation="DataFrame")
    return reader
