import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from pyspark.errors import AnalysisException

from sparkprep.spark.session.cluster import cores, task_frame
from sparkprep.spark.session.failures import cause
from sparkprep.spark.session.start import session


def test_a_second_thread_gets_the_live_session_as_it_is(spark):
    before = spark.sql("SET").collect()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(session).result() is spark
    assert spark.sql("SET").collect() == before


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
