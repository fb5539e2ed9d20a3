"""Byte-level BPE with gigatoken, where that gives the ids of `tokenizers`."""

from __future__ import annotations

import json
import re
import threading
import unicodedata
from importlib.util import find_spec
from itertools import permutations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Bools, Ints, string_bytes, to_numpy

RELOAD_IDS = 1 << 24  # It remembers every word that it meets, in 100 bytes, until it is loaded again.
# gigatoken knows a few patterns. Those that end otherwise, as GPT-4's does, it reads in another way.
_EXACT = re.compile(r"(?!.*Han).*" + re.escape(r"|\s*[\r\n]+|\s+(?!\S)|\s+"))
_UNSEEN = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
_BYTE_TOKENS = [chr(256 + _UNSEEN.index(byte) if byte in _UNSEEN else byte) for byte in range(256)]


class BytePairs:
    """Encodes on the calling thread. Threads may share one."""

    def __init__(self, definition: dict[str, Any], splits_digits: bool) -> None:
        vocabulary, self._splits_digits = definition["model"]["vocab"], splits_digits
        self._lacking = {byte for byte, token in enumerate(_BYTE_TOKENS) if token not in vocabulary}
        # gigatoken wants every byte. Texts with the stand-ins are doubtful.
        free = 1 + max(*vocabulary.values(), *(token["id"] for token in definition["added_tokens"]))
        vocabulary |= {_BYTE_TOKENS[byte]: free + number for number, byte in enumerate(self._lacking)}
        self._matches_normalized = bool(_normalized(definition))
        self._definition, self._lock = json.dumps(definition), threading.Lock()
        self._load()

    @classmethod
    def of(cls, tokenizer: Any) -> BytePairs | None:
        """None if gigatoken is not installed, or lacks this kind. It loads some kinds that it gets wrong."""
        if type(tokenizer.model).__name__ != "BPE" or not find_spec("gigatoken"):
            return None
        definition = json.loads(tokenizer.to_str())
        model, added = definition["model"], definition["added_tokens"]
        splitter = definition["pre_tokenizer"] or {}
        *before, last = splitter.get("pretokenizers") or [splitter]
        first = before[0] if len(before) == 1 and not last.get("add_prefix_space") else {}
        splits_digits = bool(first.get("individual_digits"))
        if last.get("use_regex"):
            is_known = not before or splits_digits
        else:
            is_known = first.get("behavior") == "Isolated" and not first.get("invert")
            is_known &= bool(_EXACT.fullmatch(first.get("pattern", {}).get("Regex", "")))
        real = [token for token in added if not (token["special"] and tokenizer.encode_special_tokens)]
        if (
            not (is_known and last["type"] == "ByteLevel")
            or definition["normalizer"] not in (None, {"type": "NFC"})
            or any(model[key] for key in ("continuing_subword_prefix", "end_of_word_suffix", "byte_fallback"))
            or not model["vocab"].keys() >= set(_BYTE_TOKENS[32:127])
            or any(token[flag] for token in real for flag in ("lstrip", "rstrip", "single_word"))
            or not _normalized(definition).isascii()
            or _overlap(added)
        ):
            return None
        if splits_digits:  # An added token cuts a text in the same way.
            real += [real[-1] | {"content": digit, "id": model["vocab"][digit]} for digit in "0123456789"]
            definition["pre_tokenizer"] = last
        try:
            return cls(definition | {"added_tokens": real}, splits_digits)
        except RuntimeError:
            return None

    def __call__(self, texts: pa.Array) -> Ints:
        """All ids end to end. `encode_batch` would import awkward, which takes longer than the loop."""
        with self._lock:
            if self._given > RELOAD_IDS:
                self._load()
            ids = np.concatenate([*map(self._encode, texts.view(pa.binary()).to_pylist())])
            self._given += len(ids)
        return ids.view(np.int32)

    def doubtful(self, texts: pa.Array) -> Bools:
        """The texts to leave to `tokenizers`."""
        data = string_bytes(texts)[0]
        unusual = set(data[data - 32 > 94].tobytes().decode())  # All but printable ASCII.
        if found := "".join(rf"\x{{{ord(each):x}}}" for each in unusual if self._doubts(each)):
            return to_numpy(pc.match_substring_regex(texts, f"[{found}]"))
        return np.zeros(len(texts), bool)

    def _doubts(self, character: str) -> bool:
        kind = unicodedata.category(character)[0]
        if self._matches_normalized and (kind == "M" or not unicodedata.is_normalized("NFC", character)):
            return True
        # The libraries know different versions of Unicode, so they may disagree on a newer letter or accent.
        is_new = unicodedata.ucd_3_2_0.category(character) == "Cn" and kind not in "SP"
        return is_new or (self._splits_digits and kind == "N") or bool(self._lacking & {*character.encode()})

    def _load(self) -> None:
        import gigatoken

        self._encode, self._given = gigatoken.Tokenizer.from_json(self._definition).encode, 0


def _normalized(definition: dict[str, Any]) -> str:
    """The added tokens that `tokenizers` finds after it normalizes a text, and gigatoken before."""
    added = definition["added_tokens"] if definition["normalizer"] else []
    return "".join(token["content"] for token in added if token["normalized"])


def _overlap(added: list[dict[str, Any]]) -> bool:
    """Whether added tokens of two kinds may overlap in a text: `tokenizers` then takes the kinds in turn."""
    kinds: dict[tuple[bool, bool], tuple[str, ...]] = {}
    for token in added:
        kind = token["special"], token["normalized"]
        kinds[kind] = (*kinds.get(kind, ()), token["content"])
    for ours, theirs in permutations(kinds.values(), 2):
        starts = {token[0] for token in theirs}
        if any(token.startswith(theirs) or starts.intersection(token[1:]) for token in ours):
            return True
    return False
