"""One version of a Delta or Iceberg table, for every pass of a job; or only the rows added since an earlier one.

Spark reads a table if its session has the format's jar. Otherwise the format's library lists the files, and our
own parser reads them on either executor. Both ways, a row is known by its file and its index there.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any
from urllib.parse import unquote

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkprep.dataset.progress.input_files import InputFile
from sparkprep.errors import InputError
from sparkprep.executors.spark import SparkExecutor, column, literal
from sparkprep.formats.files.column_names import ADDRESS, FILE
from sparkprep.formats.lakes.history import (
    Action,
    NotAppended,
    Snapshots,
    delta_additions,
    delta_log,
    iceberg_appends,
)
from sparkprep.formats.lakes.libraries import LIBRARIES, DeltaLibrary, IcebergLibrary, Refused, library
from sparkprep.formats.lakes.rows import LakeRows
from sparkprep.formats.reading import FileReading
from sparkprep.reading.ranges import file_source, planned
from sparkprep.reading.request import NothingNew, Reader, Request, session_of
from sparkprep.reading.source import RowSource
from sparkprep.reading.spark_sources import URL, NoJar, as_source, briefly, decoded, inner, load
from sparkprep.redaction import redacted, short_hash
from sparkprep.storage import Location

VERSION, TIME = "versionAsOf", "timestampAsOf"
# With one of these options, a source gives other rows than those of one version.
_OTHER_ROWS = re.compile("(?i)version|timestamp|snapshot|branch|tag|change")
_VACUUMED = "they were compacted with older rows, and their first files were vacuumed"
_BLOCK = "_start_of_block"


@dataclass(frozen=True)
class Lake:
    """A table that was named by its path. For Iceberg, that is the path of a metadata file."""

    kind: str
    location: Location


def need_of_spark(request: Request, lake: Lake) -> str | None:
    """Why the format's library cannot read this table, if it cannot."""
    try:
        with library(lake.kind):
            table = _by_library(request, lake)
            table.files(table.version or 0, None)
    except Refused as why:
        return f"{request} is a table in the {lake.kind.title()} format, and {why}"
    return None


def open_table(reader: Reader, request: Request, lake: Lake | None) -> RowSource:
    """With no `lake`, the request names a catalog's table, which may be of any format or a view."""
    lack = f"{request} cannot be read."
    try:
        if isinstance(reader.executor, SparkExecutor):
            try:
                return _on_spark(reader, request, lake)
            except NoJar as error:
                if not lake:
                    raise
                lack = str(error)
        assert lake
        return _parsed(reader, request, lake)
    except Refused as why:
        raise InputError(f"{lack} Without the jar, {why}.") from None
    except NotAppended as why:
        raise InputError(
            f"--append: the rows that {request} gained since the last run cannot be found, because {why}. Run the "
            "task on the whole table, with --overwrite."
        ) from None


def _versions(reader: Reader, kind: str, opened: Any) -> tuple[InputFile, int, int | None]:
    """The table as a run records it, the version to read, and the one that an earlier run read."""
    url, version = opened.url, opened.version
    path = os.path.realpath(inner(url)) if url.startswith(("file:", "/")) else redacted(url).rstrip("/")
    if version is None:
        raise InputError(f"{path} has no rows: nothing was ever written to this table.")
    place = short_hash([path.replace("s3a://", "s3://"), "table"])
    version = reader.pinned.get(place, version)
    table = InputFile(path, "", 0, version, opened.id, kind, f"{opened.id}@{version}", place)
    since = reader.since(table, opened.snapshots if kind == "iceberg" else ()) if reader.since else None
    if since == version:
        raise NothingNew({path: path})
    if kind == "delta" and since is not None and since > version:
        raise NotAppended(f"that run read version {since}, which is later than {version}")
    return table, version, since


# Through the format's library


def _by_library(request: Request, lake: Lake) -> DeltaLibrary | IcebergLibrary:
    if others := [name for name in request.options if name.lower() != VERSION.lower()]:
        raise Refused(f"only Spark knows the option {others[0]}")
    asked = next(map(str, request.options.values()), None)
    kind = DeltaLibrary if lake.kind == "delta" else IcebergLibrary
    return kind(lake.location, asked)


def _parsed(reader: Reader, request: Request, lake: Lake) -> RowSource:
    with library(lake.kind):
        opened = _by_library(request, lake)
    table, version, since = _versions(reader, lake.kind, opened)
    with library(lake.kind):
        columns, files = opened.files(version, since)
    if not files:
        raise InputError(f"{request} has no rows.") if since is None else NothingNew({table.path: table.path})
    if since is not None and not all(file.location.exists() for file in files):
        raise NotAppended(_VACUUMED)
    parser = LakeRows(columns)
    tasks, _ = planned(reader, request, sorted(files, key=lambda file: file.name), parser)
    reading = FileReading(parser, parser.schema.names)
    return replace(file_source(reader, request.partitions, opened.root, tasks, reading), table=table)


