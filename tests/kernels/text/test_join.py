from itertools import product

import pyarrow as pa

from sparkprep.kernels.text.whole_texts import Join
from tests.kernels.support import layouts, run


def test_joining_equals_a_loop():
    rows = list(product([None, "", "é", "null"], repeat=3))
    a, b, c = map(list, zip(*rows, strict=True))
    step = Join(input_cols=["a", "b", "c"], output_col="text", separator=" | ")
    for array in layouts(b, pa.string()):
        assert run(step, a=a, b=array, c=c)["text"] == [" | ".join(filter(None, row)) for row in rows]
