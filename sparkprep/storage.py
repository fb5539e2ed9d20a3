"""Paths on any file system that pyarrow opens."""

from __future__ import annotations

import errno
import os
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import parse_qs

import pyarrow as pa
from pyarrow import fs

from sparkprep.errors import ParameterError
from sparkprep.redaction import redacted

PathLike = str | os.PathLike[str]
T = TypeVar("T")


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
        if "://" not in shown:
            return cls(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(shown)), shown)
        uri = shown.replace("s3a://", "s3://", 1)  # Hadoop's name for S3 is s3a.
        try:
            filesystem, inner = fs.FileSystem.from_uri(uri)
        except (pa.ArrowException, OSError) as error:
            raise ParameterError(f"{shown}: pyarrow cannot open this location ({error}).") from None
        return cls(filesystem, inner.rstrip("/"), shown)

    def __truediv__(self, name: str) -> Location:
        base, mark, query = self.shown.partition("?") if "://" in self.shown else (self.shown, "", "")
        return Location(self.filesystem, f"{self.path}/{name}", f"{base.rstrip('/')}/{name}{mark}{query}")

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
        return self._kind in ("local", "hdfs")

    @property
    def is_object_store(self) -> bool:
        """Such a store has no real folders. It moves a file by copying it on the server, then deleting it."""
        return self._kind in ("s3", "gcs")

    @property
    def for_spark(self) -> str:
        """The same place as Spark's own readers and writers name it."""
        return f"file://{self.path}" if self.is_local else self.shown.partition("?")[0]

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
        query = parse_qs(self.shown.partition("?")[2]) if not self.is_local else {}
        return query.get("endpoint_override", [""])[0].rpartition("/")[2]

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def files(self) -> dict[str, fs.FileInfo]:
        """Every file below this folder, by its relative path."""
        found = self.filesystem.get_file_info(
            fs.FileSelector(self.path, allow_not_found=True, recursive=True)
        )
        return {info.path[len(self.path) :].lstrip("/"): info for info in found if info.is_file}

    def read(self) -> pa.Buffer:
        """The whole file. It is copied: a map would kill the process once the file was written over."""
        with self.filesystem.open_input_file(self.path) as file:
            return file.read_buffer()

    def create(self) -> pa.NativeFile:
        """Open for writing, as is: no compression is inferred from the name."""
        return self._with_folder(lambda: self.filesystem.open_output_stream(self.path, compression=None))

    def write(self, data: bytes | pa.Buffer) -> None:
        """Replace the file in one step: a reader sees the old content or the new."""
        draft = Location(self.filesystem, f"{self.path}.{uuid.uuid4().hex[:8]}.tmp", self.shown)
        try:
            with draft.create() as file:
                file.write(data)
            draft.move(self)
        except BaseException:
            with suppress(OSError):
                self.filesystem.delete_file(draft.path)
            raise

    def move(self, target: Location) -> None:
        target._with_folder(lambda: self.filesystem.move(self.path, target.path), self.exists)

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

    def _with_folder(self, make: Callable[[], T], possible: Callable[[], bool] = lambda: True) -> T:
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
