"""Hadoop's file systems as pyarrow's, with the settings and credentials of the driver's Spark session.

The driver calls Spark's own JVM. A Python worker has no connection to its executor's JVM, so it starts a small
one with the same jars. File contents pass through a temporary file, since Py4J would encode them as text.
"""

from __future__ import annotations

import io
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

import pyarrow as pa
import pyspark
from py4j.java_gateway import GatewayParameters, JavaGateway
from py4j.protocol import Py4JJavaError
from pyarrow import fs
from pyspark import SparkConf, SparkFiles, TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkprep.jvm.process import gateway, starting

_PIECE_BYTES = 4 << 20
_CONNECTING = threading.Lock()
_ERRORS: dict[str, type[OSError]] = {
    "FileNotFoundException": FileNotFoundError,
    "AccessControlException": PermissionError,
    "AccessDeniedException": PermissionError,
}


def file_system(scheme: str, host: str) -> fs.FileSystem:
    """It raises OSError if Spark has no jar for this scheme."""
    with nullcontext() if gateway() else starting(local=True):
        jvm, spark = gateway().jvm, SparkSession._instantiatedSession
    if spark:
        conf = spark._jsparkSession.sessionState().newHadoopConf()
    else:
        conf = jvm.org.apache.spark.deploy.SparkHadoopUtil.get().newConfiguration(SparkConf()._jconf)
    with _os_errors():
        jvm.org.apache.hadoop.fs.FileSystem.getFileSystemClass(scheme, conf)  # This also reads hdfs-site.xml.
        conf.writeXml(text := jvm.java.io.StringWriter())
        user = jvm.org.apache.hadoop.security.UserGroupInformation.getCurrentUser().getShortUserName()
    settings = sorted(
        (each.findtext("name", ""), each.findtext("value", ""))
        for each in ElementTree.fromstring(text.toString())
        if not each.findtext("source", "").endswith("-default.xml")
    )
    own = tuple(pair for pair in settings if not pair[0].startswith(("spark.", "yarn.", "mapreduce.")))
    java = Java(jvm.System.getProperty("java.home"), _class_path(jvm), user, os.getpid())
    return fs.PyFileSystem(HadoopFiles(f"{scheme}://{host}", own, java))


def _class_path(jvm: Any) -> str:
    conf = SparkConf()
    jars = f"{conf.get('spark.jars', '')},{conf.get('spark.repl.local.jars', '')}".split(",")
    entries = [conf.get("spark.executor.extraClassPath"), jvm.System.getProperty("java.class.path")]
    entries += [unquote(jar.removeprefix("file:").removeprefix("local:")) for jar in jars]
    return os.pathsep.join(filter(None, entries))


