import json
import pickle
import sys

import pyarrow as pa
import pytest

from sparkprep import ParameterError, read_tokenizer
from sparkprep.assets.base import Asset
from sparkprep.tokenizers.encoder import Encoder, Library
from tests.tokenizers.support import BERT, GPT2, SMOL, T5, ours, theirs

pytest.importorskip("tokenizers")

tokenizers = pytest.importorskip("tokenizers")


def save(folder, model, name="tokenizer.json", **changes):
    file = folder / name
    file.write_text(json.dumps(json.loads(ours(model).definition) | changes))
    return file


def encode(tokenizer, *texts):
    return tokenizer.encode(pa.array(texts)).to_arrow().to_pylist()


@pytest.mark.parametrize(
    ("model", "size", "pad", "eos", "unknown"),
    [
        (GPT2, 50257, 50256, 50256, None),
        (BERT, 28996, 0, 102, 100),
        (T5, 32100, 0, 1, 2),
        (SMOL, 49152, 2, 2, None),
    ],
)
def test_special_ids_are_the_models(model, size, pad, eos, unknown):
    tokenizer = ours(model)
    assert (len(tokenizer), tokenizer.pad_id, tokenizer.eos_id, tokenizer.unknown_id) == (
        size,
        pad,
        eos,
        unknown,
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", [GPT2, BERT, T5])
def test_a_folder_that_transformers_saved_reads_alike(model, tmp_path):
    theirs(model).save_pretrained(tmp_path)
    saved = read_tokenizer(tmp_path)
    assert saved.to_dict() == theirs(model).get_vocab() == ours(model).to_dict()
    assert (saved.pad_id, saved.start_id, saved.frame(True)) == (
        ours(model).pad_id,
        ours(model).start_id,
        ours(model).frame(True),
    )


def test_a_files_own_truncation_and_padding_are_switched_off(tmp_path):
    truncation = {"max_length": 3, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    padding = {
        "strategy": {"Fixed": 9},
        "direction": "Right",
        "pad_id": 103,
        "pad_type_id": 0,
        "pad_token": "[MASK]",
    }
    tokenizer = read_tokenizer(save(tmp_path, BERT, "mine.json", truncation=truncation, padding=padding))
    assert encode(tokenizer, "a b c d e", "a") == [[170, 171, 172, 173, 174], [170]]
    assert (tokenizer.frame().ids, tokenizer.pad_id) == ([[101], [102]], 103)


def test_a_file_that_this_version_of_the_library_saved_reads_alike(tmp_path):
    tokenizers.Tokenizer.from_str(ours(T5).definition).save(str(tmp_path / "tokenizer.json"))
    saved = read_tokenizer(tmp_path)
    assert (saved.unknown_id, saved.eos_id, saved.frame()) == (2, 1, ours(T5).frame())
    assert encode(saved, "Hello 世界") == encode(ours(T5), "Hello 世界")


def test_a_tokenizer_that_marks_only_the_start_of_its_input_encodes_each_row_afresh(tmp_path):
    first = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    tokenizer = read_tokenizer(save(tmp_path, T5, pre_tokenizer=first))
    assert encode(tokenizer, "Hello", "Hello") == encode(ours(T5), "Hello") * 2


@pytest.mark.parametrize("model", [GPT2, BERT, T5, SMOL])
def test_joined_rows_give_the_ids_of_rows_alone(model, sentences):
    texts = sentences[::3]
    alone = Library(ours(model).definition).encode(texts)
    encoder = Encoder(ours(model).definition)
    rows = encoder(pa.array(["x", *texts], pa.large_string()).slice(1))
    assert rows.to_arrow() == alone.to_arrow()
    assert "_plain" not in vars(encoder)  # The fast way was taken.


def test_it_travels_as_data_and_loads_once_in_a_worker():
    again = Asset.from_bytes(ours(BERT).data)
    assert again == ours(BERT) and again.name == read_tokenizer(BERT).name
    assert again.text([101, 8667, -100, 100, 102]) == "Hello [UNK]"
    assert again.text([101, 8667, 102], special_tokens=True) == "[CLS] Hello [SEP]"
    assert pickle.loads(pickle.dumps(again)) is pickle.loads(pickle.dumps(again))


def test_tokens_need_no_library_and_encoding_says_which_extra(monkeypatch):
    tokenizer = Asset.from_bytes(ours(BERT).data)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert tokenizer.decode([101, 8667]) == ["[CLS]", "Hello"]
    for attempt in (lambda: encode(tokenizer, "a"), lambda: read_tokenizer(BERT)):
        with pytest.raises(ParameterError, match=r"pip install 'sparkprep\[subword\]'"):
            attempt()


def test_a_wrong_source_says_what_to_do(tmp_path):
    with pytest.raises(ParameterError, match=r"not a local file or folder.*Check the name"):
        read_tokenizer("no such/model/name")  # Not a valid name, so the hub is not asked.
    with pytest.raises(ParameterError, match=r"has no tokenizer\.json.*save_pretrained"):
        read_tokenizer(tmp_path)
    for content, message in (("{", "cannot be read as a JSON"), ('{"model": {}}', "is not a tokenizer")):
        (tmp_path / "tokenizer.json").write_text(content)
        with pytest.raises(ParameterError, match=message):
            read_tokenizer(tmp_path)
