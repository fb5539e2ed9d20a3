from pathlib import Path

import numpy as np
import pytest

import sparkprep as sp

pytest.importorskip("tokenizers")
DATA = Path(__file__).parents[2] / "examples" / "data"
BERT = "google-bert/bert-base-cased"


@pytest.fixture(scope="module")
def data(spark, tmp_path_factory):
    out = tmp_path_factory.mktemp("mlm") / "out"
    return sp.tasks.mlm(DATA / "crawl.jsonl", out, tokenizer=BERT, length=40)


def by_row(data, size=16, **options):
    """For each row's true ids, what the model sees and its labels."""
    found = {}
    for batch in data.batches(size, **options):
        for ids, labels, length in zip(batch["input_ids"], batch["labels"], batch["length"], strict=True):
            assert (labels[length:] == -100).all()
            found[tuple(np.where(labels == -100, ids, labels)[:length])] = (
                ids[:length].tolist(),
                labels[:length].tolist(),
            )
    return found


def test_every_window_is_framed_and_no_token_is_lost(data):
    rows = [row["input_ids"][: row["length"]] for row in data.to_arrow().to_pylist()]
    assert all((row[0], row[-1]) == (101, 102) for row in rows)
    assert sum(len(row) - 2 for row in rows) == data.ledger.tokens_read == data.ledger.tokens_kept
    assert set(by_row(data)) == set(map(tuple, rows))


def test_masks_follow_the_seed_and_the_epoch_and_nothing_else(data):
    first = by_row(data, seed=3)
    ranks = [by_row(data, 5, seed=3, shuffle=False, trim=True, rank=rank, world_size=2) for rank in range(2)]
    assert ranks[0] | ranks[1] == first
    assert first != by_row(data, seed=4) and first != by_row(data, seed=3, epoch=1)
    batches = data.batches(8, seed=3, epoch=2)
    next(batches)
    assert (next(data.batches(8, state=batches.state_dict()))["labels"] == next(batches)["labels"]).all()


def test_the_shares_are_berts(data):
    rows = [row for epoch in range(60) for row in by_row(data, epoch=epoch).values()]
    assert all(labels[0] == labels[-1] == -100 and max(labels) > 0 for _, labels in rows)
    seen, labels = (np.concatenate([row[side][1:-1] for row in rows]) for side in range(2))
    chosen = labels != -100
    assert chosen.mean() == pytest.approx(0.15, abs=0.01)
    assert (seen[chosen] == 103).mean() == pytest.approx(0.8, abs=0.02)
    assert (seen[chosen] == labels[chosen]).mean() == pytest.approx(0.1, abs=0.015)


def test_whole_words_are_chosen_together(data):
    words, inside = data.vocabularies["input_ids"], 0
    for ids, (_, labels) in by_row(data, whole_words=True, mask_share=0.5).items():
        for place, token in enumerate(words.decode(list(ids))):
            if token.startswith("##") and place > 1:
                assert (labels[place] == -100) == (labels[place - 1] == -100)
                inside += labels[place] != -100
    assert inside > 10


def test_a_word_of_other_tokenizers_reaches_to_a_space():
    import pyarrow as pa

    gpt2 = sp.read_tokenizer("openai-community/gpt2")
    ids = gpt2.encode(pa.array([" a Sparkprep job"])).to_arrow()[0].as_py()
    assert gpt2.opens_word[ids].tolist() == [True, True, False, True]


def test_serving_hides_nothing_and_the_trainer_gets_new_masks(data):
    served = sp.load_pipeline(data.paths[0]).transform({"text": ["The [MASK] sat"]})
    assert served["input_ids"][0, :5].tolist() == [101, 1109, 103, 2068, 102] and "labels" not in served
    pytest.importorskip("torch")
    from sparkprep.loader.torch import TrainerRows

    rows = TrainerRows(data)
    one, other = (rows.collate([rows[0], rows[1]])["labels"] for _ in range(2))
    assert (one != -100).any() and not one.equal(other)


def test_lm_and_mlm_point_to_each_other():
    with pytest.raises(sp.ParameterError, match=r"no mask token.* sparkprep lm"):
        sp.tasks.mlm("missing", "out", tokenizer="openai-community/gpt2")
    with pytest.raises(sp.ParameterError, match=r"use sparkprep mlm.*--causal"):
        sp.tasks.lm(DATA / "story.txt", tokenizer=BERT, preview=True)
    assert sp.tasks.lm(DATA / "story.txt", tokenizer=BERT, causal=True, preview=True).samples
