"""Split lines into words at whitespace. In a script without spaces, each character starts a word.

>>> words = Words.of(pa.array(["to be, or to", "你好。"]))
>>> words.distinct.to_pylist(), words.ids.tolist(), words.bounds.tolist()
(['to', 'be,', 'or', '你', '好。'], [0, 1, 2, 0, 3, 4], [0, 4, 6])
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkprep.columnar.characters import SPACE, SYMBOL, WORD, beyond_ascii, classes, code_ranges
from sparkprep.columnar.ragged import Bools, Ints, string_bytes, strings_from, to_numpy
from sparkprep.kernels.quality.lines import lengths

BLANK, SPELLS, LETTER, UNSPACED = 1, 2, 4, 8  # Bit flags. SPELLS is set for letters, digits and marks.

# Thai and Lao, Burmese, Khmer, kana, and Chinese characters.
_UNSPACED = "E00-EFF 1000-109F 1780-17FF 3005-3007 3040-30FF 3400-9FFF F900-FAFF FF66-FF9F 20000-323AF"
_ZEROS = (0x30, 0x660, 0x6F0, *range(0x966, 0xDE7, 0x80), 0xE50, 0xED0, 0x1040, 0x17E0, 0xFF10)


@cache
def traits() -> NDArray[np.uint8]:
    """The bits of each code point."""
    kinds = classes()
    table = np.full(len(kinds), SPELLS, np.uint8)
    table[kinds == WORD] |= LETTER
    for zero in _ZEROS:
        table[zero : zero + 10] = SPELLS
    for span in code_ranges(_UNSPACED):
        part = table[span]
        part[part & LETTER > 0] |= UNSPACED
    table[kinds == SYMBOL] = table[ord("_")] = 0
    table[kinds == SPACE] = BLANK
    return table


@dataclass(frozen=True)
class Words:
    """A word's properties are worked out once for each distinct word, and looked up by `ids`."""

    distinct: pa.Array
    ids: Ints
    bounds: Ints  # Where each line's words begin.

    @classmethod
    def of(cls, lines: pa.Array) -> Words:
        data, offsets = string_bytes(lines)
        blank = (data - np.uint8(9) < 5) | (data - np.uint8(28) < 5)
        places, sizes, codes = beyond_ascii(data)
        bits = traits()[codes]
        spaces = np.flatnonzero(bits & BLANK)
        blank[places[spaces]] = blank[places[spaces] + 1] = blank[places[spaces] + sizes[spaces] - 1] = True
        begins = np.ones(len(data) + 1, bool)
        begins[1:] = blank
        begins[offsets] = begins[places[bits & UNSPACED > 0]] = True
        begins[:-1] &= ~blank
        starts = np.flatnonzero(begins)
        trim = (
            pc.utf8_rtrim_whitespace
            if len(spaces) or (data - np.uint8(28) < 4).any()
            else pc.ascii_rtrim_whitespace
        )
        coded = trim(strings_from(data, starts)).dictionary_encode()
        return cls(
            coded.dictionary, to_numpy(coded.indices).astype(np.intp), np.searchsorted(starts, offsets)
        )

    @cached_property
    def chars(self) -> Ints:
        return lengths(self.distinct)

    @property
    def spelling_chars(self) -> Ints:
        """The length of each distinct word without its punctuation."""
        bits, offsets = self._bits
        return np.add.reduceat(bits & SPELLS > 0, offsets[:-1], dtype=np.int32)

    def has(self, bit: int) -> Bools:
        """Which distinct words have a character of this kind."""
        return self._all_bits & bit > 0

    @cached_property
    def _all_bits(self) -> NDArray[np.uint8]:
        bits, offsets = self._bits
        return np.bitwise_or.reduceat(bits, offsets[:-1])

    @cached_property
    def _bits(self) -> tuple[NDArray[np.uint8], Ints]:
        data, offsets = string_bytes(self.distinct)
        bits = traits().take(data) * (data < 0x80)
        places, _, codes = beyond_ascii(data)
        bits[places] = traits()[codes]
        return bits, offsets
