"""--pack, in the tasks lm and chat."""

import json
from pathlib import Path

import pytest

import sparkprep
from sparkprep import ParameterError, report, tasks
from tests.kernels.packing.support import sequences
from tests.tokenizers.support import SMOL

TEXTS = ["a", "b b b b b b b b", "c c", "d d d", " "]
CHATS = Path(__file__).parents[2] / "examples/data/chat.jsonl"


@pytest.fixture
def texts(spark, tmp_path):
    path = tmp_path / "texts.csv"
    path.write_text("id,text\n" + "".join(f"{n},{text}\n" for n, text in enumerate(TEXTS)))
    return path


def spelled(data):
    vocabulary = data.vocabularies["input_ids"]
    return [" ".join(vocabulary.decode(ids)) for ids in sequences(data.to_arrow().to_pydict())]


@pytest.mark.slow
def test_lm_packs_whole_texts_lists_their_kept_values_and_serves_them_unpacked(texts, tmp_path):
    data = tasks.lm(texts, tmp_path / "out", pack="best-fit", length=7, keep_col="id")
    assert list(data.columns) == ["input_ids", "seq_lengths", "id"] and len(data) == 4
    ids = [id_ for block in data.to_arrow()["id"].to_pylist() for id_ in block]
    assert sorted(zip(ids, spelled(data), strict=True)) == [
        ("0", "<BOS> a <EOS>"),
        ("1", "<BOS> b b b b b b"),
        ("1", "b b <EOS>"),
        ("2", "<BOS> c c <EOS>"),
        ("3", "<BOS> d d d <EOS>"),
    ]
    assert (data.ledger.tokens_kept, data.ledger.rows_dropped) == (14, {"empty_text": 1})

    pipeline = sparkprep.load_pipeline(tmp_path / "out")
    assert pipeline.decode(pipeline.transform({"text": TEXTS[:2]}, generate=False)["input_ids"]) == TEXTS[:2]
    again = tasks.lm(texts, tmp_path / "again", pipeline=tmp_path / "out", io="spark")
    assert list(again.columns) == ["input_ids", "seq_lengths"]
    assert sorted(spelled(again)) == sorted(spelled(data))


@pytest.mark.slow
def test_a_preview_of_concat_with_the_length_that_keeps_texts_whole(texts):
    preview = tasks.lm(texts, pack="concat", length="auto", preview=True)
    assert preview.manifest.options["length"] == 10
    assert sorted(map(len, preview.samples["input_ids"].to_pylist())) == [2, 10, 10]
    assert "blocks of 10" in repr(preview)


def test_long_texts_can_be_cut_before_packing(texts, tmp_path):
    data = tasks.lm(texts, tmp_path / "out", pack="best-fit", length=7, too_long="keep-head")
    assert "<BOS> b b b b b <EOS>" in spelled(data)
    assert (data.ledger.tokens_kept, data.ledger.tokens_dropped) == (11, {"truncated": 3})


def test_options_that_do_not_go_with_packing_are_refused(spark, tmp_path):
    with pytest.raises(ParameterError, match="--stride has no use with --pack"):
        tasks.lm("missing", tmp_path / "out", pack="concat", stride=2)
    rows = spark.createDataFrame([("a", "b")], "text string, labels string")
    with pytest.raises(ParameterError, match="--keep-col labels: the dataset has a column of that name"):
        tasks.lm(rows, tmp_path / "out", pack="concat", keep_col="labels")


@pytest.mark.slow
def test_chat_packs_the_samples_that_it_would_pad_and_splits_none(spark, tmp_path):
    pytest.importorskip("tokenizers")
    data = tasks.chat(CHATS, tmp_path / "out", tokenizer=SMOL, length=160, pack=True, keep_col="id")
    assert list(data.columns) == ["input_ids", "labels", "seq_lengths", "id"] and len(data) < 12
    blocks = data.to_arrow().to_pydict()
    ids = [id_ for block in blocks["id"] for id_ in block]
    records = [json.loads(line) for line in CHATS.read_text().splitlines()]
    assert sorted(ids) == [record["id"] for record in records]
    request = {"messages": [records[id_ - 1]["messages"] for id_ in ids]}
    served = sparkprep.load_pipeline(tmp_path / "out").transform(request)
    for name in ("input_ids", "labels"):
        alone = [row[mask].tolist() for row, mask in zip(served[name], served["attention_mask"], strict=True)]
        assert sequences(blocks, name) == alone
    asked = sparkprep.load_pipeline(tmp_path / "out").transform({"messages": [records[0]["messages"][:2]]})
    prompt = data.vocabularies["input_ids"].text(asked["input_ids"][0], special_tokens=True)
    assert prompt.endswith("squeaks.<|im_end|>\n<|im_start|>assistant\n")
    assert "<|im_end|>]]" in report.samples_text(data.manifest, data.head(1))
