import json

import pytest

import sparkprep as sp
from sparkprep.analysis.findings import findings
from tests.tokenizers.support import BERT

pytest.importorskip("tokenizers")
PREFIXES = {"tokenizer": BERT, "query_prefix": "q ", "document_prefix": "d "}


def test_each_text_has_its_own_prefix_and_length_in_training_and_serving(file):
    rows = [
        {"query": "one two three", "positive": "a b c d e", "negatives": ["x &amp; y", " ", "z"]},
        {"query": "four", "positive": "f", "negatives": []},
        {"query": "five", "positive": " ", "negatives": ["x"]},
    ]
    path = file("a.jsonl", *map(json.dumps, rows))
    data = sp.tasks.retrieval(path, "out", query_length=5, length=7, clean=True, partitions=1, **PREFIXES)
    assert data.ledger.rows_dropped == {"empty_text": 1} and data.ledger.tokens_dropped == {"truncated": 2}
    assert any("--query-length 6" in each.remedy for each in findings(data.manifest))
    (batch,), pipeline = data.batches(2, shuffle=False), sp.load_pipeline("out")
    assert pipeline.decode(batch["query_ids"]) == ["q one two", "q four"]
    assert pipeline.decode(batch["positive_ids"]) == ["d a b c d", "d f"]
    assert pipeline.decode(batch["negative_ids"]) == [["d x & y", "d z"], ["", ""]]
    assert batch["negative_lengths"].tolist() == [[6, 4], [0, 0]]
    for name in rows[0]:
        served = pipeline.transform({name: [row[name] for row in rows[:2]]})
        assert len(served) == 3 and all((values == batch[key]).all() for key, values in served.items())

    again = sp.tasks.retrieval(path, "again", pipeline="out")
    assert again.fingerprint == data.fingerprint


@pytest.mark.slow
def test_negatives_may_be_in_several_columns_or_in_none(file):
    path = file("a.csv", "anchor,pos,negative_1,negative_2", "a b c d e f g h i j,b,c c c,7", "e,f,,g")
    test = file("b.csv", "anchor,pos", "h,i")
    data = sp.tasks.retrieval(path, "out", test=test, length="auto", **PREFIXES)
    assert sorted(data.to_arrow()["negative_lengths"].to_pylist()) == [[4], [6, 4]]
    assert data.columns["positive_ids"].width == 6
    assert next(iter(sp.load("out", "test").batches(1)))["negative_ids"].shape == (1, 0, 1)
    assert "negative_ids" not in sp.tasks.retrieval(test, preview=True, **PREFIXES).manifest.columns


def test_refusals_name_the_way_out(file):
    with pytest.raises(sp.ParameterError, match="--query-length 3 leaves no room"):
        sp.tasks.retrieval("a.jsonl", "out", query_length=3, **PREFIXES)
