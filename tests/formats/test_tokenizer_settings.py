"""The files beside a `tokenizer.json` mean what they mean to `AutoTokenizer`, and an export keeps that."""

import json

import pyarrow as pa
import pytest

from sparkprep import read_tokenizer
from sparkprep.dataset.commit import output_location
from sparkprep.formats.export import ExportFolder, write_tokenizer
from tests.tokenizers.support import BERT, GPT2, ROBERTA, T5, ours, theirs

tokenizers = pytest.importorskip("tokenizers")
pytestmark = pytest.mark.slow

TEXTS = ["Ab <new> b<other>a", "a <s> b </s><pad> <image>", "a  <new>  b"]
OWN, OLD, MODEL = "tokenizer_config.json", "special_tokens_map.json", "config.json"


def listed(content, special=True, **flags):
    return {"content": content, "special": special, "normalized": False, **flags}


CASES = {
    "added": {OWN: {"added_tokens_decoder": {"260": listed("<other>", False), "259": listed("<new>")}}},
    "flags": {OWN: {"added_tokens_decoder": {"0": listed("<s>", lstrip=True, rstrip=True)}}},
    "named is special": {
        OWN: {"eos_token": "<new>", "added_tokens_decoder": {"259": listed("<new>", False)}}
    },
    "null": {OWN: {"bos_token": None, "pad_token": None}, MODEL: {"bos_token_id": 0, "pad_token_id": 2}},
    "unnamed": {MODEL: {"bos_token_id": 0}},
    "new name": {OWN: {"pad_token": "<new>", "bos_token": {"__type": "AddedToken", "content": "<other>"}}},
    "extra list": {OWN: {"extra_special_tokens": ["<new>", "<other>"]}},
    "extra names": {OWN: {"extra_special_tokens": {"image_token": "<image>"}, "tool_token": "<new>"}},
    "additional": {OWN: {"additional_special_tokens": ["<new>"], "extra_special_tokens": {}}},
    "old additional": {OLD: {"additional_special_tokens": ["<new>"]}},
    "both extras": {OWN: {"extra_special_tokens": ["<new>"]}, OLD: {"extra_special_tokens": ["<other>"]}},
    "old file wins": {OLD: {"eos_token": {"content": "<pad>"}}},
    "old file loses": {OWN: {"added_tokens_decoder": {}}, OLD: {"eos_token": "<pad>", "mask_token": "<new>"}},
    "old ids": {"added_tokens.json": {"<other>": 260, "<new>": 259}, OLD: {"sep_token": "<new>"}},
    "class": {
        OWN: {
            "tokenizer_class": "GPT2Tokenizer",
            "add_prefix_space": True,
            "bos_token": None,
            "unk_token": None,
        }
    },
    "no class": {OWN: {"add_prefix_space": True}},
}


def assert_alike(found, expected):
    assert found.to_dict() == expected.get_vocab()
    ids = expected(TEXTS, add_special_tokens=False)["input_ids"]
    assert found.encode(pa.array(TEXTS)).to_arrow().to_pylist() == ids
    added = expected.added_tokens_decoder.values()
    assert set(found.special_tokens) == {token.content for token in added if token.special}


def exported(tokenizer, path):
    with ExportFolder(output_location(path), False) as folder:
        write_tokenizer(tokenizer, folder)
        folder.commit({})
    return theirs(str(path))


@pytest.mark.parametrize("case", CASES)
def test_settings_mean_what_they_do_to_transformers(case, tmp_path):
    steps = tokenizers.pre_tokenizers.ByteLevel
    tokens = ["<s>", "</s>", "<pad>", *sorted(steps.alphabet())]
    library = tokenizers.Tokenizer(tokenizers.models.BPE({t: id_ for id_, t in enumerate(tokens)}, []))
    library.pre_tokenizer = steps(add_prefix_space=False)
    library.add_special_tokens(tokens[:3])
    library.save(str(tmp_path / "tokenizer.json"))
    own = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>", "pad_token": "<pad>"}
    for name, settings in (CASES[case] | {OWN: own | CASES[case].get(OWN, {})}).items():
        (tmp_path / name).write_text(json.dumps(settings))
    found = read_tokenizer(tmp_path)
    for expected in theirs(str(tmp_path)), exported(found, tmp_path / "out"):
        assert_alike(found, expected)
        assert {f"{role}_token": t for role, t in found.facts["roles"].items()} == expected.special_tokens_map
    assert read_tokenizer(tmp_path / "out").facts["roles"] == found.facts["roles"]


def test_a_bert_class_lowercases_if_its_settings_say_so(tmp_path):
    (tmp_path / "tokenizer.json").write_text(ours(BERT).definition)
    (tmp_path / OWN).write_text(json.dumps({"tokenizer_class": "BertTokenizer", "do_lower_case": True}))
    assert_alike(read_tokenizer(tmp_path), theirs(str(tmp_path)))


@pytest.mark.parametrize("model", [GPT2, BERT, T5, ROBERTA, "distilbert/distilbert-base-uncased"])
def test_an_export_keeps_the_length_the_separator_and_the_models_inputs(model, tmp_path):
    found, expected = exported(ours(model), tmp_path / "out"), theirs(model)
    for name in ("model_max_length", "sep_token", "cls_token", "mask_token"):
        assert getattr(found, name) == getattr(expected, name)
    assert ours(model).takes_type_ids == ("token_type_ids" in found("a", "b")) == (model == BERT)
    assert found("a", "b")["input_ids"] == expected("a", "b")["input_ids"]


def test_a_tokenizer_stored_without_settings_is_the_same_tokenizer():
    facts = {name: fact for name, fact in ours(BERT).facts.items() if name != "settings"}
    stored = ours(BERT).from_table(ours(BERT).table, **facts)
    assert stored == ours(BERT) != ours(GPT2) and stored.takes_type_ids
