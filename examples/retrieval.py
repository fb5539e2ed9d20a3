"""Train a text encoder to put each query nearest to its positive. It needs no Spark.

sparkprep retrieval examples/data/search.jsonl out --tokenizer google-bert/bert-base-cased --length auto
python examples/retrieval.py out
"""

import argparse

import torch
from torch.nn import functional as F

import sparkprep


def encode(embedding, batch, name):
    """The mean of each text's token vectors, at unit length. Negatives that are only padding are left out."""
    ids, mask = torch.as_tensor(batch[f"{name}_ids"]).long(), torch.as_tensor(batch[f"{name}_mask"])
    real = mask.any(-1)
    return F.normalize((embedding(ids[real]) * mask[real][..., None]).sum(1), dim=-1)


def contrastive_loss(embedding, batch):
    """Each query must pick its own positive out of all the batch's documents."""
    queries = encode(embedding, batch, "query")
    documents = [
        encode(embedding, batch, name) for name in ("positive", "negative") if f"{name}_ids" in batch
    ]
    return F.cross_entropy(20 * queries @ torch.cat(documents).T, torch.arange(len(queries)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", help="a folder that sparkprep retrieval wrote")
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()
    torch.manual_seed(0)
    data = sparkprep.load(options.dataset)
    embedding = torch.nn.Embedding(len(data.vocabularies["query_ids"]), 32)
    optimizer = torch.optim.Adam(embedding.parameters(), 0.05)
    for epoch in range(options.epochs):
        total = 0.0
        for batch in data.batches(32, epoch=epoch, trim=True):
            loss = contrastive_loss(embedding, batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch["query_ids"])
        print(f"Epoch {epoch + 1}: loss {total / len(data):.3f}")
