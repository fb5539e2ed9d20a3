"""`lm --pack documents`, and which of the tasks' datasets `export` takes."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import sparkprep as sp
from sparkprep.cli import main
from tests.tokenizers.support import GPT2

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
    assert sp.load_pipeline("out").transform({"text": TEXTS[3:]})["input_ids"].tolist() == expected[3:]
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
