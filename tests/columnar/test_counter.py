import collections
from random import Random

import pyarrow as pa
import pytest

from sparkprep.columnar import counter as counter_module
from sparkprep.kernels.text.tokenize import split


@pytest.mark.parametrize("form", ["spans", "string", "large_string", "int16", "int64"])
def test_counts_equal_a_loop_through_learning_and_draining(form, monkeypatch):
    for name, small in (("_COMMON", 50), ("_WAITING_BYTES", 400), ("_CHUNK", 70)):
        monkeypatch.setattr(counter_module, name, small)
    rng, counter = Random(0), counter_module.Counter()
    counter._learn_at = 50
    expected, found, drains = collections.Counter(), collections.Counter(), 0
    for last in [False] * 60 + [True]:
        tokens = [int(rng.paretovariate(0.3)) % 3000 for _ in range(rng.choice([0, 3, 200]))]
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
