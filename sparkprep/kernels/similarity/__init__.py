"""Finding texts that share runs of words: near-duplicates, and copies of a benchmark's items."""
