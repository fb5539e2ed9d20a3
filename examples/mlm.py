"""Train a tiny BERT to fill in blanks. It needs transformers, and no Spark.

sparkprep mlm examples/data/story.txt out --tokenizer google-bert/bert-base-uncased --length 32
python examples/mlm.py out --epochs 8
"""

import argparse

import torch
from transformers import BertConfig, BertForMaskedLM

import sparkprep
from sparkprep.loader.torch import TorchBatches


def main(dataset, epochs):
    torch.manual_seed(0)
    data = sparkprep.load(dataset)
    size = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = BertForMaskedLM(BertConfig(vocab_size=len(data.vocabularies["input_ids"]), **size))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2, fused=True)
    batches = TorchBatches(data, 16, trim=True, whole_words=True)
    for epoch in range(epochs):
        batches.set_epoch(epoch)  # A new order, and new masks.
        losses = []
        for batch in batches:
            optimizer.zero_grad()
            loss = model(batch["input_ids"], batch["attention_mask"], labels=batch["labels"]).loss
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"Epoch {epoch + 1}: loss {sum(losses) / len(losses):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", help="a folder that sparkprep mlm wrote")
    parser.add_argument("--epochs", type=int, default=3)
    main(**vars(parser.parse_args()))
