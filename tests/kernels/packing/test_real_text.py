"""Packing real text with real tokenizers, and what a real model makes of the blocks."""

import pyarrow as pa
import pytest

from sparkprep import tasks
from sparkprep.kernels.packing.pack import Pack
from tests.kernels.packing.support import blocks_by_loop, pack, pieces, sequences
from tests.tokenizers.support import GPT2, SMOL, ours

pytest.importorskip("tokenizers")
EOS = 50256


def paragraphs(book):
    return [text for text in book.read_text("utf-8-sig").split("\n\n") if text.strip()]


@pytest.mark.parametrize("length", [128, 1024])
def test_books_take_as_few_blocks_as_best_fit_decreasing_and_the_same_in_any_tasks(corpora, length):
    ids = ours(GPT2).encode(pa.array(paragraphs(corpora / "books/vanity_fair.txt"))).to_arrow()
    step = Pack(input_col="ids", length=length, eos_id=EOS)
    blocks, expected = pack(step, ids=ids), pieces([[*row, EOS] for row in ids.to_pylist()], length)
    assert len(blocks["input_ids"]) == blocks_by_loop(map(len, expected), length)
    assert sorted(sequences(blocks)) == sorted(expected)
    assert pack(step, tasks=7, group_tokens=100_000, ids=ids) == blocks


@pytest.mark.slow
def test_a_pretrained_model_has_the_same_loss_on_packed_texts_as_on_each_alone(spark, corpora, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from sparkprep.loader.torch import TrainerRows

    texts = paragraphs(corpora / "books/alice.txt")[16:40]
    texts = [text for text in texts if len(text) < 250]
    frame = spark.createDataFrame([(text,) for text in texts], "text string")
    data = tasks.lm(frame, tmp_path / "out", tokenizer=GPT2, pack="best-fit", length=128)
    assert len(data) < len(texts) / 2
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    alone = [torch.tensor([[*ids, EOS]]) for ids in tokenizer(texts)["input_ids"]]
    total = sum(model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in alone)
    expected = pytest.approx(total / sum(ids.numel() - 1 for ids in alone), rel=1e-4)

    apart, together = TrainerRows(data), TrainerRows(data, attention="padding")
    assert model(**apart.collate(list(apart))).loss.item() == expected
    assert model(**together.collate(list(together))).loss.item() != expected


@pytest.mark.slow
def test_a_chat_model_has_the_same_loss_on_packed_and_padded_conversations(spark, tmp_path):
    transformers = pytest.importorskip("transformers")
    from sparkprep.loader.torch import TrainerRows

    turns = [
        ("Hi", "Hello!"),
        ("Name a colour.", "Green."),
        ("What is 2 + 2?", "It is 4."),
        ("Bye", "Goodbye."),
    ]
    frame = spark.createDataFrame(turns, "prompt string, completion string")
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL).float().requires_grad_(False)
    padded, packed = (
        TrainerRows(tasks.chat(frame, tmp_path / str(pack), tokenizer=SMOL, length=100, pack=pack))
        for pack in (False, True)
    )
    assert (len(padded), len(packed)) == (4, 2)
    losses = [model(**rows.collate(list(rows))).loss.item() for rows in (padded, packed)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
