import pickle
import random

import numpy as np
import pyarrow as pa
import pytest

from sparkprep import ParameterError, Vocabulary

SPECIALS = ["<PAD>", "<UNK>"]


@pytest.mark.parametrize("wrap", [list, iter, pa.array, lambda tokens: pa.array(tokens, pa.large_string())])
@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ([], ["<PAD>", "<UNK>"]),
        (["a", "null"], ["<PAD>", "<UNK>", "a", "null"]),
        (["a", "<UNK>", "<PAD>"], ["a", "<UNK>", "<PAD>"]),
        (["a", "<UNK>", "b"], ["a", "<UNK>", "b", "<PAD>"]),
        ([None, "<UNK>", None, "b"], ["<PAD>", "<UNK>", None, "b"]),
    ],
)
def test_special_tokens_come_first_unless_the_tokens_place_them(wrap, tokens, expected):
    assert Vocabulary(wrap(tokens), special_tokens=SPECIALS).tokens == expected


def test_given_ids_are_kept_and_missing_special_tokens_take_free_ones():
    vocabulary = Vocabulary({"a": 1, "b": 4}, special_tokens=SPECIALS)
    assert vocabulary.tokens == ["<PAD>", "a", None, None, "b", "<UNK>"]
    assert (vocabulary.pad_id, vocabulary.unknown_id, len(vocabulary)) == (0, 5, 6)


@pytest.mark.parametrize("specials", [("[PAD]", "[UNK]"), ("__PAD__", "<OOV>"), ("<|pad|>", "<unk>")])
def test_pad_and_unknown_are_known_in_the_usual_spellings(specials):
    vocabulary = Vocabulary(["a"], special_tokens=specials)
    assert (vocabulary.pad_id, vocabulary.unknown_id) == (0, 1)


def test_ordinary_words_are_neither_pad_nor_unknown():
    vocabulary = Vocabulary(["pad", "<UNK>"], special_tokens=())
    assert (vocabulary.pad_id, vocabulary.unknown_id) == (None, None)


def test_item_ids_come_back_as_exact_integers():
    vocabulary = Vocabulary([2**63 - 1, -5], special_tokens=SPECIALS)
    assert vocabulary.decode([[2, 3], [0, -100]]) == [[2**63 - 1, -5], ["<PAD>", None]]
    assert vocabulary[np.int32(-5)] == 3


@pytest.mark.parametrize("stranger", ["1", 1.5, None, 2**70, b"1", [1]])
def test_only_its_own_tokens_are_in_a_vocabulary(stranger):
    assert stranger not in Vocabulary([0, 1], special_tokens=SPECIALS)
    assert stranger not in Vocabulary(["a"], special_tokens=SPECIALS)


def test_extending_keeps_ids_and_gaps():
    extended = Vocabulary({"a": 1, "b": 3}).extend(pa.array(["c", "a", "d"]), np.array([9, 8, 7]))
    assert extended.tokens == [None, "a", None, "b", "c", "d"]
    assert extended.counts.tolist() == [0, 0, 0, 0, 9, 7]


def test_a_vocabulary_of_only_special_tokens_extends_with_integers():
    extended = Vocabulary([], special_tokens=SPECIALS).extend(pa.array([7]), np.array([1]))
    assert extended.tokens == [*SPECIALS, 7]


def test_a_vocabulary_survives_bytes_and_pickle():
    vocabulary = Vocabulary(["b", "a"], counts=[3, 2], special_tokens=SPECIALS)
    assert Vocabulary.from_bytes(vocabulary.data) == pickle.loads(pickle.dumps(vocabulary)) == vocabulary
    assert vocabulary != Vocabulary(["a", "b"], counts=[3, 2], special_tokens=SPECIALS)


def test_showing_a_vocabulary_needs_no_table_of_all_its_ids():
    assert repr(Vocabulary({"a": 0, "b": 2_000_000_000})) == "Vocabulary(2,000,000,001 ids: 'a', 'b')"
    assert repr(Vocabulary(range(9))) == "Vocabulary(9 ids: 0, 1, 2, 3, 4, 5, …)"


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        (["a", "a"], {}, "token 'a' comes more than once"),
        (["<PAD>", "a", "<PAD>"], {"special_tokens": SPECIALS}, "token '<PAD>' comes more than once"),
        (pa.array(["<PAD>", "<PAD>"]), {"special_tokens": SPECIALS}, "token '<PAD>' comes more than once"),
        (["a"], {"special_tokens": ["<PAD>", "<PAD>"]}, "list of different strings"),
        (["a"], {"special_tokens": "<PAD>"}, "list of different strings"),
        ({"a": 1, "b": 1}, {}, "id 1 comes more than once"),
        ({"a": -1}, {}, "id -1 is out of range"),
        ({"a": 2**31}, {}, "out of range"),
        ({"a": 1.5}, {}, "ids must be 1 whole number"),
        (["a", "b"], {"counts": [1]}, "counts must be 2 whole number"),
        (["a", 1], {}, "all strings or all integers"),
        ([0.5], {}, "strings or integers"),
    ],
)
def test_a_wrong_vocabulary_is_refused(tokens, options, message):
    with pytest.raises(ParameterError, match=message):
        Vocabulary(tokens, **options)


def test_decoding_an_id_past_the_end_is_refused():
    with pytest.raises(ParameterError, match="Id 1 is outside"):
        Vocabulary(["a"]).decode([1])


def test_a_vocabulary_agrees_with_a_dict():
    for seed in range(30):
        rng = random.Random(seed)
        words = sorted({"".join(rng.choices("aé語 ", k=rng.randint(0, 20))) for _ in range(40)})
        mapping = dict(zip(words[::2], rng.sample(range(100), len(words)), strict=False))
        vocabulary = Vocabulary(mapping)
        assert vocabulary.to_dict() == mapping
        assert vocabulary.lookup(pa.array(words)).tolist() == [mapping.get(word, -1) for word in words]
        assert vocabulary.decode([*mapping.values()]) == [*mapping]


def test_tokens_may_be_a_slice_of_an_arrow_array():
    tokens = pa.array(["left out", "a", "<UNK>", "b"]).slice(1)
    assert Vocabulary(tokens, special_tokens=["<UNK>"]).tokens == ["a", "<UNK>", "b"]


def test_a_repeat_is_found_in_a_large_vocabulary():
    words = [f"w{number}" for number in range(70_000)]
    assert len(Vocabulary(words)) == 70_000
    with pytest.raises(ParameterError, match="the token 'w5' comes more than once"):
        Vocabulary([*words, "w5"])
    with pytest.raises(ParameterError, match="the id 7 comes more than once"):
        Vocabulary([*words, "new"], ids=[*range(70_000), 7])
