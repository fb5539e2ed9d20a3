"""The arguments that all readers share, checked once."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Concatenate, ParamSpec

from pyspark.sql import DataFrame, SparkSession

from sparkprep.dataset.progress.input_files import InputFile
from sparkprep.errors import ParameterError
from sparkprep.executors.base import Executor
from sparkprep.executors.spark import SparkExecutor, on_spark
from sparkprep.formats.files.text_file import codec_name
from sparkprep.options import Rule
from sparkprep.reading.source import RowSource
from sparkprep.redaction import redacted
from sparkprep.storage import PathLike

Arguments = ParamSpec("Arguments")
Paths = PathLike | Sequence[PathLike]
_ALIASES = {"json": "jsonl", "ndjson": "jsonl", "txt": "text", "folder": "folders", "conll-u": "conllu"}
_ALIASES |= {"feather": "arrow", "ipc": "arrow"}


class NothingNew(Exception):
    """Every file of an input was read by an earlier run. `passed` is as in a `RowSource`."""

    def __init__(self, passed: Mapping[str, str]) -> None:
        self.passed = passed


@dataclass(frozen=True)
class Reader:
    """Who reads an input.

    An append gives `earlier`, which finds the path from which an earlier run read a file, if any did, and `since`,
    which finds the last version that one read of a table.
    """

    executor: Executor
    earlier: Callable[[InputFile], str | None] | None = None
    since: Callable[[InputFile, Container[int]], int | None] | None = None
    # A stopped run's version of each table, by place.
    pinned: Mapping[str, Any] = field(default_factory=dict)
    for_sql: bool = False  # Whether the rows go on to a query. Spark's own reader of Parquet can then prune.
    also: Sequence[str] = ()  # Columns that a reader which leaves some out must give, if the input has them.
    previews: bool = False  # Whether only a few rows are wanted.
    asks: bool = False  # Whether to stop at a file that has two likely readings: nobody sees a task's rows.
    shapes: dict[Any, Any] = field(default_factory=dict)  # Of JSON inputs. A task may open one twice.


@dataclass(frozen=True)
class Request:
    paths: list[str]
    format: str | None
    encoding: str
    skip: bool
    io: str
    partitions: int | None
    options: dict[str, Any]
    labels: str | None = None
    classes: bool = False  # Whether text files in sibling folders are classes.
    header: bool | None = True
    separator: bytes | None = None
    unit: str | None = "line"
    tagged: bool = False  # Whether the rows are tagged sentences, so that text files are CoNLL.

    @classmethod
    def of(
        cls,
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
        Rule(str, one_of=("error", "skip")).check("on_bad_row", on_bad_row)
        Rule(str, one_of=("arrow", "spark")).check("io", io)
        partitions = Rule(int | None, at_least=1).check("partitions", partitions)
        if format and "." not in format:  # A source's class name keeps its case.
            format = _ALIASES.get(format.lower(), format.lower())
        skip = on_bad_row == "skip"
        return cls(paths, format, codec_name(encoding), skip, io, partitions, dict(options or {}))

    def __str__(self) -> str:
        return redacted(self.paths[0]) + (f" (and {len(self.paths) - 1:,} more)" if self.paths[1:] else "")


def session_of(reader: Reader) -> SparkSession:
    return on_spark(reader.executor).spark


def for_users(
    make_source: Callable[Concatenate[Reader, Arguments], RowSource],
) -> Callable[Concatenate[SparkSession, Arguments], DataFrame]:
    """The same function, taking a session and giving a DataFrame of the good rows."""

    def read(spark: SparkSession, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> DataFrame:
        source = make_source(Reader(SparkExecutor(spark), for_sql=True), *arguments, **keywords)
        source.check_readable(source.schema.names)
        for finding in source.findings:
            warnings.warn(finding.message, stacklevel=2)
        return replace(source, lenient=keywords.get("on_bad_row") == "skip").for_user()

    read.__name__ = read.__qualname__ = make_source.__name__.removesuffix("_source")
    read.__doc__, read.__module__ = make_source.__doc__, make_source.__module__
    first, *others = inspect.signature(make_source).parameters.values()
    parameters = [first.replace(name="spark", annotation="SparkSession"), *others]
    vars(read)["__signature__"] = inspect.Signature(parameters, return_annotation="DataFrame")
    return read
