import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep.kernels.shaping import NextWord
from tests.kernels.support import layouts, rows_of, run


@pytest.mark.parametrize("bos", [[], [0]])
@pytest.mark.parametrize("eos", [[], [99]])
@given(data=st.data())
def test_labels_are_the_data_one_step_on(bos, eos, data):
    step = NextWord(input_col="ids", bos_id=bos[0] if bos else None, eos_id=eos[0] if eos else None)
    type_, items = data.draw(st.sampled_from([(pa.int16(), range(50)), (pa.int64(), [1, 2**62 + 1])]))
    rows = data.draw(rows_of(items, longest=3))
    marked = [None if row is None else bos + row + eos for row in rows]
    for array in layouts(rows, pa.list_(type_)):
        output = run(step, ids=array)
        assert output["data"] == [row and row[:-1] for row in marked]
        assert output["label"] == [row and row[1:] for row in marked]
