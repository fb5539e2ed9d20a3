import json
import pickle
from collections import Counter
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkprep as sp
from sparkprep.kernels.column import Column
from sparkprep.loader import windows
from sparkprep.loader.mixing import apportion, interleave, taken

SMALL = 10_000  # The first id of the small source.
IDS = pa.list_(pa.int32())


@pytest.fixture
def paths(classified, monkeypatch):
    monkeypatch.setattr("sparkprep.loader.mixing.WINDOW_BYTES", 4000)
    return classified(2000, cuts=[700], group_bytes=500), classified(40, first=SMALL)


@pytest.fixture
def mixed(paths):
    return sp.mix(dict(zip(paths, (0.7, 0.3), strict=True)), samples=1000)


def ids(batches):
    return [int(id_) for batch in batches for id_ in batch["id"]]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.data())
def test_turns_are_evenly_spaced_and_found_from_any_position(counts, data):
    total = sum(counts)
    turns = np.repeat(np.arange(len(counts)), counts)[interleave(counts, 0, total)].tolist()
    for position in range(total + 1):
        assert taken(counts, position) == [turns[:position].count(each) for each in range(len(counts))]
        for got, count in zip(taken(counts, position), counts, strict=True):
            assert abs(got - position * count / total) <= (len(counts) - 1).bit_length()
    start, stop = sorted(data.draw(st.integers(0, total)) for _ in range(2))
    end_to_end = sorted(range(start, stop), key=turns.__getitem__)
    assert [end_to_end[index] for index in interleave(counts, start, stop)] == list(range(start, stop))


def test_turns_do_not_overflow():
    assert (
        interleave([2**60, 2**61], 3 * 2**59, 3 * 2**59 + 30).tolist() == interleave([10, 20], 0, 30).tolist()
    )


@given(st.integers(1, 10**12), st.lists(st.integers(0, 1000), min_size=1).filter(any))
def test_counts_are_within_one_sample_of_their_shares(total, weights):
    counts = apportion(total, [*map(Fraction, weights)])
    assert sum(counts) == total
    assert all(abs(c - Fraction(total * w, sum(weights))) < 1 for c, w in zip(counts, weights, strict=True))


def test_every_batch_has_the_shares_and_whole_rows(mixed, paths):
    stored = {row["id"]: row["input_ids"] for path in paths for row in sp.load(path).to_arrow().to_pylist()}
    batches = list(mixed.batches(50))
    assert (len(mixed), mixed.counts) == (1000, [700, 300])
    assert [int((batch["id"] >= SMALL).sum()) for batch in batches] == [15] * 20
    assert [row for batch in batches for row in batch["input_ids"].tolist()] == [
        *map(stored.get, ids(batches))
    ]
    assert ids(mixed.batches(7)) == ids(batches) != ids(mixed.batches(50, seed=1))


def test_each_pass_is_whole_and_in_a_new_order_across_epochs(mixed):
    stream = [id_ for epoch in range(6) for id_ in ids(mixed.batches(64, epoch=epoch, buffer_bytes=20_000))]
    for first, rows in ((0, 2000), (SMALL, 40)):
        own = [id_ - first for id_ in stream if first <= id_ < first + rows]
        passes = [tuple(own[start : start + rows]) for start in range(0, len(own) - rows + 1, rows)]
        assert len(set(passes)) == len(passes) > 1
        assert all(sorted(each) == list(range(rows)) for each in passes)


def test_a_small_source_is_read_once(mixed, monkeypatch):
    opened, open_ = [], windows.Source.open
    monkeypatch.setattr(windows.Source, "open", lambda self, n: opened.append(self.rows) or open_(self, n))
    list(mixed.batches(100))
    assert opened.count(40) == 1


def test_without_shuffling_every_epoch_is_the_start_of_each_source(mixed):
    found = ids(mixed.batches(64, shuffle=False, epoch=3))
    assert [id_ for id_ in found if id_ < SMALL] == list(range(700))
    assert [id_ - SMALL for id_ in found if id_ >= SMALL] == [n % 40 for n in range(300)]


@pytest.mark.parametrize("grouped", [False, True])
def test_ranks_share_the_stream_and_resume_in_any_layout(mixed, grouped):
    options = {"epoch": 2, "buffer_bytes": 20_000, "group_by_length": grouped}
    everything = ids(mixed.batches(3, **options))
    ranks = [list(mixed.batches(3, rank=rank, world_size=3, **options)) for rank in range(3)]
    assert len({len(each) for each in ranks}) == 1
    assert [id_ for each in ranks for id_ in ids(each)] == everything
    first = mixed.batches(3, world_size=3, **options)
    for _ in range(41):
        next(first)
    state = json.loads(json.dumps(first.state_dict()))
    copy = pickle.loads(pickle.dumps(mixed))
    assert ids(copy.batches(3, rank=1, world_size=3, state=state)) == ids(ranks[1][41:])
    rest = [id_ for rank in range(2) for id_ in ids(copy.batches(16, rank=rank, world_size=2, state=state))]
    assert rest == [id_ for each in ranks for id_ in ids(each[41:])]


def test_grouping_by_length_spans_the_sources(mixed):
    def cells(**options):
        return sum(batch["input_ids"].size for batch in mixed.batches(8, trim=True, **options))

    assert cells(group_by_length=True) < 0.7 * cells()
    assert Counter(ids(mixed.batches(8, group_by_length=True))) == Counter(ids(mixed.batches(8)))


