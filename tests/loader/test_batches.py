import json
import threading

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

import sparkprep
from sparkprep.dataset.shards import ROW_GROUP_BYTES, ShardReader
from sparkprep.errors import DatasetError, ParameterError
from sparkprep.kernels.column import Column
from sparkprep.loader import windows

SMALL = {"buffer_bytes": 8000}


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(batches):
    return [id_ for batch in batches for id_ in batch]


def saved(batches):
    return json.loads(json.dumps(batches.state_dict()))


@pytest.fixture
def data(classified):
    """1,003 rows in uneven shards, and several windows with `SMALL`."""
    return sparkprep.load(classified(1003, cuts=[1, 40, 700], group_bytes=500))


@pytest.fixture
def rows_read(monkeypatch):
    counts, read = [], ShardReader.read

    def counting(self, groups):
        table = read(self, groups)
        counts.append(len(table))
        return table

    monkeypatch.setattr(ShardReader, "read", counting)
    return counts


@pytest.mark.parametrize(
    ("rows", "options", "why"),
    [(0, {}, "the split has no samples"), (70, {"drop_last": True, "world_size": 3}, "70 rows do not fill")],
)
def test_a_loader_that_gives_no_step_says_so(classified, rows, options, why):
    with pytest.warns(UserWarning, match=f"no batches: {why}"):
        assert list(sparkprep.load(classified(rows)).batches(32, **options)) == []


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [32, 32, 6]), (True, [32, 32])])
def test_the_last_batch_is_short_or_dropped(classified, drop_last, sizes):
    batches = sparkprep.load(classified(70)).batches(32, drop_last=drop_last)
    assert len(batches) == len(sizes)
    assert [len(batch["label"]) for batch in batches] == sizes


def test_without_shuffling_rows_come_as_stored(data):
    assert flat(ids(data.batches(50, shuffle=False, **SMALL))) == list(range(1003))


def test_shuffled_rows_stay_whole_and_can_be_written_to(data):
    stored = data.to_arrow().to_pylist()
    for batch in data.batches(64, **SMALL):
        assert list(batch) == ["input_ids", "length", "label", "id", "attention_mask"]
        assert all(array.flags.writeable and array.flags.c_contiguous for array in batch.values())
        for name in data.columns:
            assert batch[name].tolist() == [stored[id_][name] for id_ in batch["id"]]
        assert (batch["attention_mask"] == (batch["input_ids"] > 0)).all()


def test_the_order_depends_on_the_seed_and_epoch_alone(data):
    def order(size=32, world_size=1, **options):
        ranks = [
            data.batches(size, rank=r, world_size=world_size, **options, **SMALL) for r in range(world_size)
        ]
        return flat(flat(map(ids, ranks)))

    assert order() == order(7) == order(world_size=3)
    orders = [order(), order(seed=1), order(epoch=1), order(seed=-1), order(seed=2**70)]
    assert len(set(map(tuple, orders))) == 5
    assert all(sorted(each) == list(range(1003)) for each in orders)


def test_the_order_is_the_same_in_every_version_of_numpy(data):
    assert next(data.batches(6, seed=3, epoch=1, **SMALL))["id"].tolist() == [818, 310, 73, 932, 169, 666]


