import json

import pytest

import sparkprep as sp

tag = sp.tasks.tag


@pytest.mark.parametrize(
    ("path", "sentences", "words"),
    [("wnut17/train.conll", 3394, 62_730), ("wikigold", 1696, 39_007), ("ud", 2001, 25_147)],
)
def test_real_corpora(corpora, path, sentences, words):
    data = tag(corpora / path, "out", length=32)
    assert (len(data), data.ledger.tokens_read) == (sentences, words)
    (batch,) = data.batches(10_000)
    assert (batch["labels"] != -100).sum() == batch["attention_mask"].sum() == data.ledger.tokens_kept


def test_windows_label_each_word_once_and_carry_ids(spark):
    frame = spark.createDataFrame(
        [(7, list("abcde"), list("XYXYX"))], "id long, tokens array<string>, tags array<string>"
    )
    data = tag(frame, "out", length=3, too_long="window", stride=1, keep_col="id", lowercase=True)
    assert data.to_arrow().select(["id", "labels"]).to_pydict() == {
        "id": [7, 7],
        "labels": [[0, 1, 0], [-100, 1, 0]],
    }
    assert sp.load_pipeline("out").transform({"tokens": [["A"]]})["input_ids"].tolist() == [[2, 0, 0]]
    assert sp.load_spark_pipeline("out").transform(frame.drop("tags")).count() == 2


def test_the_intent_is_kept_and_untagged_input_is_prepared(file):
    line = [[{"token": "Oslo", "tag": "LOC"}], "GetWeather"]
    data = tag(file("a.ndjson", json.dumps(line)), "out", length=2, pad_tag="O")
    assert data.to_arrow().to_pylist() == [{"input_ids": [2, 0], "labels": [1, 0], "length": 1, "label": 0}]
    new = tag(file("b.jsonl", '{"tokens": ["Oslo"]}'), "new", pipeline="out")
    assert new.to_arrow().to_pylist() == [{"input_ids": [2, 0], "labels": [0, 0], "length": 1, "label": -100}]


def test_wrong_tags_are_named_with_their_row(file):
    with pytest.raises(sp.InputError, match=r"b\.conll, line 1: .*the tag 'NEW'"):
        tag(file("a.conll", "a O"), "out", tags="O", test=file("b.conll", "a NEW"))
    with pytest.raises(sp.InputError, match=r"c\.jsonl, line 1"):
        tag(file("c.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}'), "out")
