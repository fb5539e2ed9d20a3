import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from pyspark.errors import AnalysisException

from sparkprep.executors.failures import cause
from sparkprep.executors.session import session
from sparkprep.executors.spark import SparkExecutor


def test_a_second_thread_gets_the_live_session_as_it_is(spark):
    before = spark.sql("SET").collect()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(session).result() is spark
    assert spark.sql("SET").collect() == before


def test_without_java_a_job_that_needs_spark_says_why(tmp_path):
    (tmp_path / "a.txt").write_text("a b\n")
    command = [
        sys.executable,
        "-m",
        "sparkprep",
        "lm",
        tmp_path / "a.txt",
        tmp_path / "out",
        "--where",
        "true",
    ]
    bare = {"PATH": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=bare, capture_output=True, text=True)
    assert done.returncode == 2
    assert all(way in done.stderr for way in ("apt install", "because --where is Spark SQL"))


def test_a_session_that_hides_its_settings_has_the_default_cores():
    def get(name, default):
        raise AnalysisException(f"[CONFIG_NOT_AVAILABLE] Configuration {name} is not available.")

    assert SparkExecutor(SimpleNamespace(conf=SimpleNamespace(get=get))).cores == 64


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (lambda: os.kill(os.getpid(), 9), "a Python worker crashed or was killed"),
        (lambda: __import__("not_installed"), "an executor's Python has no module 'not_installed'"),
        (lambda: bytearray(2**60), "a Python worker ran out of memory"),
        (lambda: {}["a"], "KeyError: 'a'"),
        (lambda: __import__("pyarrow").array(["x"]).cast("int8"), "ArrowInvalid: Failed to parse"),
    ],
)
def test_a_failed_task_gives_its_cause(spark, fault, expected):
    with pytest.raises(Exception) as caught:
        spark.range(0, 1, 1, 1).mapInArrow(lambda batches: (fault() for _ in batches), "id long").collect()
    assert cause(caught.value).startswith(expected)


def test_an_error_with_no_text_gives_its_name():
    assert (
        cause(Exception("An error occurred while calling o1.run.\n: java.io.EOFException\n\tat a"))
        == "EOFException"
    )
    assert cause(TimeoutError()) == "TimeoutError"
