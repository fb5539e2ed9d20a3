"""Split text into words.

>>> text = pa.array(["Don't  stop!"])
>>> [split(text, mode, lowercase=True).to_arrow().to_pylist()[0] for mode in ("whitespace", "punctuation")]
[["don't", 'stop!'], ['don', "'", 't', 'stop', '!']]
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkprep.choices import SplitMode
from sparkprep.columnar import compiled
from sparkprep.columnar.characters import MARK, SPACE, SYMBOL, WORD, beyond_ascii, check_utf8, classes
from sparkprep.columnar.ragged import Bools, Ints, Ragged, ranges, string_bytes, validity
from sparkprep.columnar.spans import Words
from sparkprep.kernels.base import TEXT, Kernel, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import Column
from sparkprep.options import setting

Bytes = NDArray[np.uint8]
Wide = tuple[Ints, Ints, Ints]
# For the compiled loop: what a character of each class counts as.
_KINDS = {
    "whitespace": [WORD, SPACE, WORD, WORD],
    "punctuation": [WORD, SPACE, SYMBOL, MARK],
    "char": [SYMBOL] * 4,
}
_HUGE = 1 << 22  # Bytes. The runner cuts batches well below this, so only a single row gets there.


@dataclass(frozen=True, kw_only=True)
class Tokenize(Kernel):
    name = "WordTokenizer"

    input_col: str = setting("Column of text.")
    output_col: str = setting("Output column of words.")
    mode: SplitMode = setting(
        "'whitespace' splits as str.split() does. 'punctuation' also makes each symbol a token. 'char' makes "
        "each character a token.",
        "whitespace",
    )
    lowercase: bool = setting("Whether to lowercase the text first.", False)

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, TEXT)
        return {self.output_col: Column(pa.list_(pa.string()))}

    def row_bytes(self, batch: Batch) -> Ints:
        return np.diff(string_bytes(batch[self.input_col])[1]) * 16

    def run(self, batch: Batch) -> Result:
        rows = split(batch[self.input_col], self.mode, self.lowercase)
        return Result({self.output_col: rows}, [Flow(None, self.output_col)])


def split(text: pa.Array, mode: str = "whitespace", lowercase: bool = False) -> Ragged:
    """Each text's tokens, as `Words`."""
    if (size := text.nbytes) < _HUGE and (loops := compiled.loops(size)):
        return _split_compiled(loops, text, mode, lowercase)
    data, offsets, wide = decoded(text, lowercase)
    if mode == "char":
        edges = _places(np.append((data & 0xC0) != 0x80, True))
        starts, lengths = edges[:-1], np.diff(edges)
    else:
        # These masks have a place for the end of the data, and `cut` marks where a token cannot go on.
        inside, cut = np.zeros(len(data) + 2, bool), np.zeros(len(data) + 1, bool)
        np.greater(data - 9, 4, out=inside[1:-1])
        inside[1:-1] &= np.greater(data - 28, 4, out=cut[1:])
        if wide:
            places, sizes, codes = wide
            spaces = classes()[codes] == SPACE
            inside[ranges(places[spaces] + 1, sizes[spaces])] = False
        np.not_equal(inside[1:], inside[:-1], out=cut)
        cut[offsets] = True
        if mode == "punctuation":
            _cut_at_symbols(data, wide, cut)
        starts = _places(cut & inside[1:])
        lengths = _places(np.logical_and(cut, inside[:-1], out=cut))
        lengths -= starts
    bounds = np.searchsorted(starts, offsets.astype(starts.dtype, copy=False))
    return Ragged(Words(data, starts, lengths), bounds, validity(text))


def _split_compiled(loops: Any, text: pa.Array, mode: str, lowercase: bool) -> Ragged:
    data, offsets = string_bytes(text)
    data.flags.writeable = False  # Numba compiles once for each combination of types.
    if data.max(initial=0) >= 0x80:
        check_utf8(text)
    starts, ends = np.empty((2, len(data) + 1), np.int32)
    kinds = np.array(_KINDS[mode], np.uint8)
    bounds, foreign = loops.split(data, offsets, kinds[classes()[:128]], kinds, classes(), starts, ends)
    if lowercase and foreign:
        return _split_compiled(loops, pc.utf8_lower(text), mode, False)
    starts, ends = starts[: bounds[-1]], ends[: bounds[-1]]
    return Ragged(
        Words(loops.lowercased(data) if lowercase else data, starts, ends - starts), bounds, validity(text)
    )


def _places(mask: Bools) -> Ints:
    """`np.flatnonzero`, but as int32 for a huge row, whose tokens' places are most of a worker's memory."""
    if not _HUGE < len(mask) < 2**31:
        return np.flatnonzero(mask)
    parts = range(0, len(mask), _HUGE)
    return np.concatenate([(np.flatnonzero(mask[at : at + _HUGE]) + at).astype(np.int32) for at in parts])


def decoded(text: pa.Array, lowercase: bool) -> tuple[Bytes, Ints, Wide | None]:
    """The texts' bytes, each text's offset in them, and the characters past ASCII, if there are any."""
    data, offsets = string_bytes(text)
    wide = None
    if data.max(initial=0) >= 0x80:
        check_utf8(text)
        wide = beyond_ascii(data)
        # Accented small letters and typographic punctuation need no Unicode lowercasing, which is slow.
        codes = wide[2]
        if lowercase and not np.all((codes < 0xC0) | (codes >> 5 == 7) | (codes >> 8 == 0x20)):
            data, offsets = string_bytes(pc.utf8_lower(text))
            return data, offsets, beyond_ascii(data)
    if lowercase:
        data = data | ((data - 65 < 26).view(np.uint8) * np.uint8(32))
    return data, offsets, wide


def _cut_at_symbols(data: Bytes, wide: Wide | None, cut: Bools) -> None:
    """Make each symbol, with the marks that follow it, a token of its own."""
    word = ((data | 32) - 97 < 26) | (data - 48 < 10) | (data == 95) | (data >= 0x80)
    alone = ~word
    if wide:
        places, sizes, codes = wide
        kinds = classes()[codes]
        other = (kinds != WORD) & (kinds != MARK)
        word[ranges(places[other], sizes[other])] = False
        alone[places[kinds == SYMBOL]] = True
        marks, sizes = places[kinds == MARK], sizes[kinds == MARK]
        if len(marks):
            opens = cut[marks] | (marks != np.append(-1, (marks + sizes)[:-1]))
            on_symbol = (~cut[marks] & ~word[marks - 1])[opens][np.cumsum(opens) - 1]
            word[ranges(marks[on_symbol], sizes[on_symbol])] = False
    cut[:-1] |= alone
    cut[1:-1] |= word[1:] != word[:-1]