def test_a_state_of_other_weights_is_refused(mixed, paths):
    other = sp.mix(dict.fromkeys(paths, 1), samples=1000)
    assert other.fingerprint != mixed.fingerprint
    with pytest.raises(sp.DatasetError, match="another dataset, split or mix"):
        other.batches(8, state=mixed.batches(8).state_dict())


@pytest.mark.parametrize("layout", ["padded", "packed", "ragged"])
def test_shares_of_tokens_leave_padding_out(write, layout):
    def dataset(token, length):
        if layout == "ragged":
            return write(pa.table({"input_ids": [[token] * length] * 30}), {"input_ids": Column(IDS, "ids")})
        lengths = pa.array([length if layout == "padded" else [1, length - 1]] * 30)
        columns = {
            "input_ids": Column(IDS, "ids", width=8, length_column="n", pad_id=0),
            "n": Column(lengths.type, "length"),
        }
        return write(
            pa.table({"input_ids": [[token] * length + [0] * (8 - length)] * 30, "n": lengths}), columns
        )

    sources = [dataset(1, 2), dataset(2, 6)]
    mixed = sp.mix(dict.fromkeys(sources, 0.5), samples=100, by="tokens")
    tokens = Counter(
        t
        for batch in mixed.batches(16, attention="padding")
        for t in batch["input_ids"][batch["attention_mask"]]
    )
    assert (mixed.counts, tokens) == ([75, 25], {1: 150, 2: 150})
    assert repr(mixed).split()[-2:] == ["150", "50.0%"]
    assert sp.mix(sources, by="tokens").counts == [30, 30]


def test_temperature_evens_out_sizes(classified):
    sources = [classified(900), sp.load(classified(100)), classified(0)]
    assert sp.mix(sources).counts == [900, 100, 0]
    assert sp.mix(sources, temperature=2).counts == [750, 250, 0]
    assert len(ids(sp.mix(sources, temperature=100).batches(64))) == 1000


def test_repr_says_how_much_is_used_and_how_often(mixed):
    assert [line.split()[1:] for line in repr(mixed).splitlines()[2:]] == [
        ["2,000", "700", "70.0%", "35.0%", "0.35"],
        ["40", "300", "30.0%", "100.0%", "7.50"],
    ]
    assert "7.50" in mixed._repr_html_()


def test_tables_hold_the_first_epoch(mixed):
    assert mixed.to_arrow()["id"].to_pylist() == ids(mixed.batches(64))
    assert mixed.head(3).equals(mixed.to_arrow().slice(0, 3))
    assert mixed.ledger.rows_read == 2040


def test_pipelines_may_differ_but_not_vocabularies_or_widths(classified):
    first = classified(10, plan="pipeline/plan-a.json")
    assert len(sp.mix([first, classified(10, plan="pipeline/plan-b.json")])) == 20
    for fact, other in {"vocabulary": classified(10, words=99), "width": classified(10, width=9)}.items():
        with pytest.raises(sp.DatasetError, match=f"cannot be mixed: the {fact} of column 'input_ids'"):
            sp.mix([first, other])


def test_mistakes_are_named(mixed, paths, classified, write):
    large, small = paths
    for message, sources, options in [
        ("sources must be like", str(large), {}),
        ("sources must be like", {}, {}),
        ("the weight of .* not -1", {large: -1}, {}),
        ("the weight of .* not nan", {large: float("nan")}, {}),
        ("has the weight 0", {large: 0}, {}),
        ("as a list", {large: 1}, {"temperature": 2}),
        ("temperature must be", [large], {"temperature": 0}),
        ("samples must be", [large], {"samples": 0}),
        ("by must be", [large], {"by": "words"}),
        ("itself a mix", [mixed], {}),
        ("no split 'test'", [large], {"split": "test"}),
        ("cannot fill its share", {large: 1, classified(0): 1}, {}),
        ("no sequence of ids", [write(pa.table({"a": [1]}), {"a": Column(pa.int32())})], {"by": "tokens"}),
    ]:
        with pytest.raises(sp.SparkPrepError, match=message):
            sp.mix(sources, **options)
    with pytest.warns(UserWarning, match="gets none of the 10 samples"):
        assert max(ids(sp.mix({large: 1, small: 0.001}, samples=10).batches(4))) < SMALL


def test_pytorch_and_the_trainer_get_the_mix(mixed, paths, tmp_path):
    pytest.importorskip("torch")
    from torch.utils.data import DataLoader

    from sparkprep.loader.torch import TorchBatches, TorchLoader, TrainerRows

    expected = ids(mixed.batches(50))
    assert ids(TorchLoader(mixed, 50)) == expected
    workers = DataLoader(TorchBatches(mixed, 50), batch_size=None, num_workers=2)
    assert Counter(ids(workers)) == Counter(expected)
    for cache_dir in (None, tmp_path / "cache"):
        assert [row["id"] for row in TrainerRows(mixed, cache_dir=cache_dir)] == expected
    even = TrainerRows(sp.mix(dict.fromkeys(paths, 1), samples=1000), cache_dir=tmp_path / "cache")
    assert sum(row["id"] >= SMALL for row in even) == 500


def test_to_huggingface_holds_the_first_epoch(mixed, tmp_path):
    pytest.importorskip("datasets")
    assert list(mixed.to_huggingface(tmp_path / "cache")["id"]) == ids(mixed.batches(50))
