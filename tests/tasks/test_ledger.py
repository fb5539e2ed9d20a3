"""Nothing that a task reads is missing from its ledger."""

import pytest

import sparkprep as sp
from sparkprep.report import summary

LINES = ["text,label,day", "héllo you,x,1", "héllo you,x,1", " ,x,1", "later one,y,2", "no day,y,", "bye,y,1"]


def test_filtered_rows_and_the_characters_of_every_row_are_counted(file):
    data = sp.tasks.classify(
        file("a.csv", *LINES), "out", where="nullif(day, '') = '1'", dedupe=True, length=4
    )
    ledger = sp.load("out").ledger
    assert (ledger.rows_read, ledger.rows_dropped) == (6, {"duplicate": 1, "empty_text": 1, "filtered": 2})
    assert (ledger.characters_read, ledger.characters_kept) == (37, 12)
    assert ledger.characters_dropped == {"duplicate": 9, "empty_text": 1, "filtered": 15}
    assert ledger.to_pandas().loc["dropped: duplicate"].isna().tolist() == [False, True, False]
    text = " ".join(summary(data.manifest, "out").split())
    assert "Tokens are counted in 2 rows, not in the 4 dropped before tokenizing" in text
    assert "Not counted" not in text
    with pytest.raises(sp.InputError, match="The input has no rows"):
        sp.tasks.classify("a.csv", "none", where="day = '3'")


def test_the_summary_says_when_spark_filtered_rows_unseen(spark):
    rows = spark.createDataFrame([("a", 1), ("b", 2)], "text string, day int")
    data = sp.tasks.lm(rows, "out", where="day = 1", length=4)
    assert data.ledger.rows_read == 1 and "Not counted" in summary(data.manifest, "out")


def test_a_filtered_sentence_is_not_checked(file):
    lines = ['{"tokens": ["a"], "tags": ["O"], "ok": true}', '{"tokens": ["a"], "tags": [], "ok": false}']
    assert sp.tasks.tag(file("a.jsonl", *lines), "out", where="ok").ledger.rows_dropped == {"filtered": 1}


@pytest.mark.slow
def test_a_text_past_the_tokenizers_limit_is_skipped_on_request(file):
    pytest.importorskip("tokenizers")
    options = {"tokenizer": "openai-community/gpt2", "pack": "concat", "length": 8}
    file("a.txt", "one two", "a " * (9 << 20), "three")
    with pytest.raises(sp.InputError, match=r"a\.txt, line 2: .* over 16 MiB.* --on-bad-row skip"):
        sp.tasks.lm("a.txt", "out", **options)
    ledger = sp.tasks.lm("a.txt", "out", on_bad_row="skip", **options).ledger
    assert (ledger.rows_dropped, ledger.tokens_kept) == ({"too_large": 1}, 3)
    assert ledger.characters_dropped == {"too_large": 18 << 20}
