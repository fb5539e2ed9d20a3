"""Formats of lines: plain text, parallel files and CoNLL."""
