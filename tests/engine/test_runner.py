import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkprep import Vocabulary
from sparkprep.columnar.counter import Counter
from sparkprep.engine import runner as runner_module
from sparkprep.engine.auditor import Auditor
from sparkprep.engine.runner import BATCH_BYTES, Runner
from sparkprep.errors import InputError
from sparkprep.kernels import samples
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.samples import OneHot
from sparkprep.kernels.shaping import NextWord, Shape
from sparkprep.kernels.skip_grams import SkipGrams
from sparkprep.kernels.text.tokenize import Tokenize
from sparkprep.kernels.text.whole_texts import SplitSentences
from sparkprep.kernels.text.words import Index
from sparkprep.kernels.word_sampling import Negatives, Subsample
from tests.kernels.support import lists_of, plan_of, run

VOCABULARY = Vocabulary([*"abc", "End."], counts=[50, 20, 9, 5], special_tokens=["<PAD>", "<UNK>"])
SENTENCES = SplitSentences(input_col="text", output_col="sentence")
TOKENIZE = Tokenize(input_col="sentence", output_col="words", mode="whitespace")
INDEX = Index(input_col="words", output_col="ids", vocabulary=VOCABULARY)
POOLS = []  # A pool must outlive the buffers that it gave.
CHAINS = {
    "windows": [
        NextWord(input_col="ids", bos_id=1),
        Shape(input_col="data", label_col="label", output_col="x", length=3, too_long="window", stride=1),
        OneHot(input_col="x", output_col="hot"),
    ],
    "pairs": [
        Subsample(input_col="ids", output_col="kept", vocabulary=VOCABULARY, indexed=True, threshold=0.1),
        SkipGrams(input_col="kept", pair_key_col="pair"),
        Negatives(vocabulary=VOCABULARY, indexed=True, key_col="pair"),
    ],
}


def table_of(texts):
    return pa.table({"row": range(13), "text": [*texts[:5], None, *texts[5:]]})


TEXTS = lists_of([*"aabcZ", "End."], 15).map(" ".join)
LONG_TEXT = "a b c a End. Z b a End. " * 8
TABLES = st.lists(TEXTS, min_size=11, max_size=11).map(lambda texts: table_of([*texts, LONG_TEXT]))


def rows_of(runner, table, size):
    batches = table.to_batches(size)
    return [
        row for batch in batches for piece in runner.run(batch) for row in runner.to_arrow(piece).to_pylist()
    ]


@pytest.mark.parametrize("chain", CHAINS)
@settings(max_examples=4)
@given(table=TABLES)
def test_fused_steps_give_what_they_give_one_by_one_however_batches_are_cut(chain, monkeypatch, table):
    steps = [SENTENCES, TOKENIZE, INDEX, *CHAINS[chain]]
    plan = plan_of(steps, table)
    columns = table.to_pydict()
    for step in plan.steps:
        columns = run(step, **columns)
    expected = pa.table(columns).to_pylist()
    assert len(expected) > 13
    for size, budget in ((1, BATCH_BYTES), (5, 2000), (13, BATCH_BYTES), (13, 1)):
        monkeypatch.setattr(runner_module, "BATCH_BYTES", budget)
        assert rows_of(Runner(plan), table, size) == expected
    for piece in Runner(plan).run(table):
        assert piece.origins.tolist() == piece.batch["row"].to_pylist()


@settings(max_examples=3)
@given(st.lists(TABLES, min_size=8, max_size=8))
def test_threads_can_share_a_runner(tables):
    runner = Runner(plan_of([SENTENCES, TOKENIZE, INDEX, *CHAINS["pairs"]], tables[0]))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda table: rows_of(runner, table, 4), tables))
    assert found == [rows_of(runner, table, 4) for table in tables]


def test_no_rows_give_no_pieces():
    table = table_of([""] * 12)[:0]
    assert list(Runner(plan_of([SENTENCES, TOKENIZE], table)).run(table)) == []


def test_each_row_that_gives_nothing_has_one_reason():
    texts = ["a", None, "", "a b c", "a b c End. Z", None, "a"]
    shape = Shape(input_col="ids", output_col="x", length=2, too_long="drop")
    table = pa.table({"text": texts})
    one = Runner(plan_of([SENTENCES, TOKENIZE, INDEX, shape], table)).run(
        table, skipped=pa.array([None] * 5 + ["bad_utf8", "bad_fields"])
    )
    assert [row for piece in one for row in piece.origins] == [0, 4]
    dropped = {reason: rows.tolist() for reason, rows in one.dropped.items()}
    assert dropped == {
        "null_text": [1],
        "empty_text": [2],
        "too_long": [3],
        "bad_utf8": [5],
        "bad_fields": [6],
    }


