"""Sail, a Spark Connect server that needs no Java and runs inside this process, and how it differs from Spark."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import pyspark
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from sparkprep.errors import ParameterError
from sparkprep.spark.session.threads import cancel_tasks

INSTALL = "pip install 'sparkprep[sail]'"
# These win over the environment. Sail's other modes open more ports.
_SETTINGS = {
    "SAIL_MODE": "local",
    "SAIL_TELEMETRY__EXPORT_TRACES": "false",
    "SAIL_TELEMETRY__EXPORT_METRICS": "false",
    "SAIL_TELEMETRY__EXPORT_LOGS": "false",
    "SAIL_SPARK__SESSION_TIMEOUT_SECS": str(30 * 24 * 3600),
}
_running = ExitStack()


def is_sail(spark: Any) -> bool:
    """Whether Sail may be serving this session from this process. What is done for Sail is right on Spark too."""
    return "pysail" in sys.modules and "connect" in type(spark).__module__


def start() -> SparkSession:
    """A session on a new server, which listens on loopback until `stop`, or until the program ends."""
    try:
        from pysail.spark import SparkConnectServer
    except ImportError:
        raise ParameterError(f"--master sail needs the pysail package. Run: {INSTALL}") from None
    if not pyspark.__version__.startswith("4.2."):
        raise ParameterError(f"--master sail needs pyspark 4.2, not {pyspark.__version__}. Run: {INSTALL}")
    try:
        from pyspark.sql.connect.client import DefaultChannelBuilder
    except ImportError:
        raise ParameterError(f"--master sail needs Spark Connect's client. Run: {INSTALL}") from None
    stop()
    quiet = {} if os.environ.get("SPARKPREP_DEBUG") else {"RUST_LOG": os.environ.get("RUST_LOG", "off")}
    with _environment(_SETTINGS | quiet):
        server = SparkConnectServer("127.0.0.1", 0)
        server.start()
    _running.callback(cancel_tasks)
    _running.callback(server.stop)
    atexit.register(stop)
    _running.callback(atexit.unregister, stop)
    # While this is set, pyspark's functions build plans for Spark Connect, and not for a JVM.
    _running.enter_context(_environment({"SPARK_CONNECT_MODE_ENABLED": "1"}))
    _, port = server.listening_address
    # gRPC would send even a loopback connection through the environment's proxy.
    channel = DefaultChannelBuilder(f"sc://127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
    from pyspark.sql.connect.session import SparkSession as ConnectSession

    spark: Any = ConnectSession.builder.channelBuilder(channel).create()
    _running.callback(spark.stop)
    return spark


def stop() -> None:
    """End the session and the server that `start` made, if there are any."""
    _running.close()


def check_io(spark: Any, io: str) -> None:
    if io == "spark" and is_sail(spark):
        raise ParameterError(
            "--io spark uses Hadoop's file systems, which Sail does not have. Leave it out, or run on Spark."
        )


def keep_sorted(frame: DataFrame, *names: str, then: Sequence[str] = ()) -> DataFrame:
    """`sortWithinPartitions`, for a frame that is partitioned by `names` and goes to `mapInArrow`.

    Sail drops a sort that no operator of its own needs. A window needs one, so there the rows gain a column.
    """
    if not is_sail(frame.sparkSession):
        return frame.sortWithinPartitions(*names, *then)
    return frame.withColumn("_sorted", F.row_number().over(Window.partitionBy(*names).orderBy(*names, *then)))


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
