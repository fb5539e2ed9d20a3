"""Find many words in a table that is built once. `pyarrow.compute.index_in` rebuilds its table on each call."""

from __future__ import annotations

from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from sparkprep.columnar import compiled
from sparkprep.columnar.ragged import Ints, as_arrow, is_string, to_numpy
from sparkprep.columnar.spans import LongWords, Words
from sparkprep.columnar.word_table import WordTable

MISSING = -1
_MANY_WORDS = 1 << 20  # A dict of more takes longer to build than the compiled loops take to load.


class Lookup:
    """Maps strings or integers to ids, and the others to `MISSING`.

    >>> Lookup(pa.array(["a", "b"]), np.array([7, 8]))(pa.array(["b", "z", "a"])).tolist()
    [8, -1, 7]
    """

    def __init__(self, keys: pa.Array, ids: Ints) -> None:
        self._keys, self._ids = keys, ids
        self._compiled: WordTable | None = None

    def __call__(self, values: pa.Array | Words) -> Ints:
        if isinstance(values, LongWords):
            ids, start = np.empty(len(values), np.int32), 0
            for part in values.parts():
                ids[start : start + len(part)] = self(part)
                start += len(part)
            return ids
        worth = compiled.WORTH_BYTES if len(self._keys) > _MANY_WORDS else 0
        if is_string(self._keys.type) and is_string(values.type) and (loops := compiled.loops(worth)):
            if self._compiled is None:
                vars(self).pop("_known", None)
                table = WordTable(loops)
                table.add(Words.of(self._keys), self._ids.astype(np.int64) + 1)
                self._compiled = table
            return self._compiled.values_less_one(Words.of(values))
        coded = as_arrow(values).dictionary_encode("encode")
        found = map(self._known.get, _hashable(coded.dictionary), repeat(MISSING))
        return np.fromiter(found, np.int32)[to_numpy(coded.indices)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Lookup, (self._keys, self._ids)

    @cached_property
    def _known(self) -> dict[Any, int]:
        return dict(zip(_hashable(self._keys), self._ids.tolist(), strict=True))


def _hashable(tokens: pa.Array) -> list[Any]:
    """Words as bytes, because Spark passes on text that is not valid UTF-8."""
    return to_numpy(tokens.cast(pa.binary()) if is_string(tokens.type) else tokens).tolist()
