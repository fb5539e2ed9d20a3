"""Paths on any file system that pyarrow or Hadoop opens."""

from __future__ import annotations

import errno
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any
from urllib.parse import parse_qs, quote

import pyarrow as pa
from pyarrow import fs

from sparkprep.errors import DatasetError, NoJavaError, ParameterError, status_of
from sparkprep.redaction import redacted

PathLike = str | os.PathLike[str]

S3_COPY_BYTES = 5 << 30  # The most that S3 copies in one request.
ONLY_HADOOP = re.compile(r"(wasbs?|adl|dbfs|s3n|oss|cosn?|obs|s?webhdfs|o3fs|ofs|har|alluxio):/")
_URL = re.compile(r"(?s)([A-Za-z][\w+.-]+):(?://([^/]*)|(?=/))(.*?)")


def split_query(path: str) -> tuple[str, str]:
    """In a URL, only KEY=VALUE after a question mark starts the options. Any other mark is part of a name.

    >>> split_query("s3://bucket/a?.txt?region=x"), split_query("a?b=c")
    (('s3://bucket/a?.txt', '?region=x'), ('a?b=c', ''))
    """
    found = re.fullmatch(r"(?s)([\w+.-]+:/.*?)(\?\w+=.*)", path)
    return (found[1], found[2]) if found else (path, "")


@dataclass(frozen=True)
class Location:
    """A file or folder. It pickles, so an executor can open what the driver named."""

    filesystem: fs.FileSystem
    path: str
    shown: str  # As the user wrote it, for messages.

    @classmethod
    def of(cls, path: PathLike | Location, filesystem: fs.FileSystem | None = None) -> Location:
        if isinstance(path, Location):
            return path
        shown = os.fspath(path)
        if filesystem is not None:
            handler = getattr(filesystem, "handler", None)
            # fsspec lists files under its own spelling of a path, such as the absolute one.
            inner = handler.fs._strip_protocol(shown) if isinstance(handler, fs.FSSpecHandler) else shown
            return cls(filesystem, inner.rstrip("/"), shown)
        base, query = split_query(_mounted(shown))
        if not (url := _URL.fullmatch(base)):
            return cls(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(base)), shown)
        scheme, host, inner = url.groups("")
        if not query and not re.search(":.*@", host) and (hadoop := _hadoop(scheme, host, shown)):
            return cls(hadoop, inner.rstrip("/"), shown)
        # As in Spark, a path is taken as it is spelled. Only a file's URL may have escapes, as from `as_uri`.
        inner = quote(inner, "/:@%" if scheme == "file" else "/:@")
        try:
            filesystem, inner = fs.FileSystem.from_uri(
                f"{scheme.replace('s3a', 's3')}://{host}{inner}{query}"
            )
        except (pa.ArrowException, OSError) as error:
            raise ParameterError(f"{shown}: pyarrow cannot open this location ({error}).") from None
        return cls(filesystem, inner.rstrip("/"), shown)

    def __truediv__(self, name: str) -> Location:
        base, query = split_query(self.shown)
        return Location(self.filesystem, f"{self.path}/{name}", f"{base.rstrip('/')}/{name}{query}")

    def __str__(self) -> str:
        return redacted(self.shown)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def _kind(self) -> str:
        base = self.filesystem
        while isinstance(base, fs.SubTreeFileSystem):
            base = base.base_fs
        return str(base.type_name)

    @property
    def has_atomic_rename(self) -> bool:
        return self._kind in ("local", "py::hadoop:hdfs", "py::hadoop:viewfs")

    @property
    def is_object_store(self) -> bool:
        """Such a store has no real folders. It moves a file by copying it on the server, then deleting it."""
        return self._kind in ("s3", "gcs")

    @property
    def for_spark(self) -> str:
        """The same place as Spark's own readers and writers name it."""
        return f"file://{self.path}" if self.is_local else split_query(self.shown)[0]

    @property
    def qualified(self) -> str:
        """A path that tells stores, hosts and buckets apart. It holds no credentials.

        >>> Location(None, "/a", "s3a://key:secret@bucket/a?endpoint_override=store:9000").qualified
        '/s3:store:9000/bucket/a'
        """
        url = None if self.is_local else re.fullmatch(r"(?s)(\w\w+):/+(.*?)/*(\?\w+=.*)?", str(self))
        if not url or url[1] == "file":
            return f"/{self.path.lstrip('/')}"
        return f"/{url[1].replace('s3a', 's3')}:{self.endpoint}/{url[2]}"

    @property
    def endpoint(self) -> str:
        """The host of the object store, if the URL names one beside the bucket."""
        query = parse_qs(split_query(self.shown)[1][1:])
        return query.get("endpoint_override", [""])[0].rpartition("/")[2]

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def files(self) -> dict[str, fs.FileInfo]:
        """Every file below this folder, by its relative path."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, True, recursive=True))
        return {info.path[len(self.path) :].lstrip("/"): info for info in found if info.is_file}

    def children(self) -> dict[str, fs.FileInfo]:
        """The files and folders in this folder, by name."""
        if self._kind == "gcs":  # Its plain listing leaves out the folders that have no marker.
            files = self.files()
            folder = fs.FileInfo("", fs.FileType.Directory)
            return {top: files.get(top, folder) for top in (name.partition("/")[0] for name in files)}
        return {
            info.base_name: info for info in self.filesystem.get_file_info(fs.FileSelector(self.path, True))
        }

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)

    def read(self) -> pa.Buffer:
        """The whole file. It is copied: a map would kill the process once the file was written over."""
        with self.open() as file:
            return file.read_buffer()

    def put(self, data: bytes | pa.Buffer) -> None:
        """Write a new file. A reader may see a part of it."""
        with self.create() as file:
            file.write(data)

    def create(self) -> pa.NativeFile:
        """Open for writing, as is: no compression is inferred from the name."""
        return self._with_folder(lambda: self.filesystem.open_output_stream(self.path, compression=None))

    def write(self, data: bytes | pa.Buffer) -> None:
        """Replace the file in one step: a reader sees the old content or the new."""
        draft = Location(self.filesystem, f"{self.path}.{uuid.uuid4().hex[:8]}.tmp", self.shown)
        try:
            draft.put(data)
            draft.move(self)
        except BaseException:
            with suppress(OSError):
                draft.delete()
            raise

    def move(self, target: Location) -> None:
        target._with_folder(lambda: self._move(target), self.exists)

    def _move(self, target: Location) -> None:
        if self._kind == "s3" and (self.info().size or 0) > S3_COPY_BYTES:
            try:
                with self.open() as source, target.create() as copy:
                    shutil.copyfileobj(source, copy, 64 << 20)
            except BaseException:
                target.delete()  # Closing it has stored a part.
                raise
        else:
            try:
                return self.filesystem.move(self.path, target.path)
            except pa.ArrowNotImplementedError:  # Azure, without a hierarchical namespace.
                self.filesystem.copy_file(self.path, target.path)
        self.delete()

    def delete(self, folder: bool = False) -> None:
        """Delete this file, or this folder with its contents. One that is missing is no error."""
        try:
            (self.filesystem.delete_dir if folder else self.filesystem.delete_file)(self.path)
        except OSError as error:  # HDFS does not always say that a missing file is the cause.
            if not isinstance(error, FileNotFoundError) and self.exists():
                raise

    def sync(self) -> None:
        """Wait until a local file, or a local folder's list of names, would survive a power cut."""
        if not self.is_local or os.name != "posix":
            return
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):  # Some mounts cannot sync.
                raise
        finally:
            os.close(descriptor)

    def _with_folder(self, make: Callable[[], Any], possible: Callable[[], bool] = lambda: True) -> Any:
        """Make this file. Elsewhere than on a local disk, its folder is made only once that has failed."""
        if self.is_local:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            return make()
        try:
            return make()
        except OSError:
            if self.is_object_store or not possible():
                raise
        self.filesystem.create_dir(self.path.rpartition("/")[0])
        return make()


