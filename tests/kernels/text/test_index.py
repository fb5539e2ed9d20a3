import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep import Vocabulary
from sparkprep.errors import InputError, ParameterError
from sparkprep.kernels.shaping import Shape
from sparkprep.kernels.text.tokenize import Tokenize
from sparkprep.kernels.text.words import Index
from tests.kernels.support import WORDS, layouts, rows_of, run


def index(tokens, specials=("<PAD>", "<UNK>"), **options):
    vocabulary = Vocabulary(tokens, special_tokens=specials)
    return Index(input_col="words", output_col="ids", vocabulary=vocabulary, **options)


@pytest.mark.parametrize(
    ("type_", "items"), [(pa.string(), WORDS), (pa.int64(), [0, 1, -7, 2**62, 2**62 + 1])]
)
@given(data=st.data())
def test_ids_equal_a_loop(type_, items, data):
    rows, known = data.draw(rows_of(items)), data.draw(st.permutations(items))[:3]
    ids = {token: id_ for id_, token in enumerate(known, 2)}
    for array in layouts(rows, pa.list_(type_)):
        kept = run(index(known), words=array)["ids"]
        assert kept == [row and [ids.get(token, 1) for token in row] for row in rows]
        dropped = run(index(known, handle_unknown="drop"), words=array)["ids"]
        assert dropped == [row and [ids[token] for token in row if token in ids] for row in rows]


def test_an_unseen_word_is_not_padding_and_the_length_covers_it():
    shape = Shape(input_col="ids", output_col="x", length=4, length_col="length")
    output = run(index(["a"]), shape, words=[["a", "unseen"]])
    assert (output["x"], output["length"]) == ([[2, 1, 0, 0]], [2])


def test_words_that_spell_nothing_are_words():
    steps = Tokenize(input_col="text", output_col="words"), index(["null", "NaN", "None", "NA"])
    assert run(*steps, text=["null", "NaN", "None NA", None])["ids"] == [[2], [3], [4, 5], None]


def test_a_text_of_only_unknown_words_keeps_its_row():
    assert run(index(["a"], handle_unknown="drop"), words=[["x", "y"], ["a"]])["ids"] == [[], [2]]


def test_large_ids_are_not_wrapped():
    assert run(index({"a": 70_000, "b": 2**24 + 1}), words=[["b", "a"]])["ids"] == [[2**24 + 1, 70_000]]


def test_an_unknown_word_can_be_an_error_that_names_it_and_its_row():
    with pytest.raises(InputError, match="row 2: WordIndexer: 'z' is not in the vocabulary"):
        run(index(["a"], handle_unknown="error"), words=[["a"], [], ["z", "y"]])


@pytest.mark.parametrize(
    ("step", "words", "message"),
    [
        (index(["a"], specials=["<PAD>"]), [["a"]], "needs a special token such as '<UNK>'"),
        (index(["a"]), [[1]], "holds array<bigint>, but the vocabulary holds string tokens"),
        (index(["a"]), ["a"], "Put a WordTokenizer before this stage"),
    ],
)
def test_a_misfit_is_refused_before_any_row(step, words, message):
    with pytest.raises(ParameterError, match=message):
        run(step, words=words)
