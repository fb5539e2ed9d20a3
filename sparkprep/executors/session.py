"""Start Spark for a job. Whatever the user has set, in any way, wins over these defaults."""

from __future__ import annotations

import atexit
import os
import re
import shutil
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyspark
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from sparkprep.errors import NoJavaError, ParameterError
from sparkprep.executors.shipping import EXECUTOR_PACKAGES, is_connect, write_bundle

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
        defaults = _DEFAULTS | (_LOCAL_DEFAULTS if local else {})
        for key, value in (
            defaults | ({"spark.sql.catalogImplementation": "hive"} if tables else {})
        ).items():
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
    if not shutil.which(
        "java", path=os.path.join(home, "bin") if (home := os.environ.get("JAVA_HOME")) else None
    ):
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
