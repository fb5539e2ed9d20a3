import collections

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sparkprep.columnar import counter as counter_module
from sparkprep.kernels.text.tokenize import split

TOKENS = st.lists(st.integers(0, 9) | st.integers(0, 3000), max_size=200)


@pytest.mark.parametrize("form", ["spans", "string", "large_string", "int16", "int64"])
@settings(max_examples=8)
@given(batches=st.lists(TOKENS, max_size=12))
@example(batches=[[*range(start, start + 100), *[7, 21] * 50] for start in range(0, 3000, 75)])
def test_counts_equal_a_loop_through_draining(form, monkeypatch, batches):
    monkeypatch.setattr(counter_module, "_WAITING_BYTES", 400)
    counter = counter_module.Counter()
    expected, found, drains = collections.Counter(), collections.Counter(), 0
    for number, tokens in enumerate([range(200), range(100, 400), *batches, []]):
        last = number == len(batches) + 2
        tokens = tokens if "int" in form else [str(token) * (token % 11 + 1) for token in tokens]
        expected.update(tokens)
        counter.add(split(pa.array([" ".join(tokens)])).values if form == "spans" else pa.array(tokens, form))
        if counter.full or last:
            drained, drains = counter.drain().to_pydict(), drains + 1
            assert len(set(drained["token"])) == len(drained["token"])
            found.update(dict(zip(drained["token"], drained["count"], strict=True)))
    assert found == expected
    assert drains > 1


def test_no_tokens_give_no_counts():
    counter = counter_module.Counter()
    counter.add(pa.array([], pa.string()))
    assert counter.drain().num_rows == counter.drain().num_rows == 0