@pytest.mark.parametrize("budget", [1, BATCH_BYTES])
def test_an_error_names_the_input_row_after_rows_were_dropped_multiplied_and_cut(budget, monkeypatch):
    monkeypatch.setattr(runner_module, "BATCH_BYTES", budget)
    table = pa.table({"text": [None, "End. End. End.", "", "End. Zebra", "a"]})
    strict = Index(input_col="words", output_col="ids", vocabulary=VOCABULARY, handle_unknown="error")
    with pytest.raises(InputError, match=r"^a\.txt, line 4: WordIndexer: 'Zebra'"):
        list(
            Runner(plan_of([SENTENCES, TOKENIZE, strict], table)).run(
                table, lambda row: f"a.txt, line {row + 1}"
            )
        )


def piece_sizes(step, **columns):
    table = pa.table(columns)
    runner = Runner(plan_of([step], table))
    return np.array([(piece.batch.size, runner.to_arrow(piece).nbytes) for piece in runner.run(table)]).T


def test_one_hot_rows_of_50000_by_100_come_one_at_a_time():
    rows, sizes = piece_sizes(OneHot(input_col="ids", output_col="x", size=50_000), ids=[[7] * 100] * 5)
    assert rows.tolist() == [1] * 5
    assert sizes.max() < 20 << 20


def test_windows_that_overlap_much_come_in_bounded_batches():
    step = Shape(input_col="ids", output_col="x", length=100, stride=99, too_long="window")
    table = pa.table({"ids": [[7] * 1099] * 100})
    sizes = [piece.batch.size for piece in Runner(plan_of([step], table).select(["x"])).run(table)]
    assert sum(sizes) == 100_000
    assert max(sizes) * 400 <= BATCH_BYTES


def test_a_large_column_is_carried_to_pairs_in_bounded_batches():
    rows, sizes = piece_sizes(SkipGrams(input_col="ids", max_skips=1), ids=[[7] * 51], text=["x" * 2**19])
    assert rows.sum() == 100
    assert sizes.max() < 1.1 * BATCH_BYTES


def test_copying_a_huge_column_to_every_pair_is_refused():
    with pytest.raises(InputError, match=r"row 1: SkipGramExploder: copying \['text'\] to each pair"):
        piece_sizes(SkipGrams(input_col="ids"), ids=[[], [7] * 10_000], text=["", "x" * 2**20])


@pytest.fixture(scope="module")
def text8():
    """One row of ten million words, and their vocabulary."""
    words = [f"w{number:04}" for number in range(1000)]
    vocabulary = Vocabulary(words, counts=range(1000, 0, -1), special_tokens=["<PAD>", "<UNK>"])
    return pa.table({"text": [" ".join([" ".join(words)] * 10_000)]}), vocabulary


@contextmanager
def memory_under(mebibytes):
    """Numpy's peak and Arrow's peak together."""
    default = pa.default_memory_pool()
    POOLS.append(pool := pa.proxy_memory_pool(default))
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] + pool.max_memory() < mebibytes << 20
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(default)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["skipgram", "lm"])
def test_a_row_of_ten_million_words_takes_bounded_memory(task, text8):
    table, vocabulary = text8
    steps = [Tokenize(input_col="text", output_col="words", mode="punctuation", lowercase=True)]
    steps += [Index(input_col="words", output_col="ids", vocabulary=vocabulary)]
    if task == "skipgram":
        steps += [Subsample(input_col="ids", output_col="kept", vocabulary=vocabulary, indexed=True)]
        steps += [SkipGrams(input_col="kept", token_col="x")]
    else:
        steps += [NextWord(input_col="ids", bos_id=1)]
        steps += [Shape(input_col="data", label_col="label", output_col="x", length=100, too_long="window")]
    plan = plan_of(steps, table).select(["x"])
    auditor = Auditor(plan)
    with memory_under(440):  # The 60 million pairs alone take 460 MiB.
        rows = sum(piece.batch.size for piece in Runner(plan, auditor).run(table))
    assert rows == (100_000 if task == "lm" else pytest.approx(60_000_000, rel=0.001))
    assert auditor.ledger.tokens_kept == 10_000_000


def test_a_row_of_ten_million_words_is_counted_in_bounded_memory(text8):
    counter = Counter()
    with memory_under(300):
        words = Tokenize(input_col="text", output_col="words").run(
            Batch({"text": text8[0]["text"].chunk(0)}, 1)
        )
        counter.add(words.columns["words"].values)
        counts = counter.drain()["count"].to_pylist()
    assert counts == [10_000] * 1000


def test_a_lenient_runner_counts_each_row_past_a_limit_and_keeps_its_neighbours(monkeypatch):
    monkeypatch.setattr(samples, "MAX_ROW_BYTES", 24)
    rows = [[0] * 4, [1], [0] * 5, [1] * 6, [0, 1], [1] * 4]
    table = pa.table({"ids": rows})
    plan = plan_of([OneHot(input_col="ids", output_col="hot", size=2)], table)
    runner = Runner(plan, auditor := Auditor(plan), lenient=True)
    kept = [row for piece in runner.run(table) for row in runner.to_arrow(piece)["ids"].to_pylist()]
    assert kept == [[1], [0, 1]]
    assert auditor.ledger.rows_dropped == {"too_large": 4}
