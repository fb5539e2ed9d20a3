"""A job's Spark session: start it, send it code and assets, and say plainly why it failed.

Whatever the user has set, in any way, wins over these defaults.
"""

from __future__ import annotations

import atexit
import hashlib
import io
import os
import pickle
import re
import shutil
import socket
import sys
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from subprocess import TimeoutExpired
from typing import Any, TypeVar, cast

import pyarrow as pa
import pyspark
from pyspark import cloudpickle
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from sparkprep import errors
from sparkprep.assets.base import Asset
from sparkprep.errors import NoJavaError, ParameterError
from sparkprep.redaction import short_hash

_STARTING = threading.Lock()
_DEFAULTS = {
    "spark.app.name": "sparkprep",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
}
_LOCAL_DEFAULTS = {
    "spark.ui.enabled": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
    "spark.log.level": "OFF",  # A task's failure comes back as an exception anyway.
}
_NO_JAVA = (
    "Spark needs Java 17 or 21, and none was found. Install it (Debian and Ubuntu: apt install "
    "default-jre-headless; macOS: brew install openjdk@17; conda: conda install openjdk=17), or set JAVA_HOME."
)


def session(master: str | None = None, tables: bool = False, brief: bool = False) -> SparkSession:
    """The running session, or a new one. `master` may be a Spark Connect address, sc://host:port.

    A `brief` one does without the JVM's optimizing compiler, which is half the work of a small job.
    """
    with _STARTING:
        with suppress(PySparkRuntimeError):
            return SparkSession.active()  # This thread's, or else the one that another thread started.
        return _started(master, tables, brief)


def is_running() -> bool:
    with suppress(PySparkRuntimeError):
        return bool(SparkSession.active())
    return getattr(getattr(pyspark, "SparkContext", None), "_active_spark_context", None) is not None


def is_configured() -> bool:
    """Whether spark-submit started this program, or the environment or Spark's configuration names a master."""
    environment = os.environ
    if environment.get("PYSPARK_GATEWAY_PORT") or environment.get("SPARK_REMOTE"):
        return True
    if re.match(r"local|yarn|spark://|k8s://", environment.get("MASTER", "")):
        return True
    settings = [environment.get("PYSPARK_SUBMIT_ARGS", ""), environment.get("SPARK_SUBMIT_OPTS", "")]
    home = environment.get("SPARK_HOME") or pyspark.__path__[0]
    with suppress(OSError):
        defaults = Path(environment.get("SPARK_CONF_DIR") or Path(home, "conf"), "spark-defaults.conf")
        settings += defaults.read_text("latin-1").splitlines()
    return any(re.match(r"[^#]*(--|spark\.)(master|remote)([\s=:]|$)", each) for each in settings)


def _started(master: str | None, tables: bool, brief: bool) -> SparkSession:
    if (master or "").startswith("sc://") or (not master and "SPARK_REMOTE" in os.environ):
        return _connected(master or os.environ["SPARK_REMOTE"])
    from pyspark import SparkConf, SparkContext

    if SparkContext._active_spark_context is not None:  # The user's, whose settings stand.
        return SparkSession.builder.getOrCreate()
    if brief and "Tiered" not in (flags := os.environ.get("SPARK_SUBMIT_OPTS", "")):
        os.environ["SPARK_SUBMIT_OPTS"] = f"-XX:TieredStopAtLevel=1 {flags}".strip()
    if (master or "local").startswith("local"):
        _need_no_host_name()
    with _quiet_start():
        SparkContext._ensure_initialized()  # Only with the JVM up does SparkConf hold the user's settings.
        conf = SparkConf().setMaster(master) if master else SparkConf()
        # Spark's default gives a task one try, so a worker that the system kills would end the job.
        if not master and conf.get("spark.master", "local[*]") == "local[*]":
            conf.setMaster("local[*,2]")
        local = str(conf.get("spark.master")).partition("[")[0] == "local"
        if tables:
            conf.setIfMissing("spark.sql.catalogImplementation", "hive")
        for key, value in (_DEFAULTS | (_LOCAL_DEFAULTS if local else {})).items():
            conf.setIfMissing(key, value)
        spark = SparkSession.builder.config(conf=conf).getOrCreate()
    if server := getattr(spark.sparkContext, "_accumulatorServer", None):
        server.handle_error = lambda *_: None  # When the JVM dies, it would print a traceback of its own.
    if not local and (bundle := _own_code()):
        spark.sparkContext.addPyFile(bundle)
    return spark


