from itertools import product

import pyarrow as pa
import pytest

from sparkprep.kernels.curation.filters import LengthRatio
from tests.kernels.support import layouts, run


@pytest.mark.parametrize("ratio", [1, 1.5, 3])
def test_the_filter_equals_a_loop(ratio):
    sizes = list(product(range(7), repeat=2))
    step = LengthRatio(input_col="a", other_col="b", max_ratio=ratio)
    for array in layouts([["x"] * one for one, _ in sizes], pa.list_(pa.string())):
        output = run(step, a=array, b=[[1] * other for _, other in sizes])
        kept = [(len(one), len(other)) for one, other in zip(output["a"], output["b"], strict=True)]
        assert kept == [pair for pair in sizes if max(pair) <= ratio * min(pair)]
