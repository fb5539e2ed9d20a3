import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep import DocumentFrequencies, Vocabulary
from sparkprep.collate.arrays import to_arrays
from sparkprep.columnar.sparse import VECTOR
from sparkprep.engine.auditor import Auditor
from sparkprep.engine.runner import Runner
from sparkprep.errors import InputError, ParameterError
from sparkprep.kernels.column import Column
from sparkprep.kernels.features import Bag, NGrams
from sparkprep.kernels.samples import ToSample
from sparkprep.kernels.shaping import Shape
from sparkprep.kernels.text.words import Index
from tests.kernels.support import WORDS, layouts, plan_of, rows_of, run

INDEX = Index(
    input_col="words", output_col="ids", vocabulary=Vocabulary(["a", "a b"], special_tokens=["<UNK>"])
)
VECTORS = [(0, 3, [2], [7.0]), None, (1, None, None, [1.0, 0.0, 2.5]), (0, 3, [], [])]
MATRIX = [[0, 0, 7], [0, 0, 0], [1, 0, 2.5], [0, 0, 0]]


@given(
    rows=rows_of([*WORDS, ""]), low=st.integers(1, 3), more=st.integers(0, 2), gap=st.sampled_from(["", " "])
)
def test_ngrams_equal_a_loop(rows, low, more, gap):
    def ngrams(row):
        return [
            gap.join(row[at : at + n]) for n in range(low, low + more + 1) for at in range(len(row) - n + 1)
        ]

    step = NGrams(input_col="words", output_col="out", min_n=low, max_n=low + more, separator=gap)
    for array in layouts(rows, pa.list_(pa.string())):
        assert run(step, words=array)["out"] == [row and ngrams(row) for row in rows]


@pytest.mark.parametrize(
    ("min_n", "kept", "dropped", "unknown", "added"), [(1, 4, {}, 2, 2), (2, 2, {"starts_no_ngram": 2}, 1, 0)]
)
def test_the_ledger_follows_words_through_ngrams_into_vectors(min_n, kept, dropped, unknown, added):
    table = pa.table({"given": [["a", "b", "c"], ["a"], []]})
    steps = [NGrams(input_col="given", output_col="words", min_n=min_n), INDEX, Bag(input_col="ids", size=3)]
    plan = plan_of([*steps, ToSample(input_col="features")], table)
    list(Runner(plan, auditor := Auditor(plan)).run(table))
    ledger = auditor.ledger
    assert (ledger.tokens_read, ledger.tokens_kept, ledger.tokens_dropped) == (4, kept, dropped)
    assert (ledger.tokens_unknown, ledger.tokens_added) == (unknown, added)


@pytest.mark.parametrize("weighting", ["counts", "presence", "tfidf"])
@given(rows=rows_of([0, 1, 2, 3]), norm=st.sampled_from([None, "l1", "l2"]), least=st.integers(0, 2))
def test_vectors_equal_a_loop(weighting, rows, norm, least):
    seen = [5, 0, 1, 3]
    idf = [math.log(6 / (count + 1)) * (count >= least) for count in seen]
    options = {"weighting": weighting, "norm": norm, "min_doc_freq": least}
    step = Bag(input_col="ids", size=4, frequencies=DocumentFrequencies(seen, 5), **options)
    for array in layouts(rows, pa.list_(pa.int64())):
        for row, vector in zip(rows, run(step, ids=array)["features"], strict=True):
            if row is None:
                assert vector is None
                continue
            counts = dict(sorted(Counter(row).items()))
            values = [{"counts": n, "presence": 1, "tfidf": n * idf[i]}[weighting] for i, n in counts.items()]
            length = {None: 1, "l1": sum(values), "l2": math.hypot(*values)}[norm] or 1
            assert (vector["size"], vector["indices"]) == (4, list(counts))
            assert vector["values"] == pytest.approx([value / length for value in values])


def test_the_largest_ids_stay_in_their_rows():
    last = 2**31 - 2
    vectors = run(Bag(input_col="ids", size=last + 1), ids=[[last, 0, last]] * 5)["features"]
    assert [(each["indices"], each["values"]) for each in vectors] == [([0, last], [1, 2])] * 5


@pytest.mark.parametrize("id_", [-100, 3])
def test_an_id_with_no_place_names_its_row(id_):
    with pytest.raises(InputError, match=f"row 1: BagOfWords: id {id_} is outside size=3"):
        run(Bag(input_col="ids", size=3), ids=[[0], [1, id_]])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([Bag(input_col="ids")], "size is not set"),
        ([Bag(input_col="ids", size=2)], "no place for some of the 3 ids"),
        ([Bag(input_col="ids", size=3, weighting="tfidf")], "needs the document frequencies"),
        ([Shape(input_col="ids", output_col="x", length=4), Bag(input_col="x", size=3)], "is padded"),
        ([NGrams(input_col="words", output_col="x", min_n=3)], "minN=3 is above maxN=2"),
    ],
)
def test_steps_that_would_give_wrong_features_are_refused(steps, message):
    with pytest.raises(ParameterError, match=message):
        run(INDEX, *steps, words=[["a"]])


def test_a_sample_holds_a_vector_with_its_zeros():
    vectors = pa.array([VECTORS[2], *VECTORS], VECTOR).slice(1)
    samples = run(ToSample(input_col="x"), x=vectors)["sample"]
    assert [each and each["features"] for each in samples] == [MATRIX[0], None, *MATRIX[2:]]
    with pytest.raises(InputError, match=r"row 2: .*2\.5 cannot be held exactly as int32"):
        run(ToSample(input_col="x", dtype="int32"), x=vectors)
    with pytest.raises(InputError, match=r"row 0: .*past the limit"):
        run(ToSample(input_col="x"), x=pa.array([(0, 2**30, [], [])], VECTOR))


def test_a_batch_holds_vectors_as_a_csr_matrix_or_a_dense_one():
    rows, columns = pa.table({"x": pa.array(VECTORS, VECTOR)}), {"x": Column(VECTOR, vector_size=3)}
    assert to_arrays(rows, columns, dense=["x"])["x"].tolist() == MATRIX
    assert to_arrays(rows.slice(1, 1), columns)["x_shape"].tolist() == [1, 3]
    with pytest.raises(ParameterError, match="'y' is not a column of vectors"):
        to_arrays(rows, columns, dense="y")
    data, indices, indptr, shape = to_arrays(rows, columns).values()
    matrix = np.zeros(shape)
    matrix[np.repeat(np.arange(4), np.diff(indptr)), indices] = data
    assert matrix.tolist() == MATRIX
