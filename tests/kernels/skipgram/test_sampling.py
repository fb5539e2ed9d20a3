"""Subsampling and negative samples: exact against a loop, and right in their distributions."""

from bisect import bisect_right
from itertools import accumulate
from math import sqrt

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep import Vocabulary
from sparkprep.columnar.ragged import Ragged
from sparkprep.errors import InputError, ParameterError
from sparkprep.kernels import word_sampling
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.word_sampling import Negatives, Subsample
from tests.columnar.test_hashing import GOLDEN, mix
from tests.kernels.support import SEEDS, assert_shares, layouts, lists_of, rows_of, run

COUNTS = {"the": 9000, "of": 700, "cat": 250, "sat": 45, "mat": 5}
VOCABULARY = Vocabulary(list(COUNTS), counts=list(COUNTS.values()), special_tokens=["<PAD>", "<UNK>"])
ROWS = 100_000


def draw(seed, use, key, place):
    """Number `place` of a row's stream, between 0 and 1."""
    return (mix(mix(key % 2**64 ^ mix(mix(seed) + use * GOLDEN)) + place * GOLDEN) >> 11) / 2**53


def keep_chance(word, threshold):
    if word not in COUNTS or not threshold:
        return 1
    f, c = COUNTS[word], threshold * sum(COUNTS.values())
    return min(1, (sqrt(f / c) + 1) * c / f)


def subsampler(**options):
    return Subsample(input_col="words", output_col="kept", vocabulary=VOCABULARY, key_col="key", **options)


def sampler(vocabulary=VOCABULARY, **options):
    return Negatives(vocabulary=vocabulary, token_col=None, key_col="key", **options)


@given(rows=rows_of([*COUNTS, "<UNK>"]), threshold=st.sampled_from([0, 0.01, 0.1]), seed=SEEDS)
def test_subsampling_equals_a_loop(monkeypatch, rows, threshold, seed):
    monkeypatch.setattr(word_sampling, "_CHUNK", 7)
    expected = [
        row and [word for at, word in enumerate(row) if draw(seed, 1, key, at) < keep_chance(word, threshold)]
        for key, row in enumerate(rows)
    ]
    for array in layouts(rows, pa.list_(pa.string())):
        assert (
            run(subsampler(threshold=threshold, seed=seed), words=array, key=range(len(rows)))["kept"]
            == expected
        )
    ids = pa.array([row and [VOCABULARY[word] for word in row] for row in rows], pa.list_(pa.int32()))
    kept = run(subsampler(threshold=threshold, seed=seed, indexed=True), words=ids, key=range(len(rows)))[
        "kept"
    ]
    assert [row and VOCABULARY.decode(row) for row in kept] == expected


def test_words_that_were_never_counted_are_kept():
    assert run(subsampler(threshold=1e-9), words=[["dog"] * 9], key=[0])["kept"] == [["dog"] * 9]
    assert run(subsampler(threshold=1e-9, indexed=True), words=[[-100, 99]], key=[0])["kept"] == [[-100, 99]]


def kept_of_equal_rows():
    """Whether each of `ROWS` equal rows kept each word."""
    batch = Batch(
        {"words": Ragged.from_matrix(np.tile(np.arange(2, 7), (ROWS, 1))), "key": pa.array(np.arange(ROWS))},
        ROWS,
    )
    rows = subsampler(threshold=0.01, indexed=True).run(batch).columns["kept"]
    kept = np.zeros((ROWS, 7), bool)
    kept[np.repeat(np.arange(ROWS), rows.lengths), rows.values] = True
    return kept[:, 2:]


def test_equal_rows_with_different_keys_keep_each_word_by_the_formula():
    kept = kept_of_equal_rows()
    for place, word in enumerate(COUNTS):
        assert_shares(kept[:, place], {True: keep_chance(word, 0.01), False: 1 - keep_chance(word, 0.01)})
    both = keep_chance("the", 0.01) * keep_chance("of", 0.01)
    assert_shares(kept[:, 0] & kept[:, 1], {True: both, False: 1 - both})


def negative(context, number):
    weights = {word: int(count**0.75 * 1024) for word, count in COUNTS.items() if word != context}
    ends = list(accumulate(weights.values()))
    return list(weights)[bisect_right(ends, int(number * ends[-1]))]


@given(contexts=lists_of([*COUNTS, "<UNK>", "dog", None], 30, 30), seed=SEEDS)
def test_negatives_equal_a_loop(contexts, seed):
    expected = [
        context and [negative(context, draw(seed, 2, key, place)) for place in range(3)]
        for key, context in enumerate(contexts)
    ]
    for array in layouts(contexts, pa.string()):
        assert run(sampler(count=3, seed=seed), context=array, key=range(30))["negatives"] == expected


def negatives_of_equal_rows(context):
    batch = Batch(
        {"context": pa.array(np.full(ROWS, VOCABULARY[context])), "key": pa.array(np.arange(ROWS))}, ROWS
    )
    return np.asarray(sampler(count=2, indexed=True).run(batch).columns["negatives"].values).reshape(ROWS, 2)


def chances_beside(context):
    weights = {VOCABULARY[word]: count**0.75 for word, count in COUNTS.items() if word != context}
    return {id_: weight / sum(weights.values()) for id_, weight in weights.items()}


@pytest.mark.parametrize("context", ["the", "cat", "mat", "<UNK>"])
def test_negatives_follow_the_counts_and_are_never_the_context_or_a_special_token(context):
    drawn, chances = negatives_of_equal_rows(context), chances_beside(context)
    assert_shares(drawn.reshape(-1), chances)
    same = sum(chance**2 for chance in chances.values())
    assert_shares(drawn[:, 0] == drawn[:, 1], {True: same, False: 1 - same})


def test_subsampling_and_negatives_draw_from_streams_of_their_own():
    assert_shares(negatives_of_equal_rows("mat")[kept_of_equal_rows()[:, 0], 0], chances_beside("mat"))


def test_negatives_of_item_ids_are_item_ids_even_with_gaps_in_the_vocabulary():
    step = sampler(Vocabulary([2**62 + 1, -5], ids=[9, 3], counts=[1, 1]), count=2)
    assert run(step, context=[-5, 2**62 + 1], key=[0, 1])["negatives"] == [[2**62 + 1] * 2, [-5] * 2]


def test_a_vocabulary_of_one_word_has_no_negatives():
    with pytest.raises(InputError, match="no other word to draw"):
        run(sampler(Vocabulary(["a"], counts=[3])), context=["a"], key=[0])


@pytest.mark.parametrize("step", [subsampler(), sampler()])
def test_numbers_are_not_looked_up_among_words(step):
    with pytest.raises(ParameterError, match="but the vocabulary holds string tokens"):
        run(step, words=[[1]], context=[1], key=[0])
