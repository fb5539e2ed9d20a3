import pickle
from dataclasses import replace

import pyarrow as pa
import pytest

import sparkprep
from sparkprep.errors import ParameterError
from sparkprep.kernels.column import Column

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from sparkprep.loader.torch import TorchBatches, TorchLoader, TrainerRows, keeps_documents_apart  # noqa: E402

IDS = pa.list_(pa.int32())
LENGTH = Column(pa.int32(), "length")
DOCUMENTS = [[1, 5, 6, 2], [1, 7, 2], [1, 8, 9, 3, 4, 2]]


def padded(rows, blank):
    return [row + [blank] * (8 - len(row)) for row in rows]


def tiny_model(attention="sdpa", kind="llama", **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"num_key_value_heads": 2, "vocab_size": 10, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.5, **sizes, **options)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def loss_alone(model, documents):
    alone = [model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in map(as_row, documents)]
    return pytest.approx(sum(alone) / sum(len(document) - 1 for document in documents), rel=1e-4)


def as_row(document):
    return torch.tensor([document])


def arguments_for(folder, kind=transformers.TrainingArguments, **options):
    pytest.importorskip("accelerate")
    options = {"save_strategy": "no", "report_to": [], "disable_tqdm": True, "bf16": False} | options
    return kind(str(folder), use_cpu=True, **options)


@pytest.fixture
def tokenizer():
    from tokenizers import Tokenizer, models

    words = Tokenizer(models.WordLevel({"<pad>": 0, "<s>": 1, "</s>": 2}))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="</s>")


@pytest.fixture
def packed(write):
    blocks = padded([DOCUMENTS[0] + DOCUMENTS[1], DOCUMENTS[2]], 0)
    columns = {
        "input_ids": Column(IDS, "ids", width=8, length_column="seq_lengths", pad_id=0),
        "seq_lengths": Column(IDS, "length"),
    }
    return sparkprep.load(write(pa.table({"input_ids": blocks, "seq_lengths": [[4, 3], [6]]}), columns))


@pytest.fixture
def unpacked(write):
    table = {
        "input_ids": padded([document[:-1] for document in DOCUMENTS], 0),
        "target_ids": padded([document[1:] for document in DOCUMENTS], -100),
        "length": [len(document) - 1 for document in DOCUMENTS],
    }
    shape = {"width": 8, "length_column": "length"}
    columns = {"input_ids": Column(IDS, "ids", **shape), "target_ids": Column(IDS, "targets", **shape)}
    return sparkprep.load(write(pa.table(table), {**columns, "length": LENGTH}))


@pytest.mark.parametrize("implementation", ["eager", "sdpa"])
def test_packed_and_unpacked_samples_give_the_loss_of_each_document_alone(packed, unpacked, implementation):
    model = tiny_model(implementation)

    def loss(data, **options):
        rows = TrainerRows(data, **options)
        return model(**rows.collate(list(rows))).loss.item()

    expected = loss_alone(model, DOCUMENTS)
    assert loss(unpacked) == expected
    assert loss(packed) == expected
    assert loss(packed, attention="block") == expected
    assert loss(packed, attention="flash") == expected
    assert loss(packed, attention="padding") != expected


@pytest.mark.parametrize("implementation", ["eager", "sdpa"])
def test_the_default_batch_gives_each_document_the_logits_that_it_has_alone(packed, implementation):
    model = tiny_model(implementation)
    alone = torch.cat([model(as_row(document)).logits[0] for document in DOCUMENTS])

    def is_unchanged(batch):
        logits = model(**{name: values.to("cpu") for name, values in batch.items()}).logits
        return torch.allclose(logits[batch["input_ids"] > 0], alone, atol=1e-4)

    assert model.config.use_cache
    assert is_unchanged(*TorchLoader(packed, 2, shuffle=False))
    assert is_unchanged(*torch.utils.data.DataLoader(TorchBatches(packed, 2, shuffle=False), batch_size=None))
    assert is_unchanged(*TorchLoader(packed, 2, shuffle=False, attention="flash"))
    [arrays] = packed.batches(2, shuffle=False)
    assert is_unchanged({name: torch.as_tensor(array).long() for name, array in arrays.items()})
    assert not is_unchanged(*TorchLoader(packed, 2, shuffle=False, attention="padding"))


def test_the_trainer_trains_and_evaluates(packed, unpacked, tmp_path):
    losses = []
    for data in (packed, unpacked):
        rows = TrainerRows(data)
        arguments = arguments_for(tmp_path, learning_rate=0.02, max_steps=4)
        trainer = transformers.Trainer(tiny_model(), arguments, rows.collate, rows, rows)
        before = trainer.evaluate()["eval_loss"]
        losses.append(trainer.train().training_loss)
        assert trainer.evaluate()["eval_loss"] < 0.8 * before
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_columns_take_the_names_that_models_know(classified, write):
    rows = TrainerRows(sparkprep.load(classified(4)))
    batch = rows.collate([rows[0], rows[-1]])
    assert list(batch) == ["input_ids", "attention_mask", "labels"] and batch["labels"].tolist() == [0, 3]
    columns = {
        "source_ids": Column(IDS, "ids", width=2, length_column="source_length"),
        "target_ids": Column(IDS, "ids", width=2, length_column="target_length", start_id=2),
        "source_length": LENGTH,
        "target_length": LENGTH,
    }
    table = pa.table([[[4, 0]], [[3, 0]], [1], [1]], list(columns))
    rows = TrainerRows(sparkprep.load(write(table, columns)), trim=False)
    batch = {name: tensor.tolist() for name, tensor in rows.collate([rows[0]]).items()}
    assert batch == {"input_ids": [[4, 0]], "attention_mask": [[True, False]], "labels": [[3, -100]]}


