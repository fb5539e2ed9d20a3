"""The kernels that choose training rows, against plain loops."""

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from sparkprep.engine.auditor import Auditor
from sparkprep.engine.runner import Runner
from sparkprep.kernels.batch import SPLITS, Batch
from sparkprep.kernels.curation.duplicates import Deduplicate
from sparkprep.kernels.curation.filters import DropBlanks
from sparkprep.kernels.curation.splitting import Split
from sparkprep.kernels.text.tokenize import Tokenize
from sparkprep.kernels.text.whole_texts import SplitSentences
from tests.kernels.support import plan_of, run

TEXTS = st.none() | st.text("aA \t\u00a0é\0", max_size=3)
PAIRS = st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=12)


def columns(pairs):
    return {
        name: pa.array(values, pa.string())
        for name, values in zip("ab", zip(*pairs, strict=True), strict=True)
    }


@given(PAIRS)
def test_a_row_goes_when_all_its_texts_are_blank(pairs):
    kept = run(DropBlanks(input_cols=["a", "b"]), **columns(pairs))
    expected = [pair for pair in pairs if any((text or "").split() for text in pair)]
    assert list(zip(kept["a"], kept["b"], strict=True)) == expected


@given(PAIRS)
def test_each_half_of_a_key_is_equal_just_for_equal_rows(pairs):
    keys = Deduplicate(input_cols=["a", "b"]).keys(Batch(columns(pairs), len(pairs)))
    for half in (keys["hash"].to_pylist(), keys["check"].to_pylist()):
        assert [half.index(key) for key in half] == [pairs.index(pair) for pair in pairs]
    assert keys["hash"] != keys["check"]


@given(PAIRS, st.integers(0, 9))
def test_a_split_follows_the_group_or_else_the_text_whatever_its_case_and_spacing(pairs, seed):
    step = Split(input_cols=["a"], group_col="b", validation=0.3, test=0.3, seed=seed)
    seen = {}
    for (text, group), split in zip(pairs, run(step, **columns(pairs))["split"], strict=True):
        key = ("group", group.strip()) if (group or "").strip() else ("text", *(text or "").lower().split())
        assert seen.setdefault(key, split) == split


def test_each_row_and_token_is_counted_in_one_split_also_when_it_was_read_before_the_splitter():
    table = pa.table(
        {"text": [f"Line {n} starts. It has {n} cats. Bye now {n}." for n in range(60)] + [None]}
    )
    steps = [
        SplitSentences(input_col="text", output_col="sentence"),
        Tokenize(input_col="sentence", output_col="words"),
        Split(input_cols=["sentence"], validation=0.4, test=0.4),
    ]
    plan = plan_of(steps, table)
    runner = Runner(plan, Auditor(plan), splits=True)
    rows = [(piece.split, row) for piece in runner.run(table) for row in runner.to_arrow(piece).to_pylist()]
    assert len(rows) == 180 and all(SPLITS[split] == row["split"] for split, row in rows)
    homes = {}
    for split, row in rows:
        homes[row["text"]] = min(split, homes.get(row["text"], split))
    for split, auditor in runner.auditors.items():
        ledger, words = auditor.ledger, sum(len(row["words"]) for own, row in rows if own == split)
        assert (ledger.tokens_read, ledger.tokens_kept) == (words, words)
        assert ledger.rows_kept == list(homes.values()).count(split) == ledger.rows_read - (split == 0)
