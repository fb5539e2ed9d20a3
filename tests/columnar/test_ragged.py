from itertools import accumulate

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep.columnar import spans
from sparkprep.columnar.ragged import Ragged, cuts, offsets_of, ranges, string_bytes, strings_from, whole
from sparkprep.errors import RowError
from sparkprep.kernels.batch import Batch
from tests.kernels.support import WORDS, layouts, lists_of, rows_of


@given(rows=rows_of(range(50)), data=st.data())
def test_rows_are_the_same_in_any_layout_and_can_be_sliced_and_filtered(rows, data):
    start, stop = sorted(data.draw(lists_of(range(len(rows) + 1), 2, 2)))
    flat = [item for row in rows for item in row or []]
    for array in layouts(rows, pa.list_(pa.int32())):
        ragged = Ragged.of(array)
        assert ragged.values.to_pylist() == flat
        assert ragged.offsets.tolist() == [0, *accumulate(len(row or []) for row in rows)]
        assert ragged.to_arrow().to_pylist() == rows
        assert ragged.slice(start, stop).to_arrow().to_pylist() == rows[start:stop]
        even = ragged.filter(np.array(flat) % 2 == 0)
        assert even.to_arrow().to_pylist() == [row and [i for i in row if i % 2 == 0] for row in rows]
        owners = [number for number, row in enumerate(rows) for _ in row or []]
        assert [ragged.row_of(index) for index in range(len(flat))] == owners


def test_fixed_size_lists_are_rows_too():
    array = pa.array([[1, 2], [3, 4], None, [5, 6]], pa.list_(pa.int32(), 2))
    for start in range(5):
        assert Ragged.of(array[start:]).to_arrow().to_pylist() == array.to_pylist()[start:]


def test_no_rows_and_no_chunks_give_no_rows():
    type_ = pa.list_(pa.string())
    for array in (pa.array([], type_), pa.array([["a"]])[1:], pa.chunked_array([], type_)):
        assert Ragged.of(array).to_arrow() == pa.array([], type_)


@given(st.lists(st.none() | st.sampled_from(WORDS) | st.text(), min_size=1))
def test_the_bytes_of_strings_are_the_same_in_any_layout(texts):
    for array in layouts(texts, pa.string()):
        assert strings_from(*string_bytes(whole(array))).to_pylist() == [text or "" for text in texts]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4))))
def test_ranges_equal_a_loop(pairs):
    starts, lengths = np.array(pairs, np.int64).reshape(-1, 2).T
    expected = [start + step for start, length in zip(starts, lengths, strict=True) for step in range(length)]
    assert ranges(starts, lengths).tolist() == expected


@given(lists_of(range(15), 30, 1).map(np.array))
def test_cuts_cover_every_row_once_and_only_a_lone_row_passes_the_budget(weights):
    runs = list(cuts(offsets_of(weights), 10))
    assert [row for start, stop in runs for row in range(start, stop)] == list(range(len(weights)))
    assert all(stop - start == 1 or weights[start:stop].sum() <= 10 for start, stop in runs)
    assert all(weights[start : stop + 1].sum() > 10 for start, stop in runs[:-1])


def test_words_are_copied_out_in_chunks(monkeypatch):
    monkeypatch.setattr(spans, "_CHUNK", 5)
    assert spans.Words.of(pa.array(WORDS)).take(np.arange(1, 12, 2)).to_arrow().to_pylist() == WORDS[1::2]


def test_a_null_inside_a_list_names_its_row():
    with pytest.raises(RowError, match="'ids' has a null inside its list") as error:
        Batch({"ids": pa.array([[1], [], [2, None]])}, 3).ragged("ids")
    assert error.value.row == 2


def test_offsets_past_two_gibibytes_are_refused_and_never_wrapped():
    with pytest.raises(RowError, match="2 GiB"):
        Ragged(pa.nulls(0), np.array([0, 2**31])).to_arrow()
