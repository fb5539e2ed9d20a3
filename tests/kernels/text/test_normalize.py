import re
import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkprep.errors import ParameterError
from sparkprep.kernels.text.words import Normalize
from tests.kernels.support import WORDS, layouts, rows_of, run


def normalize(row, form, lowercase, keep, stop_words):
    def clean(word):
        word = unicodedata.normalize(form, word) if form else word
        word = word.lower() if lowercase else word
        return re.sub(f"[^{keep}]", "", word) if keep else word

    return [word for word in map(clean, row) if word and word not in map(clean, stop_words)]


@settings(max_examples=50)
@given(
    rows=rows_of([*WORDS, "", "e\u0301", "É", "ﬁn", "U.S.", "1776"]),
    form=st.sampled_from([None, "NFC", "NFD", "NFKC", "NFKD"]),
    lowercase=st.booleans(),
    keep=st.sampled_from([None, "a-z", "a-zA-Z0-9é"]),
    stop_words=st.sampled_from([[], ["The", "e\u0301", "1776"]]),
)
def test_normalizing_equals_a_loop(rows, **options):
    step = Normalize(input_col="words", output_col="clean", **options)
    for array in layouts(rows, pa.list_(pa.string())):
        assert run(step, words=array)["clean"] == [row and normalize(row, **options) for row in rows]


def test_rows_with_no_words_at_all_stay():
    step = Normalize(input_col="words", output_col="clean", form="NFC", keep="a-z")
    assert run(step, words=pa.array([[], None], pa.list_(pa.string())))["clean"] == [[], None]


def test_a_broken_character_class_is_refused_before_any_row():
    with pytest.raises(ParameterError, match="keep='z-a' is not the inside of a character class"):
        run(Normalize(input_col="words", output_col="clean", keep="z-a"), words=[["a"]])