def _need_no_host_name() -> None:
    """Spark looks up the machine's own name as it starts, and in many containers and laptops that fails."""
    if "SPARK_LOCAL_IP" in os.environ or "PYSPARK_GATEWAY_PORT" in os.environ:
        return  # The address is given, or the JVM is up. A lookup that fails can take seconds.
    try:
        socket.getaddrinfo(socket.gethostname(), None)
    except (OSError, UnicodeError):
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"


def _connected(address: str) -> SparkSession:
    try:
        spark = SparkSession.builder.remote(address).getOrCreate()
    except ImportError as error:
        why = " ".join(str(error).split())
        raise ParameterError(f"{why} Spark Connect needs: pip install 'pyspark[connect]'.") from None
    if bundle := _own_code():
        spark.addArtifact(bundle, pyfile=True)
    return spark


def _own_code() -> str | None:
    """This package as a zip file for the executors. None if it came from one, which Spark sends itself."""
    if not os.path.isfile(__file__):
        return None
    folder = tempfile.mkdtemp(prefix="sparkprep-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)  # Executors fetch it as they join.
    write_bundle(path := os.path.join(folder, "sparkprep-driver.zip"), EXECUTOR_PACKAGES)
    return path


def use_own_python(spark: Any) -> None:
    """In local mode, workers run the driver's Python unless told otherwise. Spark would take any on the PATH."""
    if "PYSPARK_PYTHON" not in os.environ and not is_connect(spark):
        context = spark.sparkContext
        if context.master.startswith("local"):
            context.pythonExec = sys.executable


@contextmanager
def _quiet_start() -> Iterator[None]:
    """Start the JVM with its standard error in a file. Under spark-submit it is running already."""
    if "PYSPARK_GATEWAY_PORT" in os.environ or os.environ.get("SPARKPREP_DEBUG"):
        yield
        return
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(home, "bin") if home else None):
        raise NoJavaError(_NO_JAVA)
    os.environ.setdefault("SPARK_DRIVER_MEMORY", "4g")
    with tempfile.TemporaryFile() as noise:
        sys.stderr.flush()
        saved = os.dup(2)
        os.dup2(noise.fileno(), 2)
        try:
            yield
        except Exception as error:
            noise.seek(0)
            raise _not_started(noise.read().decode(errors="replace"), error) from None
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def _not_started(noise: str, error: Exception) -> ParameterError:
    lines = [*noise.splitlines(), *str(error).splitlines()]
    causes = [line.removeprefix("Caused by: ") for line in reversed(lines) if line.startswith("Caused by: ")]
    cause = [*causes, *(line for line in lines if "Exception" in line or "Error" in line), str(error)][0]
    way_out = "It needs Java 17 or 21, and a master that it can reach"
    if "InetAddress.getLocalHost" in noise:
        way_out = (
            "This machine's name does not resolve: set SPARK_LOCAL_IP to the address that executors reach"
        )
    return ParameterError(f"Spark did not start: {cause.strip()[:300]}. {way_out}.")


# The error of a Spark task comes back to the driver as itself, without Spark's tracebacks around it.


