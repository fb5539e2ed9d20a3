import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep.errors import InputError, ParameterError
from sparkprep.kernels.shaping import Shape
from tests.kernels.support import WORDS, layouts, rows_of, run

IDS = pa.list_(pa.int32())


def parts(size, room, too_long, stride):
    """The start and stop of each part that is kept of a row."""
    if size <= room or too_long == "keep-head":
        return [(0, min(size, room))]
    if too_long != "window":
        return [(size - room, size)] if too_long == "keep-tail" else []
    found = [(0, room)]
    while found[-1][1] < size:
        start = found[-1][1] - stride
        found.append((start, min(start + room, size)))
    return found


def shape(step, row, labels):
    bos, eos = ([] if id_ is None else [id_] for id_ in (step.bos_id, step.eos_id))

    def padded(items, pad):
        padding = [pad] * (step.length - len(items))
        return {"right": items + padding, "left": padding + items, "none": items}[step.pad_side]

    if row is None:
        yield None, None, None
        return
    for number, (start, stop) in enumerate(
        parts(len(row), step.length - len(bos + eos), step.too_long, step.stride)
    ):
        ids, seen = bos + row[start:stop] + eos, step.stride if number else 0
        targets = [-100] * (len(bos) + seen) + labels[start + seen : stop] + [-100] * len(eos)
        yield padded(ids, step.pad_id), padded(targets, -100), len(ids)


def step_of(**options):
    return Shape(input_col="ids", output_col="x", **options)


@pytest.mark.parametrize("too_long", ["keep-head", "keep-tail", "drop", "window"])
@pytest.mark.parametrize("pad_side", ["right", "left", "none"])
@given(
    rows=rows_of(range(50), longest=12),
    type_=st.sampled_from([pa.int16(), pa.int32(), pa.int64()]),
    bos=st.sampled_from([None, 0, 98]),
    eos=st.sampled_from([None, 99]),
    pad_id=st.sampled_from([0, -1, 77]),
    room=st.integers(1, 5),
    data=st.data(),
)
def test_shaping_equals_a_loop(too_long, pad_side, rows, type_, bos, eos, pad_id, room, data):
    step = step_of(
        length=room + (bos is not None) + (eos is not None),
        too_long=too_long,
        stride=data.draw(st.integers(0, room - 1)) if too_long == "window" else 0,
        pad_id=pad_id,
        pad_side=pad_side,
        bos_id=bos,
        eos_id=eos,
        length_col="length",
        label_col="tags",
    )
    tags = [row and [id_ + 100 for id_ in row] for row in rows]
    expected = [(n, *part) for n, row in enumerate(rows) for part in shape(step, row, tags[n])]
    for array in layouts(rows, pa.list_(type_)):
        output = run(step, n=range(len(rows)), ids=array, tags=pa.array(tags, IDS))
        assert list(zip(*(output[name] for name in ("n", "x", "labels", "length")), strict=True)) == expected


@given(rows_of(WORDS))
def test_words_and_their_tags_can_be_cut_before_they_are_looked_up(rows):
    step = step_of(length=3, pad_side="none", too_long="keep-tail", label_col="tags")
    for array in layouts(rows, pa.list_(pa.string())):
        output = run(step, ids=array, tags=array)
        assert output["x"] == output["labels"] == [row and row[-3:] for row in rows]


def test_item_ids_keep_all_64_bits():
    assert run(step_of(length=2, pad_id=-1), ids=[[2**62 + 1]])["x"] == [[2**62 + 1, -1]]


def test_a_row_without_labels_has_none_to_learn_and_one_without_tokens_stays_null():
    output = run(step_of(length=2, label_col="tags"), ids=[[1], None, [2]], tags=[None, [8, 8], [9]])
    assert output["labels"] == [[-100, -100], None, [9, -100]]


@pytest.mark.filterwarnings("error")
def test_a_length_that_holds_only_the_eos_keeps_only_empty_rows():
    assert run(step_of(length=1, eos_id=3, too_long="drop"), ids=[[1], []])["x"] == [[3]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 2, "too_long": "error"}, "row 1: SequenceShaper: 3 tokens do not fit in 2"),
        ({"length": 2, "label_col": "tags"}, "row 1: SequenceShaper: 'ids' has 3 items but 'tags' has 2"),
    ],
)
def test_a_bad_row_is_named(options, message):
    with pytest.raises(InputError, match=message):
        run(step_of(**options), ids=[[1], [1, 2, 3]], tags=[[0], [0, 0]])


def test_windows_that_would_exhaust_memory_are_refused():
    with pytest.raises(InputError, match=r"row 0: .* Lower the stride"):
        run(step_of(length=20_000, stride=19_999, too_long="window"), ids=[[1] * 40_000])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 1, "bos_id": 1, "eos_id": 2}, "leaves no room"),
        ({"length": 1, "eos_id": 2, "too_long": "window"}, "leaves no room"),
        ({"length": 4, "stride": 1}, "needs tooLong='window'"),
        ({"length": 4, "stride": 3, "eos_id": 2, "too_long": "window"}, "must be less than 3"),
        ({"length": 4, "length_col": "x"}, "both named 'x'"),
    ],
)
def test_options_that_do_not_fit_together_are_refused(options, message):
    with pytest.raises(ParameterError, match=message):
        run(step_of(**options), ids=[[1]])
