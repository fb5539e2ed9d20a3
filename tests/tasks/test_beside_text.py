"""--number-col and --category-col, from the file to the batch and the request."""

import statistics
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkprep
from sparkprep import DatasetError, InputError, ParameterError, tasks
from sparkprep.columnar.moments import exact_sums, mean_and_deviation
from sparkprep.report.samples import sample_lines

TRAIN = ["a b,x,10,web", "a c,y,20,web", "b,x,,phone", "c,y,30,phone", "b b,x,NA,fax", "c c,y,20,phone"]
OPTIONS = {"number_col": "amount", "category_col": "channel", "length": 4}


@pytest.fixture
def tickets(file):
    return lambda name, rows: file(name, "text,label,amount,channel", *rows)


@pytest.fixture
def data(tickets):
    held_out = tickets("held.csv", ["d,x,1000,post", "e,x,20,post"])
    return tasks.classify(tickets("a.csv", TRAIN), "out", validation=held_out, **OPTIONS)


@given(
    st.lists(st.floats(-1e30, 1e30).filter(lambda x: not 0 < abs(x) < 1e-100), min_size=2), st.integers(0, 9)
)
def test_moments_are_exact_however_the_rows_are_cut(numbers, cut):
    parts = [exact_sums(np.array(part, float), 1) for part in (numbers[cut:], numbers[:cut])]
    mean, deviation = mean_and_deviation(*map(np.concatenate, zip(*parts, strict=True)), 1)
    assert mean == float(sum(map(Fraction, numbers)) / len(numbers))
    assert deviation == pytest.approx(statistics.stdev(numbers), rel=1e-15)


def test_only_training_rows_set_the_scale_and_the_ids(data):
    deviation = statistics.stdev([10, 20, 30, 20])
    batch = next(data.batches(8, shuffle=False))
    assert batch["numbers"].dtype == np.float32
    expected = [[-10 / deviation, 0], [0, 0], [0, 1], [10 / deviation, 0], [0, 1], [0, 0]]
    np.testing.assert_allclose(batch["numbers"], expected, rtol=1e-6)
    assert data.vocabularies["channel"].tokens == ["<UNK>", "phone", "web"]
    assert batch["channel"].tolist() == [2, 2, 1, 1, 0, 1]
    held_out = next(sparkprep.load("out", "validation").batches(8, shuffle=False, one_hot=["channel"]))
    assert held_out["numbers"][0, 0] == pytest.approx(980 / deviation)
    assert held_out["channel"].tolist() == [[1, 0, 0]] * 2


def test_a_decoded_sample_names_its_category(data):
    assert ("channel", "web (id 2)") in sample_lines(data.manifest, data.to_arrow())[0]


def test_a_request_gets_the_loaders_arrays_and_must_have_every_column(data):
    pipeline, batch = sparkprep.load_pipeline("out"), next(data.batches(3, shuffle=False))
    request = {
        "text": ["a b", "a c", "b", None],
        "amount": [10, 20, None, 1],
        "channel": ["web", "web", "phone", ""],
    }
    samples = pipeline.transform(request)
    for name in ("input_ids", "numbers", "channel"):
        assert samples[name][:3].tolist() == batch[name].tolist() and samples[name].dtype == batch[name].dtype
    for name in request:
        with pytest.raises(ParameterError, match=name):
            pipeline.transform({other: values for other, values in request.items() if other != name})


def test_a_refresh_keeps_the_scale_and_other_scales_do_not_mix(data, tickets):
    later = tasks.classify(tickets("b.csv", ["a,x,20,fax", "b,y,20,fax"]), "later", pipeline="out")
    assert (
        later.to_arrow().select(["numbers", "channel"]).to_pylist() == [{"numbers": [0, 0], "channel": 0}] * 2
    )
    tasks.classify(tickets("c.csv", [row.replace("30", "90") for row in TRAIN]), "other", **OPTIONS)
    with pytest.raises((DatasetError, ParameterError), match="scaling of column 'numbers'"):
        sparkprep.mix(["out", "other"])


def test_a_category_may_also_divide_the_ledger_and_tells_copies_apart(tickets):
    rows = [*TRAIN, TRAIN[0], "a b,x,10,phone"]
    data = tasks.classify(tickets("a.csv", rows), "out", by="channel", dedupe=True, mask_pii=True, **OPTIONS)
    assert data.ledger.rows_dropped == {"duplicate": 1}
    assert "phone" in str(data.manifest.findings["by"])


@pytest.mark.parametrize(
    ("rows", "options", "error", "message"),
    [
        (["a,x,12 EUR,web"], {}, InputError, "a.csv, .* 2: NumberScaler: '12 EUR' is not a number.*'amount'"),
        (["a,x,1e99,web"], {}, InputError, "too large"),
        (TRAIN, {"category_col": "label"}, ParameterError, "is also the text, the label"),
        (TRAIN, {"keep_col": "channel"}, ParameterError, "--keep-col channel"),
    ],
)
def test_mistakes_are_named(tickets, rows, options, error, message):
    with pytest.raises(error, match=message):
        tasks.classify(tickets("a.csv", rows), "out", **OPTIONS | options)
