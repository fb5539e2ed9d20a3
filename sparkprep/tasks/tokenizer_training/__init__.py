"""Train a subword tokenizer on a sample of a corpus."""