_OURS = re.compile(r"^\s*sparkprep\.errors\.(\w+): (.*)$", re.MULTILINE)
# A line of Java's or Python's that names an exception. Arrow's are named otherwise.
_THROWN = re.compile(
    r"^\s*(?:Caused by: |: )?((?:[\w$]+\.)*(?:[\w$]*(?:Error|Exception)|Arrow[A-Z]\w+))(?:: (.*))?$",
    re.MULTILINE,
)
_WRAPPERS = re.compile(r"^(?:\(?[\w.$]+(?:Exception|Error)[:)] )*(?:\[[A-Z_.]+\] )?")
_JVM_MEMORY = (
    "the JVM ran out of memory. Raise spark.driver.memory (in local mode, set SPARK_DRIVER_MEMORY=8g or more) "
    "or spark.executor.memory, or use more partitions (--partitions)"
)
_WORKER_MEMORY = "Use fewer cores (--master 'local[2]'), or raise spark.executor.memoryOverhead"
# What is known by its text, wherever that stands in the error. The first match wins.
_KNOWN = {
    r"java\.lang\.OutOfMemoryError": _JVM_MEMORY,
    r"(?:ModuleNotFoundError: |python[\d.]*: )No module named '?([\w.]+)": (
        r"an executor's Python has no module '\1'. Install it on every executor, or set PYSPARK_PYTHON to a "
        "Python that has it"
    ),
    r"(?m)^\s*[\w.]*MemoryError\b": f"a Python worker ran out of memory. {_WORKER_MEMORY}",
    r"Python worker exited unexpectedly": (
        f"a Python worker crashed or was killed, most often for lack of memory. {_WORKER_MEMORY}"
    ),
}
_OUT_OF_MEMORY = 52  # The status with which Spark ends such a JVM.


@contextmanager
def plain_errors() -> Iterator[None]:
    """Wrap any Spark action whose tasks may raise a `SparkPrepError`."""
    try:
        yield
    except errors.SparkPrepError:
        raise
    except Exception as error:
        found = _OURS.findall(str(error))
        if not found:
            raise
        kind, message = found[-1]
        raise getattr(errors, kind)(message) from None


def cause(error: Exception) -> str:
    """What went wrong in Spark, in one line, with the way out where one is known.

    >>> cause(Exception("Job aborted.\\nCaused by: java.io.IOException: Disk full\\nCaused by: java.io.EOFException"))
    'Disk full'
    """
    text = ""
    with suppress(Exception):  # Py4J asks the JVM for the text, and it may be gone.
        text = str(error).replace("\r", "")
    for pattern, meaning in _KNOWN.items():
        if found := re.search(pattern, text):
            return found.expand(meaning)
    if ended := _end_of_jvm(error, text):
        return ended
    thrown = _THROWN.findall(text)
    first = next((line for line in map(str.strip, text.splitlines()) if line), type(error).__name__)
    if re.match(r"\[[A-Z_.]+\] ", first) and "Traceback" not in text and "Caused by" not in text:
        thrown = []  # Spark's own refusal. What follows quotes the query.
    name, said = next(
        (each for each in thrown[::-1] if each[1].strip()), thrown[-1] if thrown else ("", first)
    )
    said = re.split(r" SQLSTATE|; line \d|\. (?=[A-Z])", _WRAPPERS.sub("", said.strip()))[0]
    # Python's messages lean on the name, as in KeyError: 'a', and so do Java's bare paths and hosts.
    named = not said or " " not in said or not name.startswith(("java", "org.", "pyspark"))
    return ": ".join(filter(None, [name.rpartition(".")[2] * named, said]))[:400].rstrip(".; ")


def _end_of_jvm(error: Exception, text: str) -> str | None:
    """Why the JVM that this process started is gone, if it is. The error itself tells only of a lost connection."""
    context = getattr(pyspark, "SparkContext", None)  # A client of Spark Connect may have none.
    process = getattr(getattr(context, "_gateway", None), "proc", None)
    lost = isinstance(error, ConnectionError) or type(error).__name__ in ("Py4JError", "Py4JNetworkError")
    lost |= "SparkContext was shut down" in text or (not text and type(error).__module__.startswith("py4j"))
    if process is None:
        return "the connection to Spark was lost" if isinstance(error, ConnectionError) else None
    with suppress(TimeoutExpired):
        status = process.wait(5 if lost else 0)
        if status == _OUT_OF_MEMORY:
            return _JVM_MEMORY
        if status in (-9, 137):
            return "the JVM was killed, most often by the system for lack of memory. Free some, or use fewer cores"
        return f"the JVM ended with status {status}"
    return None


