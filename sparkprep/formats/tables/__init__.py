"""Typed tables that pyarrow reads."""
