import json

import pytest

import sparkprep
from sparkprep import InputError, ParameterError, tasks
from sparkprep.tasks.job import Task
from sparkprep.tasks.recipes import RECIPES

ROW = {"text": "The <unk> costs 1.5", "tokens": ["The", "New York", "fee"], "label": "a"}


def first_sample(file, name, column="input_ids", **options):
    """As its tokens, from a preview."""
    job = Task(RECIPES[name], file("rows.jsonl", json.dumps(ROW)), None, options | {"preview": True})
    preview = job.run()
    tokens = preview.manifest.columns[column].vocabulary.decode(preview.samples[column][0].as_py())
    return [token for token in tokens if token not in ("<PAD>", "<BOS>", "<EOS>")]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("classify", {"token_pattern": r"\w\w+", "ngrams": (2, 3)}, "The unk|unk costs|The unk costs"),
        (
            "classify",
            {"whole_token": "<unk>", "whole_kind": "number", "stop_words": "english"},
            "<unk>|costs|1.5",
        ),
        (
            "classify",
            {"tokens_col": "tokens", "stop_words": "the,a", "ngrams": 2},
            "New York|fee|New York fee",
        ),
        ("classify", {"text_col": "tokens", "lowercase": True}, "the|new york|fee"),
        ("lm", {"tokens_col": "tokens"}, "The|New York|fee"),
        ("lm", {"token_pattern": "[a-z]+", "lowercase": True}, "the|unk|costs"),
        (
            "seq2seq",
            {"source_col": "text", "target_col": "tokens", "column": "target_ids"},
            "The|New York|fee",
        ),
    ],
)
def test_options_choose_the_tokens(file, name, options, expected):
    assert first_sample(file, name, **options) == expected.split("|")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ngrams": "3-2"}, "--ngrams must be a size"),
        ({"ngrams": 2, "too_long": "window"}, "which --ngrams needs"),
        ({"ngrams": 2, "tokenizer": "gpt2"}, "--ngrams has no use"),
        ({"token_pattern": "("}, "--token-pattern. is not a regular expression"),
        ({"token_pattern": "a", "tokenizer": "char"}, "both say how to split"),
        ({"token_pattern": "a", "tokens_col": "tokens"}, "already split"),
        ({"tokens_col": "text"}, "holds string, not lists of tokens"),
        ({"stop_words": "stops.txt"}, "stops.txt does not exist"),
    ],
)
def test_options_that_cannot_work_are_refused(file, options, message):
    with pytest.raises((ParameterError, InputError), match=message):
        first_sample(file, "classify", **options)


def test_a_marker_is_asked_about_only_if_it_is_split(file):
    rows = file("rows.jsonl", json.dumps(ROW | {"tokens": ["<unk>"]}))
    with pytest.raises(ParameterError, match="--whole-token '<unk>'"):
        Task(RECIPES["lm"], rows, None, {"preview": True}).run()
    for options in ({"whole_token": "<unk>"}, {"text_col": "tokens"}):
        assert len(Task(RECIPES["lm"], rows, None, options | {"preview": True}).run().samples) == 1


def test_a_misspelled_language_is_refused():
    with pytest.raises(ParameterError, match=r"put a comma after it.*english"):
        Task(RECIPES["skipgram"], "rows.txt", None, {"preview": True, "stop_words": "englsh"})
    job = Task(RECIPES["skipgram"], "rows.txt", None, {"preview": True, "stop_words": "englsh,"})
    assert job.recipe._stop_words == ["englsh"]


def test_the_pipeline_holds_the_stop_words_for_serving_and_for_a_refresh(file, tmp_path):
    rows, stops = file("rows.jsonl", json.dumps(ROW)), tmp_path / file("stops", "\ufeffthe\r", "", "costs")
    data = tasks.classify(rows, "out", token_pattern=r"\w+", stop_words=[stops], ngrams=2, length=6)
    assert (data.ledger.tokens_kept, data.ledger.tokens_dropped) == (3, {"stop_word": 2})
    stops.unlink()
    served = sparkprep.load_pipeline("out").transform({"text": ["THE unk costs 1"]})
    assert data.vocabularies["input_ids"].decode(served["input_ids"][0, :4]) == ["unk", "1", "unk 1", "<PAD>"]
    assert tasks.classify(rows, "again", pipeline="out", ngrams="1-2").fingerprint == data.fingerprint
