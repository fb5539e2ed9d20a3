"""Split text into words.

>>> text = pa.array(["Don't  stop!"])
>>> [split(text, mode, lowercase=True).to_arrow().to_pylist()[0] for mode in ("whitespace", "punctuation")]
[["don't", 'stop!'], ['don', "'", 't', 'stop', '!']]
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkprep.choices import SplitMode, WholeKind
from sparkprep.columnar import compiled
from sparkprep.columnar.characters import (
    MARK,
    SPACE,
    SYMBOL,
    WORD,
    beyond_ascii,
    check_utf8,
    classes,
    unspaced_classes,
)
from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    Ragged,
    as_arrow,
    from_numpy,
    offsets_of,
    ranges,
    string_bytes,
    strings_from,
    to_numpy,
    validity,
)
from sparkprep.columnar.spans import Words, split_in_parts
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
    "unspaced": [WORD, SPACE, SYMBOL, MARK],
    "char": [SYMBOL] * 4,
}
_HUGE = 1 << 22  # Bytes. The runner cuts batches well below this, so only a single row gets there.


@dataclass(frozen=True, kw_only=True)
class Tokenize(Kernel):
    name = "WordTokenizer"
    cheap_to_rerun = True

    input_col: str = setting("Column of text.")
    output_col: str = setting("Output column of words.")
    mode: Literal[SplitMode, "regex"] = setting(
        "'whitespace' splits as str.split() does. 'punctuation' also makes each symbol a token. 'unspaced' does "
        "the same for each character of a script without spaces, such as Chinese or Thai. 'char' makes every "
        "character a token. 'regex' takes the matches of pattern.",
        "punctuation",
    )
    lowercase: bool = setting("Whether to lowercase the text first.", False)
    pattern: str | None = setting(
        "With mode='regex', the Python regular expression that matches a token.", None
    )
    whole_tokens: Sequence[str] = setting("Tokens that are never split, such as '<unk>'.", ())
    whole_kinds: Sequence[str] = setting(
        "Kinds of token that are never split.", (), one_of=get_args(WholeKind)
    )

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect(columns, self.input_col, TEXT)
        if self.mode == "regex" and not self.pattern:
            self.refuse(r"mode='regex' needs a pattern for the tokens, such as '\w+'.")
        if self.mode != "regex" and self.pattern is not None:
            self.refuse(f"pattern has no use with mode={self.mode!r}. Set mode='regex'.")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            self.refuse(f"pattern={self.pattern!r} (--token-pattern) is not a regular expression ({error}).")
        if "" in self.whole_tokens:
            self.refuse("wholeTokens holds an empty string. Leave it out.")
        return {self.output_col: Column(pa.list_(pa.string()))}

    def row_bytes(self, batch: Batch) -> Ints:
        return np.diff(string_bytes(batch[self.input_col])[1]) * 16

    def run(self, batch: Batch) -> Result:
        return Result({self.output_col: self.tokens(batch[self.input_col])}, [Flow(None, self.output_col)])

    def tokens(self, text: pa.Array) -> Ragged:
        if self.mode != "regex" and not self._whole:
            return split_in_parts(text, self.mode, partial(split, mode=self.mode, lowercase=self.lowercase))
        data, offsets, _ = decoded(text, self.lowercase)
        text = strings_from(data, offsets, validity(text))
        cut = partial(matches, pattern=self.pattern) if self.pattern else partial(split, mode=self.mode)
        if not self._whole:
            return cut(text)
        rows = split_around(text, *whole_spans(text, self._whole, unspaced_classes()), cut)
        if self._sought.to_pylist() == list(self.whole_tokens):
            return rows
        # They are spelled as they were given, so that '<UNK>' is still the vocabulary's.
        words = as_arrow(rows.values)
        spelled = pa.array(self.whole_tokens, pa.string()).take(pc.index_in(words, self._sought))
        return rows.with_values(pc.coalesce(spelled, words))

    @cached_property
    def _sought(self) -> pa.Array:
        tokens = pa.array(self.whole_tokens, pa.string())
        return pc.utf8_lower(tokens) if self.lowercase else tokens

    @cached_property
    def _whole(self) -> str:
        return whole_pattern(self._sought.to_pylist() if self.whole_tokens else [], self.whole_kinds)


def matches(text: pa.Array, pattern: str) -> Ragged:
    """Each text's matches that are not empty. A group in the pattern does not narrow a match.

    >>> matches(pa.array(["ab 1a", None]), r"(a)b?|x*").to_arrow().to_pylist()
    [['ab', 'a'], None]
    """
    regex, texts = re.compile(pattern), text.fill_null("").to_pylist()
    found: Any = map(regex.findall, texts)
    if regex.groups:
        found = map(list, map(partial(map, itemgetter(0)), map(regex.finditer, texts)))
    rows = Ragged.of(pa.array(list(found), pa.list_(pa.string())))
    filled = to_numpy(pc.binary_length(rows.values)) > 0
    rows = rows if filled.all() else rows.filter(filled)
    return Ragged(rows.values, rows.offsets, validity(text))


def split(text: pa.Array, mode: str = "whitespace", lowercase: bool = False) -> Ragged:
    """Each text's tokens, as `Words`."""
    size = text.nbytes
    if size < _HUGE and (loops := compiled.loops(size)):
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
        if mode != "whitespace":
            _cut_at_symbols(data, wide, cut, _classes(mode))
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
    bounds, foreign = loops.split(data, offsets, kinds[classes()[:128]], kinds, _classes(mode), starts, ends)
    if lowercase and foreign:
        return _split_compiled(loops, pc.utf8_lower(text), mode, False)
    starts, ends = starts[: bounds[-1]], ends[: bounds[-1]]
    return Ragged(
        Words(loops.lowercased(data) if lowercase else data, starts, ends - starts), bounds, validity(text)
    )


