import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given

from sparkprep import Vocabulary
from sparkprep.columnar.ragged import whole
from sparkprep.errors import InputError
from sparkprep.kernels.labels import IndexLabels, JoinLabels, ParseNumber, Reading, comparable
from tests.kernels.support import layouts, lists_of, rows_of, run

NAMES = ["salt", "a, b", "it's", 'a "b"', "'\"", "é😀", "back\\slash", "[x]", "None", "x\ty", "7"]
WRITERS = [repr, json.dumps, lambda row: str(np.array(row)), lambda row: repr(list(np.array(row)))]


def indexer(names, **options):
    return IndexLabels(input_col="y", output_col="y", vocabulary=Vocabulary(names), **options)


def parsed(texts):
    return Reading("multilabel", parse_lists=True).rows(texts).to_arrow().to_pylist()


@pytest.mark.parametrize("write", WRITERS)
@given(rows=rows_of(NAMES, longest=12))
def test_written_lists_are_read_back(write, rows):
    for array in layouts([None if row is None else write(row) for row in rows], pa.string()):
        assert parsed(whole(array)) == rows


def test_only_a_whole_list_is_parsed():
    texts = ["[removed]", "[a],[b]", "a, b", "[0. 1.]", "[1, None]", "[]", "['a'"]
    assert parsed(pa.array(texts)) == [
        ["[removed]"],
        ["[a]", "[b]"],
        ["a", "b"],
        ["0", "1"],
        ["1"],
        [],
        ["['a'"],
    ]


def test_a_saved_step_without_the_field_splits_as_it_did():
    assert run(indexer(["['a'", "'b']"], kind="multilabel"), y=["['a', 'b']"])["y"] == [[0, 1]]


@given(lists_of([0, 1, 1, 0, -1], 12, 12))
def test_flags_equal_a_loop_as_lists_as_text_and_as_columns(values):
    rows = [values[start : start + 3] for start in range(0, 12, 3)] + [None]
    expected = [None if not row or -1 in row else [n for n in range(3) if row[n]] for row in rows]
    step = indexer(list("abc"), kind="flags", no_label=-1, parse_lists=True)
    for array in [*layouts(rows, pa.list_(pa.int64())), [row and str(row) for row in rows]]:
        assert run(step, y=array)["y"] == expected
    columns = {name: [row and row[n] for row in rows] for n, name in enumerate("abc")}
    joiner = JoinLabels(input_cols=list("abc"), output_col="y", no_label=-1)
    assert run(joiner, indexer(list("abc"), kind="multilabel"), **columns)["y"] == expected


@pytest.mark.parametrize(
    ("row", "message"), [([0, 1], "2 flags for 3 classes"), ([0, 2, 0], "'2', not a flag")]
)
def test_wrong_flags_are_refused(row, message):
    with pytest.raises(InputError, match=message):
        run(indexer(list("abc"), kind="flags"), y=[[1, 0, 0], row])


@pytest.mark.parametrize(
    ("kind", "labels", "expected"),
    [
        ("class", [1.0, -1.0, None], [1, -100, -100]),
        ("tags", [[0, -1, 1], [-1], None], [[0, -100, 1], [-100], None]),
        ("multilabel", [[0, -1], [-1], []], [[0], None, []]),
    ],
)
def test_a_value_may_stand_for_no_label(kind, labels, expected):
    assert run(indexer([0, 1], kind=kind, no_label="-1"), y=labels)["y"] == expected


@pytest.mark.parametrize(("none", "values"), [("NA", ["2", "NA"]), (-1, [2.0, -1.0])])
def test_a_value_may_stand_for_no_number(none, values):
    numbers = run(ParseNumber(input_col="y", output_col="y", no_label=none), y=values)["y"]
    np.testing.assert_equal(numbers, [2, np.nan])


def test_duplicates_are_told_as_the_indexer_reads():
    assert comparable(pa.array([-1, None, 1]), no_label=-1).to_pylist() == [None, None, "1"]
    tags = comparable(pa.array([[-1, 0], [0, -1]]), no_label=-1).to_pylist()
    assert tags[0] != tags[1]