@pytest.mark.parametrize(("rows", "options"), [(10_003, {}), (200_000, {"buffer_bytes": 300_000})])
def test_rows_sorted_by_label_mix_nearly_as_a_true_shuffle_does(classified, rows, options):
    # The second has 128 row groups to a window, as by default, and is about 35 times the buffer.
    data = sparkprep.load(classified(rows, labels=77, cuts=[rows // 3], group_bytes=300_000 // 128))
    found = np.mean([len(set(b["label"].tolist())) for b in data.batches(64, drop_last=True, **options)])
    assert found > 0.9 * 77 * (1 - (76 / 77) ** 64)


@pytest.mark.parametrize(("size", "world_size"), [(32, 2), (167, 3), (501, 2), (2, 7), (2000, 4)])
def test_ranks_share_each_sample_once_in_equal_steps(data, size, world_size):
    ranks = [ids(data.batches(size, rank=r, world_size=world_size, **SMALL)) for r in range(world_size)]
    assert len({len(batches) for batches in ranks}) == 1
    assert all(0 < len(batch) <= size for batch in flat(ranks))
    assert sorted(flat(flat(ranks))) == list(range(1003))


def test_ranks_that_cannot_take_equal_steps_are_refused(data):
    with pytest.raises(ParameterError, match=r"empty last batch\. Pass drop_last=True"):
        data.batches(1, world_size=2)
    assert len(data.batches(1, world_size=2, drop_last=True)) == 501


def test_a_rank_reads_about_its_share(classified, rows_read):
    data = sparkprep.load(classified(20_000, group_bytes=2000))
    list(data.batches(100, rank=1, world_size=4, buffer_bytes=20_000))
    assert 5000 <= sum(rows_read) < 6000


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"group_by_length": True}, {"drop_last": True}])
def test_resuming_twice_gives_the_batches_that_would_have_followed(data, options):
    options = {"rank": 1, "world_size": 2, "seed": 5, "epoch": 2, **options, **SMALL}
    seen, state = [], None
    for count in (3, 0, 11, 99, 1):
        batches = data.batches(20, state=state, **options)
        seen += ids(batch for _, batch in zip(range(count), batches, strict=False))
        state = saved(batches)
    assert seen == ids(data.batches(20, **options))
    assert len(json.dumps(state)) < 300


def test_resuming_does_not_read_what_came_before(classified, rows_read):
    data = sparkprep.load(classified(20_000, group_bytes=2000))
    batches = data.batches(100, buffer_bytes=20_000)
    batches.seek(190)
    assert len(list(data.batches(100, state=saved(batches)))) == 10
    assert sum(rows_read) < 1500


@pytest.mark.parametrize("group_by_length", [False, True])
def test_resuming_with_other_world_and_batch_sizes_repeats_and_skips_nothing(data, group_by_length):
    seen, state = [], None
    for size, world_size, count in [(2, 3, 20), (9, 2, 7), (16, 5, 2), (16, 1, 99)]:
        options = {"world_size": world_size, "state": state, "group_by_length": group_by_length, **SMALL}
        ranks = [data.batches(size, rank=rank, **options) for rank in range(world_size)]
        for batches in ranks:
            seen += ids(batch for _, batch in zip(range(count), batches, strict=False))
        state = saved(ranks[0])
        assert all(saved(batches) == state for batches in ranks)
    assert sorted(flat(seen)) == list(range(1003))


def test_a_state_that_does_not_belong_is_refused(data, classified):
    state = saved(data.batches(8, epoch=1))
    for other in (classified(1003, first=1), classified(1003, cuts=[500])):
        with pytest.raises(DatasetError, match="another dataset"):
            sparkprep.load(other).batches(8, state=state)
    with pytest.raises(ParameterError, match="epoch=2, but state was saved with epoch=1"):
        data.batches(8, epoch=2, state=state)
    for broken in ({}, "state.json", {**state, "layout": [0, 0, False]}):
        with pytest.raises(ParameterError, match="not what a loader's state_dict"):
            data.batches(8, state=broken)


def test_a_large_dataset_goes_in_rounds_and_a_rank_opens_only_its_own(classified, monkeypatch):
    monkeypatch.setattr(windows, "ROUND_BYTES", 1)
    monkeypatch.setattr(windows, "ROUND_SHARDS", 3)
    opened, open_ = [], windows.Source.open
    monkeypatch.setattr(
        windows.Source, "open", lambda self, index: opened.append(index) or open_(self, index)
    )
    data = sparkprep.load(classified(1200, cuts=range(100, 1200, 100)))
    ranks = [flat(ids(data.batches(32, rank=rank, world_size=2))) for rank in range(2)]
    assert sorted(flat(ranks)) == list(range(1200))
    assert sorted(opened) == list(range(12))


