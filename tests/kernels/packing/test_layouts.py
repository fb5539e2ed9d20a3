from collections import Counter
from dataclasses import replace
from itertools import chain, groupby, pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkprep.choices import PACK_STRATEGIES
from sparkprep.engine.plan import Plan
from sparkprep.errors import InputError, ParameterError
from sparkprep.kernels.column import Column
from sparkprep.kernels.packing.pack import Pack
from sparkprep.kernels.shaping import Shape
from tests.kernels.packing.support import blocks_by_loop, pack, pieces, planned, records_of, routed, sequences
from tests.kernels.support import lists_of

IDS = pa.list_(pa.int32())


@pytest.fixture(autouse=True)
def small_decks(monkeypatch):
    monkeypatch.setattr("sparkprep.kernels.packing.pack.DECK_TOKENS", 32)


@st.composite
def corpora(draw):
    """A length, and rows that are null, empty, equal and longer than it."""
    row = st.one_of(lists_of(range(2, 9), *sizes) for sizes in ((3, 0), (20, 4), (70, 50)))
    rows = [*draw(st.lists(row, min_size=5, max_size=30)), *([first, 2, 3] for first in range(2, 9))]
    return draw(st.sampled_from([1, 5, 16, 50])), [None, [], *rows, *draw(lists_of(rows, 40)), *[[7, 7]] * 30]


@settings(max_examples=10)
@given(corpus=corpora())
def test_best_fit_keeps_every_token_and_splits_only_what_is_too_long(corpus):
    length, rows = corpus
    blocks = pack(Pack(input_col="ids", length=length, bos_id=0, eos_id=1), 3, 100, ids=rows)
    expected = pieces([[0, *row, 1] for row in rows if row], length)
    assert sorted(sequences(blocks)) == sorted(expected)
    assert max(map(len, blocks["input_ids"])) <= length
    assert len(blocks["input_ids"]) == blocks_by_loop(map(len, expected), length)


@settings(max_examples=10)
@given(corpus=corpora())
def test_concat_joins_whole_documents_and_cuts_full_blocks(corpus):
    length, rows = corpus
    blocks = pack(Pack(input_col="ids", length=length, eos_id=1, strategy="concat"), 3, 100, ids=rows)
    stream = list(chain(*blocks["input_ids"]))
    documents = [list(run) for is_end, run in groupby(stream, (1).__eq__) if not is_end]
    assert sorted(documents) == sorted(filter(None, rows)) and stream.count(1) == len(documents)
    assert blocks["input_ids"] == pieces([stream], length)
    edges = sorted({*range(0, len(stream), length), *(at + 1 for at, id_ in enumerate(stream) if id_ == 1)})
    assert sequences(blocks) == [stream[start:stop] for start, stop in pairwise(edges)]


@pytest.mark.parametrize("strategy", PACK_STRATEGIES)
@settings(max_examples=10)
@given(corpus=corpora())
def test_blocks_depend_on_content_and_seed_alone(strategy, corpus):
    length, rows = corpus
    step = Pack(input_col="ids", length=length, strategy=strategy)
    expected = pack(step, ids=rows)
    assert pack(step, 7, 64, ids=rows[::-1]) == expected
    assert pack(step, 2, 300, ids=pa.array(rows, pa.large_list(pa.int16()))) == expected
    assert pack(replace(step, seed=1), ids=rows) != expected


@pytest.mark.parametrize("strategy", PACK_STRATEGIES)
def test_each_sequence_has_the_kept_values_of_its_row(strategy):
    rows = [[2**40 + number] * (number % 23 + 1) for number in range(100)]
    tags = [None if number % 3 else {"words": ["a"] * (number % 2)} for number in range(100)]
    step = Pack(input_col="ids", length=10, strategy=strategy, keep_cols=["id", "tag"])
    blocks = pack(step, 3, 100, ids=rows, id=range(100), tag=tags)
    assert list(map(len, blocks["id"])) == list(map(len, blocks["seq_lengths"]))
    for ids, number, tag in zip(sequences(blocks), chain(*blocks["id"]), chain(*blocks["tag"]), strict=True):
        assert set(ids) == {2**40 + number} and tag == tags[number]


