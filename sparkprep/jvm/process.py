"""Spark's JVM: whether the user has set one up, and starting it quietly."""

from __future__ import annotations

import os
import re
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyspark

from sparkprep.errors import NoJavaError, ParameterError

_NO_JAVA = (
    "Spark needs Java 17 or 21, and none was found. Install it (Debian and Ubuntu: apt install "
    "default-jre-headless; macOS: brew install openjdk@17; conda: conda install openjdk=17), or set JAVA_HOME."
)


def gateway() -> Any:
    """The connection to Spark's JVM, if this process has one. A client of Spark Connect has no such class."""
    return getattr(getattr(pyspark, "SparkContext", None), "_gateway", None)


def is_configured() -> bool:
    """Whether spark-submit started this program, or the environment or Spark's configuration names a master."""
    if os.environ.get("PYSPARK_GATEWAY_PORT") or os.environ.get("SPARK_REMOTE"):
        return True
    if re.match(r"local|yarn|spark://|k8s://", os.environ.get("MASTER", "")):
        return True
    return _has_setting(r"(--|spark\.)(master|remote)([\s=:]|$)")


def is_remote() -> bool:
    """Whether this is a client of Spark Connect, which cannot reach its session's JVM."""
    return "SPARK_REMOTE" in os.environ or "SPARK_CONNECT_MODE_ENABLED" in os.environ


def has_hadoop_settings() -> bool:
    """Whether Hadoop may hold credentials for a store that pyarrow also opens."""
    if gateway() or os.environ.get("HADOOP_CONF_DIR") or os.environ.get("PYSPARK_GATEWAY_PORT"):
        return True
    return _has_setting(r"spark\.hadoop\.fs\.")


def is_in_container() -> bool:
    """Whether this driver runs in cluster mode, in which its working folder is deleted when it ends."""
    pyspark.SparkContext._ensure_initialized()
    conf = pyspark.SparkConf()
    # In a pod, the driver is submitted again as a client.
    is_pod = conf.contains("spark.kubernetes.submitInDriver")
    return is_pod or conf.get("spark.submit.deployMode") == "cluster"


def _has_setting(pattern: str) -> bool:
    settings = [os.environ.get("PYSPARK_SUBMIT_ARGS", ""), os.environ.get("SPARK_SUBMIT_OPTS", "")]
    home = os.environ.get("SPARK_HOME") or pyspark.__path__[0]
    with suppress(OSError):
        defaults = Path(os.environ.get("SPARK_CONF_DIR") or Path(home, "conf"), "spark-defaults.conf")
        settings += defaults.read_text("latin-1").splitlines()
    return any(re.match(f"[^#]*{pattern}", each) for each in settings)


@contextmanager
def starting(local: bool) -> Iterator[None]:
    """Start the JVM, with its standard error in a file. A failure within the block is explained from that file."""
    if local:
        _need_no_host_name()
    if "PYSPARK_GATEWAY_PORT" in os.environ or os.environ.get("SPARKPREP_DEBUG"):
        pyspark.SparkContext._ensure_initialized()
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
            pyspark.SparkContext._ensure_initialized()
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


def _need_no_host_name() -> None:
    """Spark looks up the machine's own name as it starts, and in many containers and laptops that fails."""
    if "SPARK_LOCAL_IP" in os.environ or "PYSPARK_GATEWAY_PORT" in os.environ:
        return  # The address is given, or the JVM is up. A lookup that fails can take seconds.
    try:
        socket.getaddrinfo(socket.gethostname(), None)
    except (OSError, UnicodeError):
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
