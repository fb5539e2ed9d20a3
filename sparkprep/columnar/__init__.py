"""Ragged arrays, hashing, random draws and lookup tables, in Arrow and numpy. Nothing here knows of samples."""