@contextmanager
def storage_errors(root: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
        raise DatasetError(
            f"{root} cannot be written ({cause}). Check that it can be reached, its space and its permissions.",
            status_of(error),
        ) from None


def _mounted(path: str) -> str:
    """Databricks mounts its file system and its volumes on every machine."""
    if path.startswith("dbfs:/") and os.path.isdir("/dbfs"):
        inner = path.removeprefix("dbfs:").lstrip("/")
        return f"/{inner}" if inner.startswith("Volumes/") else f"/dbfs/{inner}"
    return path


def _hadoop(scheme: str, host: str, shown: str) -> fs.FileSystem | None:
    """None leaves the path to pyarrow. A store that both know is Hadoop's if Spark is set up with a jar for it."""
    if scheme in ("file", "s3", "gcs", "http", "https") or not find_spec("pyspark"):
        return None
    from sparkprep.jvm import process

    needed = scheme in ("hdfs", "viewfs") or ONLY_HADOOP.match(shown)
    if process.is_remote() or not (needed or process.has_hadoop_settings()):
        return None
    from sparkprep.jvm.hadoop import file_system

    try:
        return file_system(scheme, host)
    except (OSError, NoJavaError) as error:
        if needed:
            raise ParameterError(
                f"{shown} needs Spark's JVM, with Hadoop's jar for {scheme}: {error}"
            ) from None
    return None
