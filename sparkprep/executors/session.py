"""Start a job's Spark session. Whatever the user has set, in any way, wins over the defaults here."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress
from typing import Any

import pyspark
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from sparkprep.errors import ParameterError
from sparkprep.executors.shipping import is_connect, own_code
from sparkprep.jvm.process import starting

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


def _started(master: str | None, tables: bool, brief: bool) -> SparkSession:
    if (master or "").startswith("sc://") or (not master and "SPARK_REMOTE" in os.environ):
        return _connected(master or os.environ["SPARK_REMOTE"])
    from pyspark import SparkConf, SparkContext

    if SparkContext._active_spark_context is not None:  # The user's, whose settings stand.
        return SparkSession.builder.getOrCreate()
    if brief and "Tiered" not in (flags := os.environ.get("SPARK_SUBMIT_OPTS", "")):
        os.environ["SPARK_SUBMIT_OPTS"] = f"-XX:TieredStopAtLevel=1 {flags}".strip()
    # Only with the JVM up does SparkConf hold the user's settings.
    with starting(local=(master or "local").startswith("local")):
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
    if not local and (bundle := own_code()):
        spark.sparkContext.addPyFile(bundle)
    return spark


def _connected(address: str) -> SparkSession:
    try:
        spark = SparkSession.builder.remote(address).getOrCreate()
    except ImportError as error:
        why = " ".join(str(error).split())
        raise ParameterError(f"{why} Spark Connect needs: pip install 'pyspark[connect]'.") from None
    if bundle := own_code():
        spark.addArtifact(bundle, pyfile=True)
    return spark


def use_own_python(spark: Any) -> None:
    """In local mode, workers run the driver's Python unless told otherwise. Spark would take any on the PATH."""
    if "PYSPARK_PYTHON" not in os.environ and not is_connect(spark):
        context = spark.sparkContext
        if context.master.startswith("local"):
            context.pythonExec = sys.executable
