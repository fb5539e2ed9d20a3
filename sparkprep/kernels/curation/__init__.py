"""Choosing the rows to train on."""