def _classes(mode: str) -> Bytes:
    return unspaced_classes() if mode == "unspaced" else classes()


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


def _cut_at_symbols(data: Bytes, wide: Wide | None, cut: Bools, table: Bytes) -> None:
    """Make each symbol, with the marks that follow it, a token of its own."""
    word = ((data | 32) - 97 < 26) | (data - 48 < 10) | (data == 95) | (data >= 0x80)
    alone = ~word
    if wide:
        places, sizes, codes = wide
        kinds = table[codes]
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


_LETTER = r"\p{Latin}\p{Greek}\p{Cyrillic}0-9"
_INSIDE = rf"[{_LETTER}_/#=%&+~@$*.,;:!?'-]"
_BRACKETED = rf"\({_INSIDE}*\)"
# In RE2's syntax, and tried in this order. A URL does not end in the sentence's punctuation.
_WHOLE_KINDS = {
    "url": rf"(?i:(?:https?|ftp)://|www\.)(?:{_INSIDE}|{_BRACKETED})*(?:[{_LETTER}_/#=-]|{_BRACKETED})",
    "email": rf"[{_LETTER}_][{_LETTER}_.%+-]*@[{_LETTER}-]+(?:\.[{_LETTER}-]+)+",
    "number": r"\p{Nd}+(?:[.,]\p{Nd}+)*[A-Za-z]*",
}
_EDGE = 0xFF  # No UTF-8 has this byte.


def whole_pattern(tokens: Sequence[str], kinds: Sequence[str]) -> str:
    """Of those that start at one place, the longest of `tokens` wins, and then the first kind."""
    spelled = (
        re.sub(r"([!-/:-@\[-^`{-~])", r"\\\1", token) for token in sorted(tokens, key=len, reverse=True)
    )
    return "|".join([*spelled, *(pattern for kind, pattern in _WHOLE_KINDS.items() if kind in kinds)])


def whole_spans(text: pa.Array, pattern: str, table: NDArray[np.uint8]) -> tuple[Ints, Ints]:
    """Where the matches start and stop in the bytes of all the texts, less those that would cut a word in two.

    `table` gives each character's class.

    >>> text = pa.array(["a<unk> v1.5", "1.5kg"])
    >>> [each.tolist() for each in whole_spans(text, whole_pattern(["<unk>"], ["number"]), classes())]
    [[1, 11], [6, 16]]
    """
    marked = pc.replace_substring_regex(text, pattern, b"%c\\0%c" % (_EDGE, _EDGE))
    edges = np.flatnonzero(string_bytes(marked)[0] == _EDGE)
    edges -= np.arange(len(edges))
    if not len(edges):
        return edges, edges
    data, offsets = string_bytes(text)
    kinds = np.append(table[data], np.uint8(WORD))  # Of the character that each byte is part of.
    places, sizes, codes = beyond_ascii(data)
    kinds[ranges(places, sizes)] = np.repeat(table[codes], sizes)
    before, after = kinds[edges - 1], kinds[edges]
    inside = (after == MARK) | ((after == WORD) & ((before == WORD) | (before == MARK)))
    inside &= offsets[np.searchsorted(offsets, edges)] != edges
    kept = ~(inside[::2] | inside[1::2])
    return edges[::2][kept], edges[1::2][kept]


def split_around(text: pa.Array, starts: Ints, stops: Ints, cut: Callable[[pa.Array], Ragged]) -> Ragged:
    """These spans of the texts' bytes as a token each, and what lies between them as `cut` splits it."""
    if not len(starts):
        return cut(text)
    data, offsets = string_bytes(text)
    edges = np.unique(np.concatenate([offsets, starts, stops]))
    pieces, spans = cut(strings_from(data, edges)), np.searchsorted(edges, starts)
    is_whole = np.zeros(len(pieces), bool)
    is_whole[spans] = True
    between = pieces.filter(np.repeat(~is_whole, pieces.lengths))
    values, places, whole = between.values, between.offsets[spans], Words(data, starts, stops - starts)
    if isinstance(values, Words):
        values = Words(
            data, np.insert(values.starts, places, starts), np.insert(values.lengths, places, whole.lengths)
        )
    else:
        order = np.insert(np.arange(len(values)), places, len(values) + np.arange(len(whole)))
        values = pa.concat_arrays([values, whole.to_arrow()]).take(from_numpy(order))
    bounds = between.offsets + offsets_of(is_whole)
    return Ragged(values, bounds[np.searchsorted(edges, offsets)], validity(text))