@dataclass(frozen=True)
class Java:
    """How the driver's JVM was started. Another machine may have its files elsewhere."""

    home: str
    class_path: str
    user: str
    driver: int  # Its Python's process id. A forked child must not share that connection.

    def started(self) -> JavaGateway:
        """A new JVM, which listens on loopback, wants a token, and ends with this process."""
        folders = [os.path.join(os.environ.get("SPARK_HOME") or pyspark.__path__[0], "jars")]
        if TaskContext.get():  # The job's --jars are in one of these.
            folders += [os.getcwd(), SparkFiles.getRootDirectory()]
        entries = [os.environ.get("CLASSPATH"), self.class_path, *(f"{folder}/*" for folder in folders)]
        homes = [self.home, os.environ.get("JAVA_HOME", self.home)]
        java = shutil.which("java", path=os.pathsep.join(os.path.join(home, "bin") for home in homes))
        command = [
            java or "java",
            "-Xms16m",
            "-Xmx512m",
            "-XX:+UseSerialGC",
            f"-DHADOOP_USER_NAME={self.user}",
        ]
        command += ["py4j.GatewayServer", "--die-on-broken-pipe", "--enable-auth", "0"]
        process: Any = subprocess.Popen(
            command,
            env=os.environ | {"CLASSPATH": os.pathsep.join(filter(None, entries))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        line = ""
        with process.stdout as lines:
            for line in map(str.strip, lines):
                if line.isdecimal():
                    address = GatewayParameters(port=int(line), auth_token=next(lines).strip())
                    return JavaGateway(gateway_parameters=address, java_process=process)
        raise OSError(f"Java did not start for Hadoop's client: {line}")


@cache
def _gateway(java: Java, process: int) -> JavaGateway:
    return gateway() if process == java.driver and gateway() else java.started()


class _Client:
    """The Java objects for one file system, in one process."""

    def __init__(self, files: HadoopFiles, process: int) -> None:
        self.gateway = _gateway(files.java, process)
        self.jvm, self.package = self.gateway.jvm, self.gateway.jvm.org.apache.hadoop.fs
        self.conf = self.jvm.org.apache.hadoop.conf.Configuration()
        for name, value in files.settings:
            self.conf.set(name, value)
        if self.gateway is not gateway():  # Spark has done this for its own JVM.
            self.jvm.org.apache.hadoop.security.UserGroupInformation.setConfiguration(self.conf)
        self.Path, self.streams = self.package.Path, self.jvm.org.apache.commons.io.IOUtils
        self.Source, self.Sink = self.jvm.java.io.FileInputStream, self.jvm.java.io.FileOutputStream
        self.fs = self.package.FileSystem.newInstance(self.Path(f"{files.root}/").toUri(), self.conf)
        self.root = self.fs.getUri().toString().rstrip("/")  # With the default host, if the path has none.


_client = cache(_Client)


@contextmanager
def _os_errors() -> Iterator[None]:
    try:
        yield
    except Py4JJavaError as error:
        name, _, message = error.java_exception.toString().partition(": ")
        kind = _ERRORS.get(name.rpartition(".")[2], OSError)
        raise kind((message or name).partition("\n")[0][:400]) from None
    except PySparkException as error:  # PySpark converts some of Java's, such as that for an unknown host.
        raise OSError(str(error)) from None


@dataclass(frozen=True)
class HadoopFiles(fs.FileSystemHandler):
    """It pickles, for the tasks. `settings` may hold keys."""

    root: str  # The scheme and the host.
    settings: tuple[tuple[str, str], ...] = field(repr=False)
    java: Java

    @contextmanager
    def _at(self, *paths: str) -> Iterator[tuple[Any, ...]]:
        """The client, and these paths as Hadoop's."""
        with _os_errors():
            with _CONNECTING:
                client = _client(self, os.getpid())
            yield client, *(client.Path(f"{client.root}/{path.lstrip('/')}") for path in paths)

    def get_type_name(self) -> str:
        return f"hadoop:{self.root.partition(':')[0]}"

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: list[str]) -> list[fs.FileInfo]:
        return [*map(self._info, paths)]

    def _info(self, path: str) -> fs.FileInfo:
        with suppress(FileNotFoundError), self._at(path) as (client, file):
            return _described(path, client.fs.getFileStatus(file))
        return fs.FileInfo(path, fs.FileType.NotFound)

    def get_file_info_selector(self, selector: fs.FileSelector) -> list[fs.FileInfo]:
        base = selector.base_dir
        try:
            with self._at(base) as (client, folder):
                statuses = list(client.fs.listStatus(folder))
        except FileNotFoundError:
            if selector.allow_not_found:
                return []
            raise
        found = [_described(f"{base}/{each.getPath().getName()}", each) for each in statuses]
        for info in [info for info in found if selector.recursive and not info.is_file]:
            found += self.get_file_info_selector(fs.FileSelector(info.path, True, True))
        return found

    def create_dir(self, path: str, recursive: bool) -> None:
        with self._at(path) as (client, folder):
            client.fs.mkdirs(folder)

    def delete_dir(self, path: str, recursive: bool = True) -> None:
        with self._at(path) as (client, file):
            if not client.fs.delete(file, recursive):
                raise OSError(f"{path} was not deleted")

    def delete_file(self, path: str) -> None:
        self.delete_dir(path, recursive=False)

    def move(self, source: str, target: str) -> None:
        """Only HDFS renames onto a file. Deleting that file first could leave a dataset without a manifest."""
        with self._at(source, target) as (client, old, new):
            if self.root.startswith(("hdfs:", "viewfs:")):
                rename = getattr(client.package, "Options$Rename")
                options = client.gateway.new_array(rename, 1)
                options[0] = rename.OVERWRITE
                client.package.FileContext.getFileContext(client.fs.getUri(), client.conf).rename(
                    old, new, options
                )
            elif client.fs.exists(new):
                with self.open_input_file(source) as file:
                    data = file.read()
                with self.open_output_stream(target, None) as file:
                    file.write(data)
                self.delete_file(source)
            elif not client.fs.rename(old, new):
                raise OSError(f"{source} was not renamed")

    def open_input_file(self, path: str) -> pa.NativeFile:
        with self._at(path) as (client, file):
            size = client.fs.getFileStatus(file).getLen()
            return pa.PythonFile(_Stream(client, client.fs.open(file), size), "r")

    open_input_stream = open_input_file

    def open_output_stream(self, path: str, metadata: Any) -> pa.NativeFile:
        with self._at(path) as (client, file):
            return pa.PythonFile(
                io.BufferedWriter(_Stream(client, client.fs.create(file)), _PIECE_BYTES), "w"
            )

    def _unused(self, *arguments: Any) -> None:
        raise NotImplementedError

    copy_file = delete_dir_contents = delete_root_dir_contents = open_append_stream = _unused


def _described(path: str, status: Any) -> fs.FileInfo:
    kind = fs.FileType.Directory if status.isDirectory() else fs.FileType.File
    return fs.FileInfo(path, kind, size=status.getLen(), mtime_ns=status.getModificationTime() * 10**6)


class _Stream(io.RawIOBase):
    """One of Hadoop's streams, to read `size` bytes from, or to write to."""

    def __init__(self, client: _Client, stream: Any, size: int = 0) -> None:
        self._client, self._stream, self._size, self._position = client, stream, size, 0

    def readable(self) -> bool:
        return True

    seekable = writable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._position
        if (size := left if size < 0 else min(size, left)) <= 0:
            return b""
        with _os_errors(), tempfile.NamedTemporaryFile() as piece:
            self._stream.seek(self._position)
            with closing(self._client.Sink(piece.name)) as sink:
                if self._client.streams.copyLarge(self._stream, sink, 0, size) < size:
                    raise OSError("the file has become shorter")
            self._position += size
            return piece.read()

    def write(self, data: Any) -> int:
        with _os_errors(), tempfile.NamedTemporaryFile() as piece:
            size = piece.write(data)
            piece.flush()
            with closing(self._client.Source(piece.name)) as source:
                self._client.streams.copyLarge(source, self._stream)
        self._position += size
        return size

    def close(self) -> None:
        if not self.closed:
            super().close()
            with _os_errors():
                self._stream.close()
