import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkprep.columnar.lookup import Lookup
from sparkprep.columnar.ragged import whole
from sparkprep.kernels.text.tokenize import split
from tests.kernels.support import layouts

NEAR = sorted(
    {"a" * size for size in range(42)}
    | {"a" * at + odd + "a" * (size - at) for size in range(41) for at in range(size + 1) for odd in "\0b"}
)


@settings(max_examples=12)
@given(random=st.randoms(use_true_random=True), known=st.integers(0, len(NEAR)))
def test_words_that_differ_in_one_byte_or_in_length_are_never_confused(random, known):
    words = random.sample(NEAR, len(NEAR))
    ids = {word: 3 * place for place, word in enumerate(words[:known])}
    lookup = Lookup(pa.array(list(ids), pa.string()), np.array(list(ids.values()), int))
    for array in layouts(words, pa.string()):
        assert lookup(whole(array)).tolist() == [ids.get(word, -1) for word in words]
    spans = split(pa.array([" ".join(words)])).values
    assert lookup(spans).tolist() == [ids.get(word, -1) for word in words if word]


def test_nulls_and_invalid_utf8_are_missing():
    words = pa.array([b"a", None, b"\xff"]).view(pa.string())
    assert Lookup(pa.array(["a", ""]), np.arange(2))(words).tolist() == [0, -1, -1]


def test_item_ids_use_all_64_bits_and_any_width():
    keys = [0, -1, 2**63 - 1, -(2**63), 2**53 + 1]
    lookup = Lookup(pa.array(keys), np.arange(5))
    assert lookup(pa.array([*keys, 2**53, 2**32])).tolist() == [0, 1, 2, 3, 4, -1, -1]
    assert lookup(pa.array([-1, 0, 5], pa.int16())).tolist() == [1, 0, -1]
    assert lookup(pa.array([], pa.int64())).tolist() == []
