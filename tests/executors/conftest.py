import numpy as np
import pytest

from sparkprep.executors.local import LocalExecutor
from sparkprep.executors.spark import SparkExecutor


@pytest.fixture(params=["local", pytest.param("spark", marks=pytest.mark.slow)])
def executor(request):
    on_spark = request.param == "spark"
    with SparkExecutor(request.getfixturevalue("spark")) if on_spark else LocalExecutor() as executor:
        yield executor


@pytest.fixture
def rows(executor):
    """A table as an executor's rows, in three partitions."""

    def dealt(table):
        parts = [table.take(np.arange(first, len(table), 3)) for first in range(3)]
        return executor.each([part.to_batches(7) for part in parts], iter, table.schema, table.nbytes)

    return dealt
