import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep.errors import InputError, ParameterError
from sparkprep.kernels.samples import LabeledSentence
from tests.kernels.support import layouts, lists_of, run

IDS = pa.list_(pa.int32())


def one_hot_sample(data, label, size, data_length, label_length):
    data_length, label_length = data_length or len(data), label_length or len(label)
    padded = data + [0 if label_length == 1 else label[-1]] * (data_length - len(data))
    return {
        "features": [[int(place == id_) for place in range(size)] for id_ in padded],
        "label": [id_ + 1 for id_ in label + [data[0]] * (label_length - len(label))],
    }


def samples(data, label, **options):
    return run(LabeledSentence(**options), data=data, label=label)["sample"]


@given(
    data=st.lists(lists_of(range(5), 4, 1), min_size=1, max_size=8),
    data_length=st.sampled_from([None, 4, 6]),
    label_length=st.sampled_from([None, 1, 4]),
    more=st.data(),
)
def test_one_hot_samples_equal_a_loop(data, data_length, label_length, more):
    fixed = {"fix_data_length": data_length, "fix_label_length": label_length}
    label = [more.draw(lists_of(range(5), label_length or 3, 1)) for _ in data]
    expected = [one_hot_sample(*pair, 5, *fixed.values()) for pair in zip(data, label, strict=True)]
    for array in layouts([None, *data, [1]], IDS):
        assert samples(array, [[1], *label, None], vocab_length=5, **fixed) == [None, *expected, None]


def test_index_mode_shifts_nothing_and_keeps_the_head():
    found = samples([[4.0, 5.0, 6.0]], [[5, 6, 7]], one_hot=False, fix_data_length=2, fix_label_length=1)
    assert found == [{"features": [4, 5], "label": [5]}]


def test_options_give_what_pytorch_wants():
    options = {"label_base": 0, "pad_id": 0, "label_pad_id": -100, "label_dtype": "int64", "dtype": "int8"}
    found = samples([[1], []], [[0], []], vocab_length=2, fix_data_length=2, fix_label_length=2, **options)
    assert found == [
        {"features": [[0, 1], [1, 0]], "label": [0, -100]},
        {"features": [[1, 0], [1, 0]], "label": [-100, -100]},
    ]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([4], {}, "id 4 is outside vocabLength=4"),
        ([-1], {}, "id -1 is outside vocabLength=4"),
        ([-100], {}, "id -100 is outside vocabLength=4"),
        ([], {}, "is empty, so it gives no id to pad with"),
        ([1, 1, 1], {"fix_data_length": 2}, "has 3 ids, but fixDataLength=2"),
        ([1], {"one_hot": False, "fix_data_length": 2}, "has 1 ids, but fixDataLength=2"),
        ([2**24 + 1], {"one_hot": False}, "16777217 cannot be held exactly as float32"),
        ([1.5], {}, "1.5 cannot be held exactly"),
    ],
)
def test_a_bad_row_names_the_value_and_the_parameter(data, options, message):
    with pytest.raises(InputError, match=f"row 1: LabeledSentenceToSample: .*{message}"):
        samples([[1, 1], data], [[1], [1]], vocab_length=4, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs vocabLength"),
        ({"vocab_length": 4, "pad_id": 4}, "padId=4 is outside"),
        ({"vocab_length": 50_000, "fix_data_length": 1000}, "takes 191 MiB"),
    ],
)
def test_bad_options_are_refused_before_any_row(options, message):
    with pytest.raises(ParameterError, match=message):
        samples([[1]], [[1]], **options)
