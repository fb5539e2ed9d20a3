"""Find the stored rows that hold a text, in their tokens or in a column of text."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Bools, Ragged, is_list, is_string, offsets_of, to_numpy, whole
from sparkprep.dataset.manifest import Manifest
from sparkprep.errors import ParameterError
from sparkprep.kernels.column import Column
from sparkprep.report.samples import BYTES, spelling_of
from sparkprep.tokenizers.pretrained import PretrainedTokenizer


class Search:
    """Ignores case and the spacing around punctuation, because tokenizers lose both."""

    def __init__(self, text: str, manifest: Manifest, columns: Mapping[str, Column]) -> None:
        if not text.strip():
            raise ParameterError("--grep has no text. Give the words to look for.")
        self._pattern = _pattern(text)
        self._spellings = {
            name: _spellings(column, spelling_of(manifest, column))
            for name, column in columns.items()
            if column.vocabulary is not None and column.role != "other"
        }

    def __call__(self, rows: pa.Table) -> Bools:
        found = np.zeros(rows.num_rows, bool)
        for name in rows.column_names:
            values = whole(rows[name])
            found |= self._within(self._spelled(values, name) if name in self._spellings else values)
        return found

    def _spelled(self, ids: pa.Array, name: str) -> pa.Array:
        spellings = self._spellings[name]
        rows = Ragged.of(ids) if is_list(ids.type) else Ragged(ids, np.arange(len(ids) + 1))
        numbers = to_numpy(rows.values.fill_null(-1))
        blank = len(spellings) - 1
        tokens = spellings.take(np.where((numbers < 0) | (numbers > blank), blank, numbers))
        # A row may start or end within a character. The regular expression passes over such bytes.
        return pc.binary_join(rows.with_values(tokens).to_arrow(), b"").view(pa.string())

    def _within(self, values: pa.Array) -> Bools:
        if is_string(values.type):
            return to_numpy(
                pc.match_substring_regex(values, self._pattern, ignore_case=True).fill_null(False)
            )
        if is_list(values.type):
            lists = Ragged.of(values)
            return np.diff(offsets_of(self._within(lists.values))[lists.offsets]) > 0
        found = np.zeros(len(values), bool)
        for field in values.flatten() if pa.types.is_struct(values.type) else ():
            found |= self._within(field)
        return found


def _pattern(text: str) -> str:
    r"""A pattern that allows whitespace between any two characters, except within an ASCII word or number.

    >>> print(_pattern("ab c!"))
    \x{61}\x{62}[\s\pZ]*\x{63}[\s\pZ]*\x{21}
    """
    return "".join(
        r"[\s\pZ]*" * (place > 0 and not re.fullmatch("[A-Za-z0-9]{2}", before + character))
        + rf"\x{{{ord(character):x}}}"
        for place, (before, character) in enumerate(pairwise(f" {text.strip()}"))
        if not character.isspace()
    )


def _spellings(column: Column, spelling: str) -> pa.Array:
    """The bytes that each id adds to a row's text. An extra, empty item at the end stands for invalid ids."""
    vocabulary = column.vocabulary
    assert vocabulary is not None
    is_pretrained = isinstance(vocabulary, PretrainedTokenizer)
    padding = None if column.pad_id == getattr(vocabulary, "eos_id", None) else column.pad_id

    def spelled(token: str) -> bytes:
        if spelling == "bytes":
            return token.translate(BYTES).encode("latin-1", "backslashreplace")
        if spelling == "metaspace":
            byte = re.fullmatch("<0x([0-9A-F]{2})>", token)
            return bytes.fromhex(byte[1]) if byte else token.replace("▁", " ").encode()
        if is_pretrained and token.startswith("##"):
            return token[2:].encode()
        return (token if spelling == "characters" else f" {token}").encode()

    tokens = enumerate([*vocabulary.tokens, None])
    return pa.array(
        [b"" if t is None or id_ == padding else spelled(str(t)) for id_, t in tokens], pa.binary()
    )