@pytest.mark.parametrize(
    ("kind", "options"),
    [("mistral", {}), ("gemma3_text", {}), ("gpt_oss", {"num_local_experts": 2, "num_experts_per_tok": 1})],
)
def test_packed_blocks_keep_a_models_sliding_window(packed, kind, options):
    model = tiny_model("eager", kind, sliding_window=2, head_dim=8, **options).eval()
    alone = torch.cat([model(as_row(document)).logits[0] for document in DOCUMENTS])

    def equal(rows):
        logits = model(**rows.collate(list(rows))).logits
        return torch.allclose(torch.cat([logits[0, :7], logits[1, :6]]), alone, atol=1e-4)

    assert equal(TrainerRows(packed)) and not equal(TrainerRows(packed, attention="block"))


def test_a_model_that_mixes_documents_is_found_out():
    model = tiny_model().train()
    assert keeps_documents_apart(model) and not keeps_documents_apart(model, "padding")
    assert model.training and all(weights.grad is None for weights in model.parameters())
    assert not keeps_documents_apart(tiny_model("eager", "bloom"))


@pytest.mark.parametrize("attention", [None, "flash"])
def test_the_trainer_counts_the_tokens_of_packed_blocks(packed, tokenizer, tmp_path, attention):
    rows = TrainerRows(packed, attention=attention)
    arguments = arguments_for(tmp_path, num_train_epochs=1, include_num_input_tokens_seen="non_padding")
    known = None if attention else tokenizer
    trainer = transformers.Trainer(tiny_model(), arguments, rows.collate, rows, processing_class=known)
    trainer.train()
    assert trainer.state.num_input_tokens_seen == sum(map(len, DOCUMENTS))


@pytest.mark.slow
def test_the_trainer_groups_by_length_and_resumes_from_a_copy_on_disk(classified, tmp_path):
    rows = TrainerRows(sparkprep.load(classified(24, cuts=[5])), cache_dir=tmp_path / "cache")
    assert [len(row["input_ids"]) for row in rows] == [row["length"] for row in rows]

    def train(checkpoint=None, **options):
        seen = []

        def collate(batch):
            seen.append([row["id"] for row in batch])
            return rows.collate(batch)

        arguments = arguments_for(
            tmp_path, num_train_epochs=2, save_strategy="steps", save_steps=4, **options
        )
        config = tiny_model(pad_token_id=0, num_labels=4).config
        model = transformers.AutoModelForSequenceClassification.from_config(config)
        transformers.Trainer(model, arguments, collate, rows).train(checkpoint)
        return seen, model.score.weight

    (whole, weights), (rest, resumed) = train(), train(str(tmp_path / "checkpoint-4"))
    assert rest == whole[4:] and torch.equal(weights, resumed)
    grouped, _ = train(train_sampling_strategy="group_by_length")
    epoch = [id_ for batch in grouped[:3] for id_ in batch]
    assert sorted(epoch) == list(range(24))
    lengths = [rows[id_]["length"] for id_ in epoch]
    assert all(lengths[at : at + 8] == sorted(lengths[at : at + 8], reverse=True) for at in (0, 8, 16))


def test_a_large_split_is_not_held_in_memory(classified, tmp_path, monkeypatch):
    monkeypatch.setattr("sparkprep.loader.torch.MEMORY_BYTES", 1 << 20)
    monkeypatch.setattr("sparkprep.loader.windows.CHUNK_BYTES", 1 << 18)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data = sparkprep.load(classified(4000, width=256, cuts=[7]))
    before = pa.total_allocated_bytes()
    rows = TrainerRows(data)
    assert pa.total_allocated_bytes() - before < 100_000 and len(sent := pickle.dumps(rows)) < 100_000
    assert [row["id"] for row in pickle.loads(sent)] == list(range(4000))
    assert len(list(tmp_path.glob("cache/sparkprep/*.arrow"))) == 1


def test_collate_names_the_columns_that_it_does_not_know(packed, unpacked):
    for row in ({"input_ids": [1], "text": "a"}, pa.table({"text": ["a"]}), TrainerRows(unpacked)[0]):
        with pytest.raises(ParameterError, match=r"'seq_lengths'\], not a \w+ with .*'(text|target_ids)'"):
            TrainerRows(packed).collate([row])


def test_transformers_collator_gives_the_loss_of_each_document_alone(unpacked, tokenizer, tmp_path):
    pytest.importorskip("datasets")
    model, rows = tiny_model(), unpacked.to_huggingface(tmp_path / "cache")
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    trainer = transformers.Trainer(model, arguments_for(tmp_path), collator, eval_dataset=rows)
    assert trainer.evaluate()["eval_loss"] == loss_alone(model, DOCUMENTS)


@pytest.mark.slow
def test_trl_has_the_loss_of_each_document_alone(packed, unpacked, write, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    trl = pytest.importorskip("trl")
    long = [[1, *[3, 4, 5] * 200, 2], [1, *[6, 7] * 300, 2]]
    columns = {name: replace(column, width=None) for name, column in packed.columns.items()}
    block = sparkprep.load(write(pa.table([[long[0] + long[1]], [[602, 602]]], list(columns)), columns))
    with pytest.warns(UserWarning, match="1,204 tokens.*max_length=None"):
        cases = [(data.to_huggingface(tmp_path / "cache"), DOCUMENTS) for data in (unpacked, packed)]
        cases.append((block.to_huggingface(tmp_path / "cache"), long))
    for rows, documents in cases:
        model, arguments = tiny_model(), arguments_for(tmp_path, trl.SFTConfig, max_length=None, max_steps=1)
        expected = loss_alone(model, documents)
        trainer = trl.SFTTrainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
        assert trainer.train().training_loss == expected
