"""Writing samples as a dataset."""
