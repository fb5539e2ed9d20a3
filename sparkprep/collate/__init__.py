"""Stored samples as the arrays that a model takes, for the loader and for serving alike."""
