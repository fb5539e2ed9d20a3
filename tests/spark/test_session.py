import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from pyspark.errors import AnalysisException

from sparkprep.errors import ParameterError
from sparkprep.spark.session import sail
from sparkprep.spark.session.cluster import cores, task_frame
from sparkprep.spark.session.failures import cause
from sparkprep.spark.session.start import session


def test_a_second_thread_gets_the_live_session_as_it_is(spark):
    before = spark.sql("SET").collect()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(session).result() is spark
    assert spark.sql("SET").collect() == before


def test_without_java_the_command_offers_both_ways(tmp_path):
    (tmp_path / "a.txt").write_text("a b\n")
    command = [sys.executable, "-m", "sparkprep", "lm", tmp_path / "a.txt", tmp_path / "out"]
    bare = {"PATH": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=bare, capture_output=True, text=True)
    assert done.returncode == 2
    assert all(way in done.stderr for way in ("apt install", "sparkprep[sail]", "--master sail"))


def test_sail_names_its_extra_when_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "pysail.spark", None)
    with pytest.raises(ParameterError, match=r"pip install 'sparkprep\[sail\]'"):
        sail.start()


def test_a_session_that_hides_its_settings_has_the_default_cores():
    def get(name, default):
        raise AnalysisException(f"[CONFIG_NOT_AVAILABLE] Configuration {name} is not available.")

    assert cores(SimpleNamespace(conf=SimpleNamespace(get=get))) == 64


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
        task_frame(spark, 1).mapInArrow(lambda batches: (fault() for _ in batches), "id long").collect()
    assert cause(caught.value).startswith(expected)


def test_an_error_with_no_text_gives_its_name():
    assert (
        cause(Exception("An error occurred while calling o1.run.\n: java.io.EOFException\n\tat a"))
        == "EOFException"
    )
    assert cause(TimeoutError()) == "TimeoutError"
