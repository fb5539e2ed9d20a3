"""A special token that a user's text spells is text, unless it is in a prefix or --markers says otherwise."""

import json

import pyarrow as pa
import pytest

import sparkprep as sp
from sparkprep.tokenizers.pretrained import encode_texts
from tests.tokenizers.support import BERT, GPT2, T5, ours

pytest.importorskip("tokenizers")
pytestmark = pytest.mark.slow

END = "<|endoftext|>"


def rows(file, first, **others):
    """Too few rows have the marker for the job to ask."""
    texts = [first, *(f"row {number}" for number in range(99))]
    return file("a.jsonl", *(json.dumps({"text": text, **others}) for text in texts))


def first(data, column="input_ids", length="length"):
    row = data.to_arrow().to_pylist()[0]
    return row[column][: row[length]]


def test_lm_reads_a_mention_as_text_in_training_and_serving(file):
    path = rows(file, text := f"It ends in {END} too")
    ids = first(sp.tasks.lm(path, "out", tokenizer=GPT2, prefix=f"{END}Q: "))
    assert ids[:2] == [50256] * 2 and ours(GPT2).text(ids[2:]) == f"Q: {text}"
    served = sp.load_pipeline("out").transform({"text": [text]})["input_ids"][0].tolist()
    assert f"{END}Q: {text}" in ours(GPT2).text(served, special_tokens=True)
    assert ours(GPT2).text(served) == f"Q: {text}"
    assert first(sp.tasks.lm(path, "real", tokenizer=GPT2, markers="special")).count(50256) == 2


def test_mlm_and_retrieval_do_too(file):
    path = rows(file, "a [SEP] b", positive="c [SEP]", negatives=["d [SEP]"])
    for markers, count in (None, 1), ("special", 2):
        options = {"tokenizer": BERT, "markers": markers, "overwrite": True}
        assert first(sp.tasks.mlm(path, "m", text_col="text", **options)).count(102) == count
        if not markers:
            with pytest.raises(sp.ParameterError, match=r"--markers special.*--markers text"):
                sp.tasks.mlm(path, "asks", text_col="positive", tokenizer=BERT)
        data = sp.tasks.retrieval(path, "r", query_col="text", document_prefix="[MASK] ", **options)
        row = data.to_arrow().to_pylist()[0]
        for name in ("query_ids", "positive_ids", "negative_ids"):
            assert (row[name].count(102), row[name].count(103)) == (count, name != "query_ids")


def test_a_unigram_model_does_not_find_special_tokens_among_its_pieces():
    texts = pa.array(["a</s> <extra_id_0> <pad>", None, "plain"])
    spelled, null, plain = encode_texts(ours(T5), texts, True, "<extra_id_1> do: ").to_arrow().to_pylist()
    assert [id_ for id_ in spelled if id_ < 2 or id_ >= 32000] == [32098] and null is None
    assert [plain] == ours(T5).encode(pa.array(["<extra_id_1> do: plain"])).to_arrow().to_pylist()


@pytest.mark.parametrize("model", [GPT2, BERT])
def test_pairs_have_type_ids_only_for_a_model_that_takes_them(model, file):
    data = sp.tasks.classify(rows(file, "a", other="b", label="x"), "out", tokenizer=model, pair_col="other")
    assert ("token_type_ids" in data.to_arrow().column_names) == (model == BERT)


def test_preference_on_plain_text_does_too(file):
    path = rows(file, f"a {END} b", chosen=" yes", rejected=" no")
    for markers, count in (None, 1), ("special", 2):
        data = sp.tasks.preference(path, f"{markers}", tokenizer=GPT2, prompt_col="text", markers=markers)
        assert first(data, "chosen_ids", "chosen_length").count(50256) == count