def test_grouping_by_length_leaves_little_padding_to_trim(classified):
    data = sparkprep.load(classified(5001, width=64, group_bytes=10_000))

    def fill(**options):
        options |= {"trim": True, "rank": 1, "world_size": 2, "buffer_bytes": 500_000}
        masks = [batch["attention_mask"] for batch in data.batches(16, **options)]
        assert all(mask[:, -1].any() for mask in masks)
        return sum(mask.sum() for mask in masks) / sum(mask.size for mask in masks)

    assert fill() < 0.6 and fill(group_by_length=True) > 0.95


def test_unpadded_rows_and_kept_columns_cross_windows(write):
    rows = [{"ids": [i] * (i % 5), "id": 2**60 + i if i % 7 else None, "text": f"t{i}"} for i in range(600)]
    columns = {
        "ids": Column(pa.list_(pa.int32()), "ids"),
        "id": Column(pa.int64()),
        "text": Column(pa.string()),
    }
    data = sparkprep.load(write(pa.Table.from_pylist(rows), columns, group_bytes=200))
    found = [
        {"ids": tokens[mask].tolist(), "id": id_, "text": text}
        for b in data.batches(37, group_by_length=True, buffer_bytes=5000)
        for tokens, mask, id_, text in zip(b["ids"], b["ids_mask"], b["id"].tolist(), b["text"], strict=True)
    ]
    assert sorted(found, key=lambda row: int(row["text"][1:])) == rows


def test_an_empty_split_has_no_batches(classified):
    assert list(sparkprep.load(classified(0)).batches(4, world_size=2)) == []


def test_row_groups_larger_than_the_buffer_are_read_whole(classified):
    data = sparkprep.load(classified(1000, cuts=[500]))
    assert sorted(flat(ids(data.batches(64, **SMALL)))) == list(range(1000))


def test_an_error_loses_no_rows(classified):
    folder = classified(1003, group_bytes=500)
    batches = sparkprep.load(folder).batches(50, **SMALL)
    seen = ids([next(batches)])
    shard = next(folder.glob("train/*")).rename(folder / "away")
    with pytest.raises(DatasetError, match="is missing"):
        for batch in batches:
            seen += ids([batch])
    shard.rename(folder / "train/part0-000.parquet")
    assert sorted(flat(seen + ids(batches))) == list(range(1003))


def test_an_abandoned_epoch_leaves_no_threads(data):
    before = set(threading.enumerate())
    batches = data.batches(8, **SMALL)
    next(batches)
    started = set(threading.enumerate()) - before
    del batches
    for thread in started:
        thread.join(10)
    assert started and not any(thread.is_alive() for thread in started)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number of at least 1, not 0"),
        ({"batch_size": 3.5}, "batch_size must be a whole number"),
        ({"seed": None}, "seed must be a whole number, not None"),
        ({"rank": 2, "world_size": 2}, "rank must be below world_size=2"),
        ({"one_hot": ["lable"]}, r"'lable' is not a column of ids.*\['input_ids', 'label'\]"),
        ({"embed": ["input_ids"]}, "has no vectors"),
        ({"attention": "block"}, "not packed"),
    ],
)
def test_a_wrong_option_is_refused_before_the_loop(classified, options, message):
    with pytest.raises(ParameterError, match=message):
        sparkprep.load(classified(3)).batches(**{"batch_size": 4, **options})


def test_banking77_mixes_as_a_true_shuffle_does(corpora, write):
    options = csv.ParseOptions(newlines_in_values=True)
    names = csv.read_csv(corpora / "banking77/train.csv", parse_options=options)["category"]
    labels = names.combine_chunks().dictionary_encode().indices
    columns = {"ids": Column(pa.list_(pa.int32()), "ids", width=128), "label": Column(pa.int32(), "label")}
    table = pa.table({"ids": [[0] * 128] * len(labels), "label": labels})
    data = sparkprep.load(write(table, columns, group_bytes=ROW_GROUP_BYTES))
    assert np.mean([len(set(batch["label"].tolist())) for batch in data.batches(64, drop_last=True)]) > 41.5
