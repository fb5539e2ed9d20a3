"""The kernels that make vectors and samples: one-hot rows, embeddings, features with a label."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep import Vectors, Vocabulary
from sparkprep.errors import InputError, ParameterError
from sparkprep.kernels.samples import DTYPES, Embed, OneHot, ToSample
from sparkprep.kernels.shaping import Shape
from sparkprep.kernels.text.words import Index
from tests.kernels.support import layouts, lists_of, rows_of, run

IDS = pa.list_(pa.int32())
MATRIX = [[0.5, 1], [2, 3], [-4, 5]]
EMBED = Embed(input_col="ids", output_col="x", vectors=Vectors(MATRIX))
ONE_HOT = OneHot(input_col="ids", output_col="x", size=3)


@pytest.mark.parametrize("dtype", DTYPES)
@given(rows=rows_of([0, 1, 2, -100]))
def test_one_hot_rows_and_embeddings_equal_a_loop(dtype, rows):
    one_hot = OneHot(input_col="ids", output_col="x", size=3, dtype=dtype)
    for array in layouts(rows, IDS):
        expected = [row and [[int(place == id_) for place in range(3)] for id_ in row] for row in rows]
        assert run(one_hot, ids=array)["x"] == expected
        expected = [row and [[0, 0] if id_ == -100 else MATRIX[id_] for id_ in row] for row in rows]
        assert run(EMBED, ids=array)["x"] == expected


@pytest.mark.parametrize("step", [ONE_HOT, EMBED])
@pytest.mark.parametrize("id_", [3, -1])
def test_an_id_outside_names_itself_and_its_row(step, id_):
    with pytest.raises(InputError, match=f"row 1: .* id {id_} is outside .* 0 to 2"):
        run(step, ids=[[0, 1], [2, id_]])


def test_the_vocabulary_gives_the_size_and_must_fit_the_vectors():
    index = Index(input_col="w", output_col="ids", vocabulary=Vocabulary([*"abc"], special_tokens=["<UNK>"]))
    assert run(index, OneHot(input_col="ids", output_col="x"), w=[["b"]])["x"] == [[[0, 0, 1, 0]]]
    with pytest.raises(ParameterError, match="3 vectors for the 4 ids"):
        run(index, EMBED, w=[["b"]])


def test_a_row_past_the_limit_is_refused_with_its_size_as_soon_as_that_is_known():
    step = OneHot(input_col="ids", output_col="x", size=50_000)
    with pytest.raises(ParameterError, match="1,000 × 50,000 float32 values takes 191 MiB"):
        run(Shape(input_col="raw", output_col="ids", length=1000), step, raw=[[1]])
    with pytest.raises(InputError, match=r"row 1: .* takes 191 MiB"):
        run(step, ids=[[], [1] * 1000])


@given(rows=rows_of(range(100)), data=st.data())
def test_samples_equal_a_loop(rows, data):
    labels = data.draw(lists_of([None, 2**62 + 1, 0], len(rows), len(rows)))
    for array in layouts(rows, IDS):
        found = run(ToSample(input_col="ids", label_col="y"), ids=array, y=pa.array(labels, pa.int64()))
        pairs = zip(rows, labels, strict=True)
        assert found["sample"] == [None if x is None else {"features": x, "label": y} for x, y in pairs]


def test_a_missing_label_is_null():
    expected = [{"features": [[2, 3]], "label": None}]
    assert run(EMBED, ToSample(input_col="x"), ids=[[1]])["sample"] == expected
    assert (
        run(EMBED, ToSample(input_col="x", label_col="y"), ids=[[1]], y=[float("nan")])["sample"] == expected
    )


@pytest.mark.parametrize(
    ("id_", "type_", "dtype"),
    [
        (2**24 + 1, "int32", "float32"),
        (70_000, "int32", "int16"),
        (2**63 - 1, "int64", "float64"),
        (200, "uint8", "int8"),
    ],
)
def test_an_id_is_never_rounded_or_wrapped(id_, type_, dtype):
    ids = pa.array([[1, 2], [id_]], pa.list_(pa.type_for_alias(type_)))
    with pytest.raises(InputError, match=f"row 1: .* {id_} cannot be held exactly as {dtype}"):
        run(ToSample(input_col="ids", dtype=dtype), ids=ids)


@pytest.mark.parametrize(("value", "message"), [(0.5, "cannot be held exactly"), (None, "a null inside")])
def test_a_bad_number_in_a_vector_names_the_row_and_not_the_position(value, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        run(ToSample(input_col="x", dtype="int8"), x=[[[1.0], [1.0], [1.0]], [[value]]])


def test_words_in_place_of_ids_ask_for_an_indexer():
    with pytest.raises(ParameterError, match=r"holds array<string>, not word ids\. Put a WordIndexer before"):
        run(ToSample(input_col="tokens"), tokens=[["a"]])
