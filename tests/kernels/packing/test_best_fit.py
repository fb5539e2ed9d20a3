import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkprep.kernels.packing.pack import best_fit
from tests.kernels.packing.support import blocks_by_loop


def planned(sizes, length):
    lengths, counts = np.unique(sizes, return_counts=True)
    return best_fit(lengths[::-1], counts[::-1], length)


def check(sizes, length):
    placed = planned(sizes, length)
    places, blocks = placed.within(0, placed.blocks).assign()
    assert places.tolist() == list(range(len(sizes)))
    filled = np.bincount(blocks, np.sort(sizes)[::-1])
    assert filled.min() > 0 and filled.max() <= length
    assert placed.blocks == len(filled) == blocks_by_loop(sizes.tolist(), length)


@settings(max_examples=60)
@given(length=st.sampled_from([1, 7, 64, 1000]), data=st.data())
def test_the_plan_places_every_row_in_as_few_blocks_as_a_loop_does(length, data):
    sizes = st.integers(1, data.draw(st.integers(1, length)))
    copies = data.draw(st.dictionaries(sizes, st.integers(1, 40), min_size=1, max_size=60))
    check(np.repeat(list(copies), list(copies.values())), length)


def test_blocks_of_128k_with_tens_of_thousands_of_lengths():
    sizes = np.random.default_rng(0).lognormal(9, 1.5, 50_000).clip(1, 1 << 17).astype(int)
    check(sizes, 1 << 17)


@given(st.lists(st.integers(1, 29), min_size=10, max_size=25))
def test_a_part_of_the_plan_assigns_its_own_blocks_alike(sizes):
    placed = planned(np.array([*sizes, 29] * 100), 50)
    places, blocks = placed.assign()
    inside = (blocks >= 40) & (blocks < 90)
    assert [each.tolist() for each in placed.within(40, 90).assign()] == [
        places[inside].tolist(),
        blocks[inside].tolist(),
    ]


def test_wikipedia_fills_as_best_fit_decreasing_does(corpora):
    lengths, counts = np.loadtxt(corpora / "packing/wikipedia_512.csv", int, delimiter=",", skiprows=1)[
        ::-1
    ].T
    fill = lengths @ counts / (best_fit(lengths, counts, 512).blocks * 512)
    assert fill == pytest.approx(0.99949, abs=1e-5)