# Through Spark


def _on_spark(reader: Reader, request: Request, lake: Lake | None) -> RowSource:
    named = _Named(reader, request, lake)
    frame, opened = named.load(), None
    others = {name.lower() for name in request.options} - {VERSION.lower(), TIME.lower()}
    if not any(map(_OTHER_ROWS.search, others)):
        # A branch, or a table of another's metadata, has no history of its own.
        with suppress(PySparkException):
            kind = lake.kind if lake else named.described().get("Provider", "").lower()
            if kind in LIBRARIES:
                opened = _SparkDelta(named) if kind == "delta" else _SparkIceberg(named)
    if opened is None:
        return as_source(reader, request, frame)
    table, version, since = _versions(reader, kind, opened)
    with briefly(request):
        rows = opened.rows(version) if since is None else opened.added(version, since)
    if rows is None:
        raise NothingNew({table.path: table.path})
    is_rough, rows = _BLOCK in rows.columns, rows.withColumnRenamed(_BLOCK, ADDRESS[1])
    if ADDRESS[0] in rows.columns:  # The file's name is relative to the table, if it lies there.
        above = rf"^(?:{URL})?(?:\Q{inner(opened.url).rstrip('/')}/\E)?"
        rows = rows.withColumn(ADDRESS[0], F.regexp_replace(ADDRESS[0], above, ""))
    source = RowSource(reader.executor, rows, rows.schema, table=table, is_rough=is_rough)
    if partitions := request.partitions:
        return source.numbered().through(lambda frame: frame.repartition(partitions))
    return source


@dataclass(frozen=True)
class _Named:
    """A table as Spark finds it, by its name or by its path."""

    reader: Reader
    request: Request
    lake: Lake | None

    @property
    def path(self) -> str:
        return self.lake.location.for_spark if self.lake else self.request.paths[0]

    def option(self, name: str) -> Any:
        return {key.lower(): value for key, value in self.request.options.items()}.get(name.lower())

    def load(self, **travel: Any) -> DataFrame:
        """As it was asked for, or else with these options for time travel."""
        options = {key: value for key, value in self.request.options.items() if not _OTHER_ROWS.search(key)}
        request = replace(self.request, options=options | travel) if travel else self.request
        kind = self.lake.kind if self.lake else None
        return load(self.reader, request, kind, [self.path, *self.request.paths[1:]])

    def sql(self, command: str) -> DataFrame:
        name = f"delta.`{self.path.replace('`', '``')}`" if self.lake else self.path.removeprefix("table:")
        return session_of(self.reader).sql(f"{command} {name}")

    def described(self) -> dict[str, str]:
        """A column may have the name of a fact, which comes after it."""
        return {row[0]: row[1] for row in self.sql("DESCRIBE TABLE EXTENDED").collect()}

    def latest(self, history: DataFrame, time: str, order: str) -> Any:
        """The last row of a table's history, as of the time that was asked for."""
        if asked := self.option(TIME):
            history = history.where(F.col(time) <= F.lit(asked).cast("timestamp"))
        return history.orderBy(F.desc(order)).first()


def _addressed(frame: DataFrame, kind: str, by_block: bool = False) -> DataFrame:
    """Delta gives a row's index only in some tables. In others, the start of its block in the file must do."""
    if {FILE, "_pos", "_metadata"} & set(frame.columns):  # They hide Spark's own.
        return frame
    if kind == "iceberg":
        return frame.withColumns({ADDRESS[0]: F.col("_file"), ADDRESS[1]: F.col("_pos")})
    if by_block or "row_index" not in frame.select("_metadata.*").columns:
        return frame.withColumns({ADDRESS[0]: _path_of_row(), _BLOCK: F.col("_metadata.file_block_start")})
    return frame.withColumns({ADDRESS[0]: _path_of_row(), ADDRESS[1]: F.col("_metadata.row_index")})