def test_labels_travel_with_their_row():
    rows = [[5, 6], [5, 6], [7], [], [8, 9, 5]]
    labels = [[-100, 6], [5, -100], [7], [], None]
    step = Pack(input_col="ids", label_col="tags", length=8, bos_id=0, eos_id=1)
    blocks = pack(step, 2, ids=rows, tags=labels)
    assert sorted(zip(sequences(blocks), sequences(blocks, "labels"), strict=True)) == [
        ([0, 5, 6, 1], [-100, -100, 6, -100]),
        ([0, 5, 6, 1], [-100, 5, -100, -100]),
        ([0, 7, 1], [-100, 7, -100]),
        ([0, 8, 9, 5, 1], [-100] * 5),
    ]


def test_a_row_with_labels_is_never_split():
    step = Pack(input_col="ids", label_col="tags", length=2)
    with pytest.raises(InputError, match="row 2: SequencePacker: 3 tokens do not fit in 2"):
        pack(step, ids=[[1], [], [1, 2, 3]], tags=[[1], [], [1, 2, 3]])
    with pytest.raises(ParameterError, match="would split rows that have labels"):
        pack(replace(step, strategy="concat"), ids=[[1]], tags=[[1]])


@pytest.mark.parametrize("strategy", PACK_STRATEGIES)
@pytest.mark.parametrize("distinct", [1, 20_000])
def test_no_group_is_sent_all_rows_of_one_length(strategy, distinct):
    table = pa.table({"ids": [[number % distinct] * 5 for number in range(20_000)]})
    step = Pack(input_col="ids", length=50, strategy=strategy)
    records = records_of(step, table, tasks=4)
    layout, routes = planned(step, records, 5000)
    sent = [sum(routed(records, routes, group)["tokens"].to_pylist()) for group in range(layout.groups)]
    assert layout.groups == 20 and max(sent) < 2 * 5000


def test_concat_scatters_equal_documents(monkeypatch):
    monkeypatch.undo()
    rows = [[number] for number in range(1, 5000)] + [[0]] * 100
    blocks = pack(Pack(input_col="ids", length=50, strategy="concat"), ids=rows)
    assert max(block.count(0) for block in blocks["input_ids"]) < 8


@pytest.mark.parametrize("strategy", PACK_STRATEGIES)
def test_more_copies_than_runs_are_all_kept(strategy):
    blocks = pack(Pack(input_col="ids", length=64, strategy=strategy), 3, 5000, ids=[[1, 2, 3]] * 10_001)
    assert Counter(chain(*blocks["input_ids"])) == {1: 10_001, 2: 10_001, 3: 10_001}


@pytest.mark.parametrize("strategy", PACK_STRATEGIES)
def test_rows_that_differ_from_those_counted_are_noticed(strategy):
    step = Pack(input_col="ids", length=16, strategy=strategy)
    records = records_of(
        step, pa.table({"ids": [[first] * size for first in range(2, 9) for size in range(1, 20)]})
    )
    layout, routes = planned(step, records, 1 << 20)
    schema, cells = Plan.of([step], {"ids": Column(IDS)}).schema, np.arange(len(records))
    for changed in (cells[:-1], cells[1:], np.delete(cells, 9), np.append(cells, 9)):
        with pytest.raises(InputError, match="changed between two passes"):
            layout.fill(0, routed(records.take(changed), routes, 0).to_batches(), schema)


def test_mistakes_are_refused_before_any_row():
    step, given = Pack(input_col="ids", length=4), {"ids": Column(IDS), "text": Column(pa.string())}
    shape = Shape(input_col="ids", output_col="padded", length=4)
    for steps, message in [
        ([shape, replace(step, input_col="padded")], "is padded. Set padSide='none'"),
        ([step, replace(shape, input_col="input_ids")], "must be the last stage, but SequenceShaper"),
        ([replace(step, input_col="text")], "Put a WordTokenizer and a WordIndexer before"),
        ([replace(step, keep_cols=["id"])], "there is no column 'id'"),
        ([replace(step, keep_cols=["text"], length_col="text")], "both named 'text'"),
    ]:
        with pytest.raises(ParameterError, match=message):
            Plan.of(steps, given)
