"""Cleaning text, telling its language and masking personal data."""