# Code and large assets, for executors that do not have them


F = TypeVar("F", bound=Callable[..., Any])

# Spark Connect refuses a plan past 128 MiB, and a plan holds a closure for each stage.
ARTIFACT_BYTES = 8 << 20

# What is imported beyond Spark's own needs. Executors render chat templates.
EXECUTOR_PACKAGES = ("sparkprep", "jinja2", "markupsafe")
DRIVER_PACKAGES = (*EXECUTOR_PACKAGES, "click", "rich", *["tomli"] * (sys.version_info < (3, 11)))


def is_connect(spark: Any) -> bool:
    return "connect" in type(spark).__module__


def write_bundle(path: str | os.PathLike[str], packages: Sequence[str]) -> None:
    """Zip these packages, as `--py-files` takes them. Compiled parts cannot load from there, and stay out."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for package in packages:
            folder = Path(import_module(package).__path__[0])
            for file in sorted(folder.rglob("*")):
                if "__pycache__" not in file.parts and file.suffix not in (".so", ".pyd"):
                    archive.write(file, file.relative_to(folder.parent))


def shipped(function: F, spark: Any) -> F:
    """`function`, for a UDF. Over Spark Connect, its large assets are uploaded once and travel by name.

    Classic Spark needs no help: it broadcasts a large closure, so each executor fetches it once a job.
    """
    if not is_connect(spark):
        return function
    uploaded = vars(spark).setdefault("_sparkprep_uploaded", set())

    class Pickler(cloudpickle.CloudPickler):
        def persistent_id(self, value: Any) -> tuple[type[Asset], str] | None:
            if not isinstance(value, Asset) or value.table.nbytes < ARTIFACT_BYTES:
                return None
            if (name := f"{value.name}.arrow") not in uploaded:
                with tempfile.TemporaryDirectory() as folder:
                    Path(folder, name).write_bytes(value.data)
                    spark.addArtifact(os.path.join(folder, name), file=True)
                uploaded.add(name)
            return type(value), name  # Unpickling the class imports it, which registers its kind.

    pickled = io.BytesIO()
    Pickler(pickled).dump(function)
    return cast(F, _Shipped(pickled.getvalue()))


@dataclass(frozen=True)
class _Shipped:
    pickled: bytes

    def __call__(self, batches: Any) -> Any:
        return _Unpickler(io.BytesIO(self.pickled)).load()(batches)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, sent: tuple[type[Asset], str]) -> Asset:
        from pyspark import SparkFiles

        return _mapped(SparkFiles.get(sent[1]))


@lru_cache(maxsize=8)
def _mapped(path: str) -> Asset:
    """The workers of an executor share the file's pages."""
    with pa.memory_map(path) as file:
        return Asset.from_bytes(file.read_buffer())


class ModelFiles:
    """Files that the driver has. A Spark task finds them among the files that its job was sent."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._paths = {file.name: str(file.resolve()) for file in files}
        self.mark = short_hash([_content(path, os.stat(path).st_mtime_ns) for path in self._paths.values()])

    def send(self, spark: Any) -> None:
        if self.mark in (sent := vars(spark).setdefault("_sparkprep_uploaded", set())):
            return
        folder = Path(tempfile.mkdtemp(prefix="sparkprep-"))  # Spark serves them from there while it runs.
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        for name, path in self._paths.items():
            (link := folder / f"{self.mark}-{name}").symlink_to(path)
            if is_connect(spark):
                spark.addArtifact(str(link), file=True)
            else:
                spark.sparkContext.addFile(link.as_uri())
        sent.add(self.mark)

    def here(self) -> tuple[tuple[str, str], ...]:
        """Each file's name, and its path on this machine."""
        from pyspark import SparkFiles, TaskContext

        if TaskContext.get() is None:
            return tuple(self._paths.items())
        return tuple((name, SparkFiles.get(f"{self.mark}-{name}")) for name in self._paths)


@lru_cache(maxsize=64)
def _content(path: str, modified: int) -> str:
    with pa.memory_map(path) as file:
        return hashlib.sha256(file.read_buffer()).hexdigest()
