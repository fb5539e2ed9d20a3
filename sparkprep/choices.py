"""Choices and limits that several kernels and tasks share. It imports nothing heavy, so `--help` is quick."""

from typing import Any, Literal, get_args

TooLong = Literal["keep-head", "keep-tail", "drop", "window", "error"]
TooLongChat = Literal["keep-head", "keep-tail", "keep-turns", "drop", "error"]
LossOn = Literal["replies", "last", "all"]
TooLongNoWindow = Literal["keep-head", "keep-tail", "drop", "error"]
PadSide = Literal["right", "left", "none"]
UnknownWord = Literal["unk", "drop", "error"]
UnknownLabel = Literal["error", "drop"]
HandleInvalid = Literal["error", "skip", "keep"]
SplitMode = Literal["punctuation", "whitespace", "char", "unspaced"]
WholeKind = Literal["url", "email", "number"]
PackStrategy = Literal["best-fit", "concat"]

MAX_NGRAM = 32
PACK_STRATEGIES = get_args(PackStrategy)
INT32: dict[str, Any] = {"at_least": -(2**31), "at_most": 2**31 - 1}
