import numpy as np
import pytest

from sparkprep.kernels.packing.best_fit import best_fit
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


@pytest.mark.parametrize("seed", range(40))
def test_the_plan_places_every_row_in_as_few_blocks_as_a_loop_does(seed):
    rng = np.random.default_rng(seed)
    length = int(rng.choice([1, 7, 64, 1000]))
    kinds = rng.integers(1, rng.integers(1, length + 1) + 1, rng.integers(1, 60))
    check(rng.choice(kinds, rng.integers(1, 500)), length)


def test_blocks_of_128k_with_tens_of_thousands_of_lengths():
    sizes = np.random.default_rng(0).lognormal(9, 1.5, 50_000).clip(1, 1 << 17).astype(int)
    check(sizes, 1 << 17)


def test_a_part_of_the_plan_assigns_its_own_blocks_alike():
    placed = planned(np.random.default_rng(0).integers(1, 30, 500), 50)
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