class _SparkDelta:
    def __init__(self, named: _Named) -> None:
        self._named, self._detail = named, named.sql("DESCRIBE DETAIL").collect()[0]
        self.id, self.url, self.version = self._detail.id, self._detail.location, named.option(VERSION)
        if self.version is None:
            history = named.sql("DESCRIBE HISTORY")
            history = history if named.option(TIME) else history.limit(1)
            self.version = named.latest(history, "timestamp", "version").version
        self.version = int(self.version)

    def rows(self, version: int) -> DataFrame:
        return _addressed(self._named.load(versionAsOf=version), "delta")

    def added(self, version: int, since: int) -> DataFrame | None:
        spark, whole = session_of(self._named.reader), self._named.load(versionAsOf=version)
        try:
            log = spark.read.text([self._url(name) for name in delta_log(since, version)], wholetext=True)
            commits = sorted(log.select("_metadata.file_name", "value").collect())
        except PySparkException:
            raise NotAppended("its log no longer goes back that far") from None
        additions = delta_additions(since, (commit for _, commit in commits))
        if not additions:
            return None
        if self._detail.properties.get("delta.columnMapping.mode", "none") != "none":
            return self._filtered(additions, whole)
        # Delta's own source cannot be told which files to read.
        partitions = self._detail.partitionColumns
        files = [file for own in additions.values() for file in own]
        stored = spark.read.schema(StructType([each for each in whole.schema if each.name not in partitions]))
        try:
            rows = stored.option("recursiveFileLookup", True).parquet(*(self._url(f["path"]) for f in files))
        except PySparkException:
            raise NotAppended(_VACUUMED) from None
        of_row, tails = _tails(files)
        values = [(tail, file["partitionValues"]) for tail, file in zip(tails, files, strict=True)]
        known = spark.createDataFrame(values, "_tail string, _values map<string, string>")
        rows = _addressed(rows, "delta").withColumn("_tail", of_row).join(F.broadcast(known), "_tail", "left")
        for name in partitions:
            value = F.nullif(F.col("_values")[name], F.lit(""))
            rows = rows.withColumn(name, value.cast(whole.schema[name].dataType))
        return rows.select(*map(column, whole.columns), *(name for name in ADDRESS if name in rows.columns))

    def _filtered(self, additions: dict[int, Any], whole: DataFrame) -> DataFrame:
        """Only Delta knows the stored names of mapped columns, and it reads every file to find the new ones."""
        frames = []
        for version, files in additions.items():
            frame = self._named.load(versionAsOf=version)
            if frame.dtypes != whole.dtypes[: len(frame.dtypes)]:
                raise NotAppended("its columns changed after a compaction")
            of_row, tails = _tails(files)
            frames.append(_addressed(frame.where(of_row.isin(tails)), "delta", by_block=True))
        return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)

    def _url(self, path: str) -> str:
        return literal(unquote(path) if re.match(URL, path) else f"{self.url}/{unquote(path)}")


def _tails(files: list[Action]) -> tuple[Column, list[str]]:
    """The last parts of a row's path, and of these files' paths. A table's root has several spellings."""
    paths = [inner(unquote(file["path"])).split("/") for file in files]
    depth = min(map(len, paths))
    return F.substring_index(_path_of_row(), "/", -depth), ["/".join(path[-depth:]) for path in paths]


def _path_of_row() -> Column:
    return F.regexp_replace(decoded(F.col("_metadata.file_path")), URL, "")


class _SparkIceberg:
    id = ""

    def __init__(self, named: _Named) -> None:
        self._named, asked = named, named.option(VERSION)
        self.url = named.path.rsplit("/", 2)[0] if named.lake else named.described()["Location"]
        refs = {row.name: row.snapshot_id for row in self._about("refs").collect()}
        if named.option(TIME):
            history = self._about("history")
            self.version = named.latest(history, "made_current_at", "made_current_at").snapshot_id
        else:
            self.version = refs.get("main") if asked is None else refs.get(asked) or int(asked)

    @cached_property
    def snapshots(self) -> Snapshots:
        rows = self._about("snapshots").select("snapshot_id", "parent_id", "operation", "summary").collect()
        return {row[0]: row[1:] for row in rows}

    def _about(self, subject: str) -> DataFrame:
        read, path = session_of(self._named.reader).read, self._named.path
        if self._named.lake:
            return read.format("iceberg").load(f"{path}#{subject}")
        return read.table(f"{path.removeprefix('table:')}.{subject}")

    def rows(self, version: int) -> DataFrame:
        frame = self._named.load(versionAsOf=version)
        if frame.schema != self._named.load().schema:
            # A snapshot has the columns of its own time. A metadata file has the changes made since.
            files = self._about("metadata_log_entries").where(F.col("latest_snapshot_id") == version)
            if newest := files.orderBy(F.desc("timestamp")).first():
                frame = session_of(self._named.reader).read.format("iceberg").load(newest.file)
        return _addressed(frame, "iceberg")

    def added(self, version: int, since: int) -> DataFrame | None:
        if not iceberg_appends(since, version, self.snapshots):
            return None
        frame = self._named.load(**{"start-snapshot-id": since, "end-snapshot-id": version})
        return _addressed(frame, "iceberg")
