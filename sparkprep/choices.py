"""Choices and limits that several kernels and tasks share. It imports nothing heavy, so `--help` is quick."""

from typing import Any

TOO_LONG = ("keep-head", "keep-tail", "drop", "window", "error")
TOO_LONG_NO_WINDOW = tuple(choice for choice in TOO_LONG if choice != "window")
PAD_SIDES = ("right", "left", "none")
UNKNOWN_WORDS = ("unk", "drop", "error")
UNKNOWN_LABELS = ("error", "drop")
SPLIT_MODES = ("whitespace", "punctuation", "char")
PACK_STRATEGIES = ("best-fit", "concat")
INT32: dict[str, Any] = {"at_least": -(2**31), "at_most": 2**31 - 1}
