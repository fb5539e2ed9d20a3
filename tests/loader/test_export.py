import itertools
import json
import struct

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkprep as sp
from tests.tokenizers.support import BERT, GPT2, SMOL, T5, ours, theirs


@pytest.fixture
def stored(write):
    def stored(rows, words=None, **options):
        vocabulary = words and sp.Vocabulary({"last": words - 1})
        column = sp.Column(pa.list_(pa.int64()), "ids", vocabulary)
        return write(pa.table({"input_ids": pa.array(rows, column.type)}), {"input_ids": column}, **options)

    return stored


def plain_megatron(rows, code, letter):
    """The .bin and the .idx, by a plain loop."""
    data, starts = b"", []
    for row in rows:
        starts.append(len(data))
        data += struct.pack(f"<{len(row)}{letter}", *row)
    count = len(rows)
    layout = f"<QBQQ{count}i{count}q{count + 1}q"
    numbers = [1, code, count, count + 1, *map(len, rows), *starts, *range(count + 1)]
    return data, b"MMIDIDX\0\0" + struct.pack(layout, *numbers)


@given(st.lists(st.lists(st.integers(0, 65_498), max_size=9), min_size=1, max_size=20), st.booleans())
def test_the_files_are_those_of_a_plain_loop(stored, tmp_path, monkeypatch, rows, wide):
    monkeypatch.setattr("sparkprep.formats.export.CHUNK", 3)
    monkeypatch.setattr("sparkprep.loader.windows.CHUNK_BYTES", 50)
    rows, out = [[*row, 7] for row in rows], tmp_path / "out"
    dataset = stored(rows, 65_499 + wide, cuts=[len(rows) // 2], group_bytes=40)
    sp.export(dataset, out, to="megatron", overwrite=True)
    files = (out / "train.bin").read_bytes(), (out / "train.idx").read_bytes()
    assert files == plain_megatron(rows, *((4, "i") if wide else (8, "H")))
    done = sp.export(dataset, out, to="nanogpt", overwrite=True)
    assert np.fromfile(out / "train.bin", "<u2").tolist() == [*itertools.chain(*rows)]
    assert sorted(file.name for file in out.iterdir()) == ["meta.pkl", "sparkprep.json", "train.bin"]
    assert (done.eos_id, done.splits["train"]["documents"]) == (7, len(rows))


@pytest.mark.parametrize(
    ("rows", "words", "to", "message"),
    [
        ([[1]], 65_537, "nanogpt", "a vocabulary of 65,537"),
        ([[65_536, 0]], None, "nanogpt", "the id 65,536"),
        ([[65_536, 0]], 10, "megatron", "the id 65,536"),
        ([[2**31, 0]], None, "megatron", "the id 2,147,483,648"),
        ([[-100, 0]], None, "megatron", "the id -100"),
        ([[1, 2], [3]], 10, "nanogpt", "do not all end with one id"),
        ([], 10, "megatron", "no samples"),
        ([[1]], 10, "tokenizer", "no subword tokenizer"),
    ],
)
def test_a_refusal_leaves_the_earlier_export(stored, tmp_path, rows, words, to, message):
    sp.export(stored([[65_535, 0]], 65_536), out := tmp_path / "out", to="nanogpt")
    before = {file: file.read_bytes() for file in out.iterdir()}
    with pytest.raises(sp.DatasetError, match=message):
        sp.export(stored(rows, words), out, to=to, overwrite=True)
    assert {file: file.read_bytes() for file in out.iterdir()} == before


def test_only_an_earlier_export_is_replaced_and_only_on_request(stored, tmp_path):
    sp.export(dataset := stored([[1]]), out := tmp_path / "out", to="megatron")
    assert json.loads((out / "sparkprep.json").read_text())["dtype"] == "int32"
    with pytest.raises(sp.DatasetError, match="--overwrite"):
        sp.export(dataset, out, to="megatron")
    (out / "model.bin").write_text("mine")
    with pytest.raises(sp.DatasetError, match=r"holds 'model\.bin'"):
        sp.export(dataset, out, to="megatron", overwrite=True)
    with pytest.raises(sp.ParameterError, match="inside the dataset"):
        sp.export(dataset, dataset / "tokens", to="megatron")


def test_a_damaged_shard_is_not_exported(stored, tmp_path):
    (shard,) = ((dataset := stored([list(range(999))])) / "train").iterdir()
    data = bytearray(shard.read_bytes())
    data[500] ^= 1
    shard.write_bytes(data)
    with pytest.raises(sp.DatasetError, match="altered"):
        sp.export(dataset, tmp_path / "out", to="megatron")
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("words", [50_257, 128_256])
def test_megatron_reads_the_documents(stored, tmp_path, words):
    megatron = pytest.importorskip("megatron.core.datasets.indexed_dataset")
    random = np.random.default_rng(0)
    rows = [random.integers(0, words, length).tolist() for length in random.integers(1, 900, 300)]
    sp.export(stored(rows, words, cuts=[100], group_bytes=9000), tmp_path / "out", to="megatron")
    read = megatron.IndexedDataset(str(tmp_path / "out" / "train"))
    assert [read[number].tolist() for number in range(len(read))] == rows
    assert read.document_indices.tolist() == list(range(301))
    assert read[0].dtype == megatron.DType.optimal_dtype(words)


@pytest.mark.slow
@pytest.mark.parametrize("model", [GPT2, BERT, T5, SMOL])
def test_an_exported_tokenizer_is_the_models_own(write, tmp_path, model):
    original, column = theirs(model), sp.Column(pa.list_(pa.int32()), "ids", ours(model))
    sp.export(write(pa.table({"input_ids": [[1]]}), {"input_ids": column}), tmp_path / "out", to="tokenizer")
    assert sp.read_tokenizer(tmp_path / "out") == ours(model)
    copy, pair = theirs(str(tmp_path / "out")), ("Zwölf cats, unsurprisingly.", "And 2 dogs")
    assert dict(copy(*pair)) == dict(original(*pair))
    assert copy.chat_template == original.chat_template
