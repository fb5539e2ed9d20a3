import json
import runpy
from pathlib import Path

import pytest

import sparkprep as sp
from tests.tokenizers.support import GPT2, SMOL, theirs

pytest.importorskip("tokenizers")
EXAMPLES = Path(__file__).parents[2] / "examples"
MESSAGES = [json.loads(line) for line in (EXAMPLES / "data/preferences.jsonl").read_text().splitlines()][:-1]
TEXTS = [
    {"prompt": "The sky is", "chosen": " blue.", "rejected": " green.<|endoftext|>"},
    {"prompt": "The sky is ", "chosen": "blue.", "rejected": "\n\ngrey"},
    {"prompt": "She was walk", "chosen": "ing home.", "rejected": " home."},
    {"prompt": "Un caf", "chosen": "é noir", "rejected": "è nero"},
    {"prompt": "It is", "chosen": " so", "rejected": " so and so"},
]


def implicit(rows):
    return [{side: row["prompt"] + row[side] for side in ("chosen", "rejected")} for row in rows]


def test_a_curated_pair_is_served_as_it_was_written(file):
    pair = {"question": "Who  wrote?", "chosen": [{"role": "assistant", "content": "ana@example.org did."}]}
    pair["rejected"] = [{"role": "assistant", "content": [{"type": "text", "text": "Nobody."}]}]
    rows = [pair, pair, pair | {"rejected": pair["chosen"]}]
    options = {"tokenizer": SMOL, "clean": True, "mask_pii": True, "dedupe": True}
    data = sp.tasks.preference(file("a.jsonl", *map(json.dumps, rows)), "out", **options)
    assert data.ledger.rows_dropped == {"duplicate": 1, "same_replies": 1}
    assert "conflicts" not in data.manifest.findings
    (batch,), pipeline = data.batches(2), sp.load_pipeline("out")
    said = pipeline.decode(batch["chosen_ids"])[0]
    assert "Who wrote?" in said and "did." in said and "ana@" not in said

    request = {"question": [pair["question"]], "chosen": [pair["chosen"]]}
    scored = pipeline.transform(request)
    assert list(scored) == ["chosen_ids", "chosen_length", "prompt_length", "chosen_mask"]
    assert all(values.tolist() == batch[name].tolist() for name, values in scored.items())
    asked = pipeline.transform({"question": request["question"]})["chosen_ids"]
    assert asked.tolist() == batch["chosen_ids"][:, : batch["prompt_length"][0]].tolist()
    both = pipeline.transform({"question": ["a", "b"], "chosen": ["c", "c"], "rejected": ["c", "d"]})
    assert both.dropped == {0: "same_replies"} and both["rejected_mask"].any(1).tolist() == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "rows"),
    # Where one whole text starts the other, as in the last row, TRL ends the prompt a character early.
    [(SMOL, MESSAGES), (SMOL, implicit(MESSAGES)), (GPT2, TEXTS), (GPT2, implicit(TEXTS[:-1]))],
    ids=["messages", "whole conversations", "texts", "whole texts"],
)
def test_the_ids_and_the_dpo_loss_are_those_of_trl(file, tmp_path, model, rows):
    trl, transformers, datasets, torch = map(
        pytest.importorskip, ("trl", "transformers", "datasets", "torch")
    )
    tokenizer, raw = theirs(model), datasets.Dataset.from_list(rows)
    numbered = (json.dumps(row | {"n": n}) for n, row in enumerate(rows))
    data = sp.tasks.preference(file("a.jsonl", *numbered), "out", tokenizer=model, keep_col="n", partitions=1)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_labels=1, initializer_range=0.3, **sizes)
    settings = {"output_dir": str(tmp_path), "use_cpu": True, "bf16": False, "report_to": "none"}
    settings |= {
        "save_strategy": "no",
        "gradient_checkpointing": False,
        "max_steps": 8,
        "learning_rate": 0.02,
    }
    torch.manual_seed(0)

    def columns(dataset, *names):
        return [list(dataset[name]) for name in names]

    def reward(dataset):
        scorer, arguments = transformers.LlamaForSequenceClassification(config), trl.RewardConfig(**settings)
        return trl.RewardTrainer(scorer, arguments, train_dataset=dataset, processing_class=tokenizer)

    whole, sides = data.to_huggingface(tmp_path), ("chosen_ids", "rejected_ids")
    assert columns(whole.sort("n"), *sides) == columns(reward(raw).train_dataset, *sides)
    trainer = reward(whole)
    before = trainer.evaluate(whole)["eval_loss"]
    trainer.train()
    assert trainer.evaluate(whole)["eval_loss"] < before

    policy, reference = (transformers.LlamaForCausalLM(config) for _ in range(2))
    dpo = trl.DPOTrainer(
        policy, reference, trl.DPOConfig(**settings), train_dataset=raw, processing_class=tokenizer
    )
    apart = data.to_huggingface(tmp_path, prompt_apart=True).sort("n")
    assert columns(apart, "prompt_ids", *sides) == columns(dpo.train_dataset, "prompt_ids", *sides)
    batch = next(iter(data.batches(3, shuffle=False)))
    with torch.no_grad():
        loss = runpy.run_path(str(EXAMPLES / "preference.py"))["dpo_loss"](policy, reference, batch)
        expected = dpo.compute_loss(dpo.model, dpo.data_collator([apart[int(n)] for n in batch["n"]]))
    assert loss.item() == pytest.approx(expected.item(), rel=1e-3)
    if rows is not TEXTS:  # The ids are equal in every form, so training on one is enough.
        return

    from sparkprep.loader.trl import DPOTrainer

    def losses(kind, rows):
        torch.manual_seed(0)
        models = [transformers.LlamaForCausalLM(config) for _ in range(2)]
        arguments = trl.DPOConfig(**settings | {"max_steps": 2}, per_device_train_batch_size=2)
        trainer = kind(*models, arguments, train_dataset=rows, processing_class=tokenizer)
        return trainer.train().training_loss

    assert losses(DPOTrainer, apart) == pytest.approx(losses(trl.DPOTrainer, raw))
    with pytest.raises(sp.ParameterError, match="prompt_apart=True"):
        losses(DPOTrainer, whole)
