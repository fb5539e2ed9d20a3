"""Cutting, padding and shifting sequences of ids."""
