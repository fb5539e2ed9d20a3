from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given

from sparkprep import Vocabulary
from sparkprep.errors import InputError
from sparkprep.kernels.labels import IndexLabels, ParseNumber
from tests.kernels.support import layouts, lists_of, plan_of, rows_of, run

IDS = {"spam": 0, "1": 1, "null": 2, "NaN": 3, "None": 4, "NA": 5}
SPELLINGS = {**{label: label for label in IDS}, " spam\xa0": "spam", "1.00": "1", "new": "new"}


def step_of(**options):
    return IndexLabels(input_col="y", output_col="y", vocabulary=Vocabulary(list(IDS)), **options)


@given(lists_of([*SPELLINGS, None, "", " "], 12, 1))
def test_classes_equal_a_loop(labels):
    expected = [IDS[SPELLINGS[label]] if label in SPELLINGS else -100 for label in labels if label != "new"]
    for array in layouts(labels, pa.string()):
        assert run(step_of(handle_unknown="drop"), y=array)["y"] == expected


@pytest.mark.parametrize("kind", ["tags", "multilabel"])
@given(rows=rows_of(list(SPELLINGS), longest=4))
def test_lists_of_labels_equal_a_loop(kind, rows):
    expected = [row and [IDS[SPELLINGS[label]] for label in row] for row in rows if "new" not in (row or [])]
    arrays = list(layouts(rows, pa.list_(pa.string())))
    if kind == "multilabel":
        arrays += layouts([None if row is None else "|".join(row) for row in rows], pa.string())
    for array in arrays:
        assert run(step_of(kind=kind, separator="|", handle_unknown="drop"), y=array)["y"] == expected


@pytest.mark.parametrize("labels", [[1, None], [1.0, float("nan")], ["1.0", None]])
def test_a_number_is_the_same_label_in_any_type(labels):
    assert run(step_of(), y=labels)["y"] == [1, -100]


@pytest.mark.parametrize(
    ("kind", "labels", "message"),
    [
        ("class", [None, "Spam"], "the label 'Spam' is not among the 6 known"),
        ("tags", [["1", "1"], ["B-LOC"]], "the tag 'B-LOC' is not among"),
        ("tags", [["1", "1"], [" "]], "a tag is empty"),
    ],
)
def test_a_bad_label_names_itself_and_its_row(kind, labels, message):
    with pytest.raises(InputError, match=f"row 1: LabelIndexer: {message}"):
        run(step_of(kind=kind), y=labels)


def numbers(values):
    return run(ParseNumber(input_col="y", output_col="y"), y=values)["y"]


def test_numbers_are_what_python_reads():
    texts = ["4.5", " -2 ", "+3", "4.", ".5", "1e3", "+1.5E-1", "007", "", None]
    expected = np.array([float(text or "nan") for text in texts], np.float32)
    for array in layouts(texts, pa.string()):
        np.testing.assert_array_equal(numbers(array), expected)
    assert numbers([2**60]) == [2**60]
    assert numbers([Decimal("1.5")]) + numbers([True]) == [1.5, 1]


@pytest.mark.parametrize("text", ["4,5", "five", "nan", "inf", "1 2", "1e99"])
def test_what_is_no_float32_names_its_row(text):
    with pytest.raises(InputError, match=r"row 1: NumberParser: .*(not a number|too large)"):
        numbers([None, text])


def test_new_labels_may_share_the_id_after_the_known_ones():
    assert run(step_of(handle_unknown="keep"), y=["new", "spam", None, "other"])["y"] == [6, 0, -100, 6]
    numbers = IndexLabels(
        input_col="y", output_col="y", vocabulary=Vocabulary([3, 5]), kind="multilabel", handle_unknown="keep"
    )
    assert run(numbers, y=[[5, 4], []])["y"] == [[1, 2], []]
    assert plan_of([numbers], pa.table({"y": [[5]]})).columns["y"].vocabulary.tokens == [
        "3",
        "5",
        "__unknown",
    ]
