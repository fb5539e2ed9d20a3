"""Train a language model with the DPO loss on preference pairs. It needs no Spark.

sparkprep preference examples/data/preferences.jsonl out --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct
python examples/preference.py out
"""

import argparse
import copy

import torch
from torch.nn import functional as F
from transformers import AutoModelForCausalLM, LlamaConfig

import sparkprep


def reply_log_probability(model, batch, side):
    ids, mask = torch.as_tensor(batch[f"{side}_ids"]).long(), torch.as_tensor(batch[f"{side}_mask"])
    in_reply = mask & (torch.arange(ids.shape[1]) >= torch.as_tensor(batch["prompt_length"])[:, None])
    logits = model(input_ids=ids, attention_mask=mask.long()).logits[:, :-1]
    losses = F.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), reduction="none")
    return -(losses.view(len(ids), -1) * in_reply[:, 1:]).sum(1)


def margin(model, batch):
    return reply_log_probability(model, batch, "chosen") - reply_log_probability(model, batch, "rejected")


def dpo_loss(model, reference, batch, beta=0.1):
    with torch.no_grad():
        before = margin(reference, batch)
    return -F.logsigmoid(beta * (margin(model, batch) - before)).mean()


def small_model(words):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=words, **sizes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", help="a folder that sparkprep preference wrote")
    parser.add_argument("--model", help="a pretrained model; by default a tiny one with random weights")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    torch.manual_seed(0)
    data = sparkprep.load(options.dataset)
    if options.model:
        model, rate = AutoModelForCausalLM.from_pretrained(options.model).float(), 1e-5
    else:
        model, rate = small_model(len(data.vocabularies["chosen_ids"])), 3e-2
    reference, optimizer = copy.deepcopy(model).eval(), torch.optim.AdamW(model.parameters(), rate)
    for epoch in range(options.epochs):
        total = 0.0
        for batch in data.batches(4, epoch=epoch):
            loss = dpo_loss(model, reference, batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch["prompt_length"])
        print(f"Epoch {epoch + 1}: DPO loss {total / len(data):.3f}")
