"""Pretrained tokenizers and their chat templates."""
