"""`lm --pack documents`, and which of the tasks' datasets `export` takes."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import sparkprep as sp
from sparkprep.cli import main
from tests.tokenizers.support import GPT2, SMOL, theirs

TEXTS = ["a b", "c d e", "f", "b " * 200 + "c"]
FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "format-1"


def exported(dataset, name="train"):
    done = sp.export(dataset, "tokens", to="nanogpt", overwrite=True)
    ids = np.fromfile(f"tokens/{name}.bin", np.uint16)
    return sorted(part.tolist() for part in np.split(ids, np.flatnonzero(ids == done.eos_id)[:-1] + 1))


def test_documents_are_stored_served_and_exported_whole(file):
    data = sp.tasks.lm(file("in.txt", *TEXTS), "out", pack="documents", validation=file("held.txt", "f a"))
    words = data.vocabularies["input_ids"]
    expected = [[2, *(words[word] for word in text.split()), 3] for text in TEXTS]
    assert sorted(data.to_arrow()["input_ids"].to_pylist()) == exported("out") == sorted(expected)
    assert exported("out", "val") == [[2, words["f"], words["a"], 3]]
    assert (data.ledger.tokens_kept, data.ledger.tokens_added, data.ledger.tokens_dropped) == (207, 8, {})
    assert (
        sp.load_pipeline("out").transform({"text": TEXTS[3:]}, generate=False)["input_ids"].tolist()
        == expected[3:]
    )
    assert sorted(next(data.batches(4))["attention_mask"].sum(axis=1)) == [3, 4, 5, 203]
    assert "Length      the median" in CliRunner().invoke(main, ["inspect", "out"]).output
    said = CliRunner().invoke(main, ["export", "out", "indexed", "--to", "megatron"]).output
    assert "4 documents, 215 tokens" in said and Path("indexed/validation.idx").exists()


def test_a_length_that_would_do_nothing_is_refused():
    with pytest.raises(sp.ParameterError, match="--length has no use"):
        sp.tasks.lm("in.txt", "out", pack="documents", length=64)


@pytest.mark.parametrize("task", ["chat", "classify", "skipgram"])
def test_other_tasks_are_refused(task):
    with pytest.raises(sp.DatasetError, match=f"samples are those of {task}"):
        sp.export(FIXTURES / task, "tokens", to="megatron")


@pytest.mark.slow
@pytest.mark.parametrize("tokenizer", ["whitespace", GPT2])
def test_every_layout_with_whole_documents_gives_the_same_ones(file, tokenizer):
    found = []
    for options in ({"pack": "documents"}, {"pack": "best-fit", "length": 256}, {"length": 256}):
        sp.tasks.lm(file("in.txt", *TEXTS), "out", tokenizer=tokenizer, overwrite=True, **options)
        found.append(exported("out"))
    assert found[0] == found[1] == found[2] and len(found[0]) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pack": "concat", "length": 256}, "concat cuts them"),
        ({"pack": "best-fit"}, "1 of them was split"),
        ({}, "1 of them was split"),
        ({"pack": "documents", "too_long": "keep-head"}, "1 of them was cut short"),
    ],
)
def test_documents_that_are_not_whole_are_refused(file, options, message):
    sp.tasks.lm(file("in.txt", *TEXTS), "out", **options)
    with pytest.raises(sp.DatasetError, match=f"{message}.*--pack documents"):
        sp.export("out", "tokens", to="megatron")
    assert not Path("tokens").exists()


@pytest.mark.parametrize("tokenizer", ["whitespace", "char", pytest.param(SMOL, marks=pytest.mark.slow)])
def test_nanogpt_can_size_its_model_and_spell_its_samples(file, tokenizer):
    data = sp.tasks.lm(file("in.txt", "a cat sat"), "out", pack="documents", tokenizer=tokenizer)
    sp.export("out", "tokens", to="nanogpt")
    meta, ids = pickle.loads(Path("tokens/meta.pkl").read_bytes()), np.fromfile("tokens/train.bin", "<u2")
    assert meta["vocab_size"] == len(meta["itos"]) == len(data.vocabularies["input_ids"])
    assert "a cat sat" in "".join(map(meta["itos"].get, ids.tolist())) and "\n" in meta["stoi"]
    if tokenizer != "whitespace":
        assert "".join(meta["itos"][meta["stoi"][letter]] for letter in "a cat") == "a cat"


@pytest.mark.slow
def test_a_model_trains_on_nanogpts_files_as_on_the_tokenizers_own_ids(file):
    torch, texts = pytest.importorskip("torch"), ["The ferry left at nine.", "It came back, as it does."]
    for name, tokenizer in (("gpt2", GPT2), ("smol", SMOL)):
        sp.tasks.lm(file("in.txt", *texts), "out", pack="documents", tokenizer=tokenizer, overwrite=True)
        sp.export("out", name, to="nanogpt")
    assert not Path("gpt2/meta.pkl").exists()  # nanoGPT then samples with GPT-2's own encoder.

    def losses(ids, size):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Embedding(size, 4), torch.nn.Linear(4, size))
        optimizer, ids = torch.optim.Adam(model.parameters(), 0.1), torch.tensor(ids)
        for _ in range(3):
            optimizer.zero_grad()
            (loss := torch.nn.functional.cross_entropy(model(ids[:-1]), ids[1:])).backward()
            optimizer.step()
            yield loss.item()

    size, own = pickle.loads(Path("smol/meta.pkl").read_bytes())["vocab_size"], theirs(SMOL)
    found = [*losses(np.fromfile("smol/train.bin", "<u2").tolist(), size)]
    ids = [id_ for text in texts for id_ in [*own.encode(text), own.eos_token_id]]
    assert found == pytest.approx([*losses(ids, len(own))]) and found[-1] < found[0]


def test_a_mix_is_a_weighted_list_for_megatron_and_one_stream_for_nanogpt(file):
    sp.tasks.lm(file("a.txt", *["a b"] * 30), "a", pack="documents", validation=file("v.txt", "b"))
    sp.tasks.lm(file("b.txt", *["b b b b b b"] * 10), "b", pipeline="a")
    command = ["export", "a", "b", "list", "--to", "megatron", "--weight", "7", "--weight", "3"]
    assert CliRunner().invoke(main, command).exit_code == 0
    prefixes = [str(Path("list", name).absolute()) for name in ("train-0", "train-1", "validation-0")]
    assert Path("list/train.txt").read_text().split() == ["0.7", prefixes[0], "0.3", prefixes[1]]
    assert Path("list/validation.txt").read_text().split() == ["1", prefixes[2]]
    assert [len(np.fromfile(f"{prefix}.bin", "<u2")) for prefix in prefixes] == [120, 80, 3]
    assert "--weight for each of the 2" in CliRunner().invoke(main, command[:-2]).output

    mixed = sp.mix({"a": 1, "b": 1}, samples=30)
    done = sp.export(mixed, "stream", to="nanogpt")
    rows = mixed.to_arrow()["input_ids"].to_pylist()
    assert np.fromfile("stream/train.bin", "<u2").tolist() == [id_ for row in rows for id_ in row]
    assert [(each["documents"], each["tokens"]) for each in done.splits.values()] == [(30, 180), (1, 3)]
    sp.export(mixed, "by-rows", to="megatron")
    assert Path("by-rows/train.txt").read_text().split()[::2] == ["0.333333333", "0.666666667"]
