from dataclasses import replace
from itertools import count

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import Ragged
from sparkprep.columnar.random import philox
from sparkprep.errors import InputError, ParameterError
from sparkprep.kernels import skip_grams
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.skip_grams import CutRows, PairParts, SkipGrams
from tests.kernels.support import SEEDS, WORDS, assert_shares, layouts, plan_of, rows_of, run


def philox_numbers(seed, key, first=0):
    """Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"."""
    for block in count(first):
        (k1, k0), (b, a), (d, c) = (divmod(number % 2**64, 2**32) for number in (seed, block, key))
        for _ in range(10):
            (high0, low0), (high1, low1) = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
            a, b, c, d = high1 ^ b ^ k0, low1, high0 ^ d ^ k1, low0
            k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
        yield from (a, b, c, d)


def pairs(step, row, key):
    tokens = row[step.start :] if step.limit < 0 else row[step.start : step.start + step.limit]
    for place, number in zip(range(len(tokens)), philox_numbers(step.seed, key), strict=False):
        window = step.min_skips + number % (step.max_skips - step.min_skips + 1)
        for other in range(max(0, place - window), min(len(tokens), place + window + 1)):
            if other != place or step.emit_self_as_target:
                yield tokens[place], tokens[other]


def test_philox_gives_the_known_answers_of_its_authors():
    assert philox(0, np.zeros(1, np.uint64), np.zeros(1, int)).tolist() == [
        [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    ]
    ones = np.array([2**64 - 1], np.uint64)
    assert philox(-1, ones, ones).tolist() == [[0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]]


@st.composite
def steps(draw):
    low = draw(st.integers(0, 2))
    return SkipGrams(
        input_col="words",
        key_col=draw(st.sampled_from(["key", None])),
        min_skips=low,
        max_skips=draw(st.sampled_from([low, low + 1, 5, 2**31 - 1])),
        start=draw(st.sampled_from([0, 0, 2])),
        limit=draw(st.sampled_from([-1, -1, -5, 0, 4, 2**31 - 1])),
        emit_self_as_target=draw(st.booleans()),
        seed=draw(SEEDS),
    )


@pytest.mark.parametrize(
    ("type_", "items"), [(pa.string(), WORDS), (pa.int16(), range(99)), (pa.int64(), [-1, 2**62 + 1])]
)
@given(step=steps(), at_once=st.sampled_from([7, 1000]), blocks=st.sampled_from([3, 1000]), data=st.data())
def test_pairs_equal_a_loop(type_, items, monkeypatch, step, at_once, blocks, data):
    monkeypatch.setattr(skip_grams, "_PAIRS", at_once)
    monkeypatch.setattr(skip_grams, "_BLOCKS", blocks)
    rows = data.draw(rows_of(items))
    own = [data.draw(SEEDS) for _ in rows]
    keys = own if step.key_col else hash_rows([pa.array(rows, pa.list_(type_))]).tolist()
    expected = [(own[n], *pair) for n, row in enumerate(rows) for pair in pairs(step, row or [], keys[n])]
    for array in layouts(rows, pa.list_(type_)):
        assert list(zip(*run(step, key=own, words=array).values(), strict=True)) == expected


@pytest.mark.parametrize("type_", [pa.string(), pa.int16(), pa.int32(), pa.int64()])
def test_pairs_keep_the_type_of_the_tokens(type_):
    plan = plan_of([SkipGrams(input_col="words")], pa.table({"words": pa.array([], pa.list_(type_))}))
    assert plan.schema == pa.schema({"token": type_, "context": type_})


def first_windows(rows, keys, **options):
    """The window that each row's first token drew, from its number of pairs."""
    batch = Batch({"ids": Ragged.from_matrix(np.tile(np.arange(6), (rows, 1))), "key": pa.array(keys)}, rows)
    first = SkipGrams(input_col="ids", **options).run(batch)
    token, context = (
        np.concatenate(side) for side in zip(*(r.columns.values() for r in [first, *first.more]), strict=True)
    )
    starts = np.flatnonzero(context[token == 0] == 1)
    return np.diff(starts, append=(token == 0).sum())


@pytest.mark.parametrize(
    "keys", [np.arange(100_000), np.arange(100_000) << 32, np.arange(100_000).astype(str)]
)
def test_equal_rows_with_different_keys_draw_uniform_and_independent_windows(keys):
    windows = first_windows(100_000, keys, key_col="key")
    assert_shares(windows, dict.fromkeys(range(1, 6), 1 / 5))
    both = {10 * one + other: 1 / 25 for one in range(1, 6) for other in range(1, 6)}
    assert_shares(10 * windows[::2] + windows[1::2], both)
    assert_shares(10 * windows + first_windows(100_000, keys, key_col="key", seed=1), both)


def test_equal_rows_with_no_key_draw_alike():
    assert len(set(first_windows(50, range(50)))) == 1


def test_each_pair_gets_a_key_of_its_own_however_the_output_is_cut(monkeypatch):
    step = SkipGrams(input_col="ids", key_col="key", pair_key_col="pair")
    keys = run(step, ids=[[7] * 9] * 20, key=range(20))["pair"]
    assert len(set(keys)) == len(keys)
    monkeypatch.setattr(skip_grams, "_PAIRS", 7)
    assert run(step, ids=[[7] * 9] * 20, key=range(20))["pair"] == keys


def test_a_null_key_names_its_row():
    with pytest.raises(InputError, match="row 1: SkipGramExploder: the key 'key' is null"):
        run(SkipGrams(input_col="ids", key_col="key"), ids=[[1, 2], [3, 4]], key=[0, None])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_skips": 3, "max_skips": 2}, "minSkips=3 is more than maxSkips=2"),
        ({"min_skips": -1}, "minSkips=-1 is negative"),
        ({"start": -1}, "start=-1 is negative"),
        ({"token_col": "context"}, "both named 'context'"),
        ({"pair_key_col": "token"}, "both named 'token'"),
        ({"keep_cols": ["user"]}, "no column 'user'"),
    ],
)
def test_bad_options_are_refused_before_any_row(options, message):
    with pytest.raises(ParameterError, match=message):
        run(SkipGrams(input_col="ids", **options), ids=[[1]])


@given(steps(), rows_of([2**62 + 1, 5, 7, 9], 12), st.integers(1, 5))
def test_rows_cut_into_parts_give_the_same_pairs_and_keys(step, rows, size):
    step = replace(step, pair_key_col="pair")
    columns = {"words": pa.array(rows, pa.list_(pa.int64())), "key": pa.array(range(len(rows)))}
    made = plan_of([step], pa.table(columns)).made[0]
    whole, parts = (
        run(step, **columns),
        run(CutRows(whole=step, size=size), PairParts(whole=step, made=made), **columns),
    )
    assert {name: parts[name] for name in whole} == whole
