"""The `tokenizers` library, 0.2x or 1.x, as a function from Arrow strings to ids."""

from __future__ import annotations

import json
import os
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    Ragged,
    cuts,
    from_numpy,
    offsets_of,
    ranges,
    string_bytes,
    strings_from,
    to_numpy,
)
from sparkprep.errors import ParameterError

_SEPARATOR = "\x00\x1d\x01"  # ASCII, so that Python hands over ASCII text without a copy.
_CHUNK_BYTES = 1 << 14
_CACHED_BYTES = 1 << 16  # Less text is quicker without the cache.


def extra(module: str) -> Any:
    """Import a module of the `subword` extra."""
    try:
        return import_module(module)
    except ImportError:
        raise ParameterError(
            f"Subword tokenizers need the {module.partition('.')[0]} package, on the driver and on every "
            "executor. Run: pip install 'sparkprep[subword]'"
        ) from None


def replaced(rows: Ragged, chosen: Bools, others: Ragged) -> Ragged:
    """`rows`, with `others` in place of the chosen ones."""
    starts, lengths = rows.offsets[:-1].copy(), rows.lengths.copy()
    starts[chosen], lengths[chosen] = others.offsets[:-1] + len(rows.values), others.lengths
    ids = np.concatenate([to_numpy(rows.values), to_numpy(others.values)])
    return Ragged(from_numpy(ids[ranges(starts, lengths)]), offsets_of(lengths))


def _literal(definition: str, real: Collection[str]) -> str:
    """The definition, ready for the library to read special tokens as text, but for the `real` ones."""
    parsed = json.loads(definition)
    for token in parsed["added_tokens"]:
        token["special"] &= token["content"] not in real
    # A Unigram model would still find them among its pieces. No word that reaches it holds a space.
    if isinstance(pieces := parsed["model"].get("vocab"), list):
        names = {}
        for token in filter(itemgetter("special"), parsed["added_tokens"]):
            content = token["content"]
            names[content] = token["content"] = f"{content} \0"
        for piece in pieces:
            piece[0] = names.get(piece[0], piece[0])
    return json.dumps(parsed)


class Library:
    """One loaded tokenizer. All that differs between the library's versions is here.

    `literal` names tokens to read as ordinary text, and makes every special token so.
    `added` are new tokens, each with its flags.
    """

    def __init__(
        self, definition: str, literal: Sequence[str] | None = None, added: Mapping[str, Any] | None = None
    ) -> None:
        library = extra("tokenizers")
        tokenizer = library.Tokenizer.from_str(
            definition if literal is None else _literal(definition, added or ())
        )
        tokenizer.add_special_tokens(list(literal or ()))
        tokenizer.add_tokens(
            [library.AddedToken(text, normalized=False, **flags) for text, flags in (added or {}).items()]
        )
        self.compiled, self._literal = hasattr(tokenizer, "compile"), literal is not None
        if self.compiled:
            tokenizer = tokenizer.compile()
            # 0.2x reads this variable itself.
            if threads := int(os.environ.get("RAYON_NUM_THREADS") or 0):
                library.set_max_threads(threads)
        else:
            tokenizer.encode_special_tokens = self._literal
        self.tokenizer = tokenizer

    @property
    def added_tokens(self) -> dict[int, Any]:
        return dict(
            self.tokenizer.added_tokens if self.compiled else self.tokenizer.get_added_tokens_decoder()
        )

    def framed(self, *texts: str) -> Any:
        """The library's encoding of a text or a pair, with special tokens."""
        return self.tokenizer.encode(texts) if self.compiled and texts[1:] else self.tokenizer.encode(*texts)

    def encode(self, texts: list[str]) -> tuple[Ints, Ints]:
        """All ids end to end, with no special tokens added, and each text's offset in them."""
        if self.compiled:
            batch = self.tokenizer.encode_batch(
                texts, add_special_tokens=False, encode_special_tokens=self._literal
            )
            rows = [np.from_dlpack(row.ids_dlpack) for row in batch]
        else:
            batch = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            rows = [np.array(row.ids, np.int32) for row in batch]
        ids = np.concatenate([np.zeros(0, np.int32), *rows], dtype=np.int32)
        return ids, offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))


class Encoder:
    """Encodes each text as the library would alone, with no special tokens added.

    A Python string and an `Encoding` for every row cost more than the tokenizing. So rows go in joined by
    a token of our own, which the library never merges across, and the ids are cut where it comes out.
    """

    def __init__(
        self, definition: str, literal: Sequence[str] | None = None, added: Mapping[str, Any] | None = None
    ) -> None:
        self._arguments = definition, literal, added
        self.library = Library(definition, literal, {**(added or {}), _SEPARATOR: {}})
        self._separator = self.library.tokenizer.token_to_id(_SEPARATOR)

    def __call__(self, texts: pa.Array) -> Ragged:
        """A null text gives an empty row."""
        texts = (texts.fill_null("") if texts.null_count else texts).cast(pa.string())
        if texts.nbytes <= PART_BYTES:
            ids, offsets = self._short(texts)
            return Ragged(from_numpy(ids), offsets)
        # One row may hold many texts, as a list of words does, so short ones too go in a few at a time.
        sizes, budget = np.diff(string_bytes(texts)[1]), 2 * PART_BYTES
        long = sizes > PART_BYTES
        parts = [
            self._long(texts[start].as_py()) if long[start] else self._short(texts[start:stop])
            for start, stop in cuts(offsets_of(sizes + long * budget), budget)
        ]
        lengths = np.concatenate([np.diff(offsets) for _, offsets in parts])
        return Ragged(from_numpy(np.concatenate([ids for ids, _ in parts])), offsets_of(lengths))

    @cached_property
    def is_unigram(self) -> bool:
        model = json.loads(self._arguments[0])["model"]
        return isinstance(model.get("vocab"), list)  # Older files name no type.

    def _long(self, text: str) -> tuple[Ints, Ints]:
        ids = encode_in_parts(text, lambda part: self._short(pa.array([part]))[0], self.is_unigram)
        return ids, np.array([0, len(ids)])

    def _short(self, texts: pa.Array) -> tuple[Ints, Ints]:
        cache = self._cache if texts.nbytes > _CACHED_BYTES else None
        return (cache or self._encode)(texts)

    def _encode(self, texts: pa.Array) -> tuple[Ints, Ints]:
        found = self._joined(texts) if len(texts) and self._joins else None
        return found or self._plain.encode(texts.to_pylist())

    @cached_property
    def _cache(self) -> WordCache | None:
        if self.library.compiled:  # 1.x is faster than the cache.
            return None
        safe = ends_at_words(json.loads(self._arguments[0]), self.library.added_tokens.values())
        return WordCache(self._encode) if safe else None

    @cached_property
    def _plain(self) -> Library:
        return Library(*self._arguments)

    @cached_property
    def _joins(self) -> bool:
        """False for a tokenizer that treats the start of its input specially, as Mistral's does."""
        texts = ["a", "a b ", "", " a", "\n1"]
        joined = self._joined(pa.array(texts))
        return joined is not None and all(map(np.array_equal, joined, self.library.encode(texts)))

    def _joined(self, texts: pa.Array) -> tuple[Ints, Ints] | None:
        edges = np.array([0, *(stop for _, stop in cuts(string_bytes(texts)[1], _CHUNK_BYTES))], np.int32)
        chunks = pc.binary_join(pa.ListArray.from_arrays(from_numpy(edges), texts), _SEPARATOR)
        ids, _ = self.library.encode([chunk + _SEPARATOR for chunk in chunks.to_pylist()])
        is_end = ids == self._separator
        ends = np.flatnonzero(is_end)
        if len(ends) != len(texts):  # A text spells the separator.
            return None
        return ids[~is_end], np.append(0, ends - np.arange(len(ends)))


PART_BYTES = 1 << 19
OVERLAP = 1024  # Characters.
_SHIFTS = 160  # More than a token's length: in a run of one character, only one start in so many is in step.

Encode = Callable[[str], Ints]


def encode_in_parts(text: str, encode: Encode, whole_words: bool) -> Ints:
    """The same as `encode(text)`, in parts: `tokenizers` 0.2x takes up to 500 bytes of memory for each byte.

    Neighbouring parts overlap, and the overlap is also encoded alone. Its ids show where the parts' ids meet:

        left     … the quick brown fo
        overlap        ick brown fo            Both parts agree with it on `brown`, so they are joined there.
        right          ick brown fox jumps …

    BPE and WordPiece go on alike from a token that two encodings share. Unigram picks the best pieces for a whole
    word, so its overlap must start at whitespace. Where the ids do not agree, the left part grows instead.
    """
    start, stop, given = 0, _part_end(text, 0), 0  # `given` of this part's ids are the last part's to give.
    ids, done = encode(text[:stop]), []
    while stop < len(text):
        further = _part_end(text, stop)
        if seam := _seam(text, start, stop, ids[given:], encode, whole_words):
            begin, overlap, shared = seam
            right = encode(text[begin:further])
            agreed = _common(overlap, right)
            if whole_words or 2 * (shared + agreed - len(overlap)) >= len(overlap):
                done.append(ids[given : len(ids) - shared])
                start, stop, ids, given = begin, further, right, len(overlap) - shared
                continue
        stop = min(len(text), max(further, stop + (stop - start) // 2))
        ids = encode(text[start:stop])
    return np.concatenate([*done, ids[given:]])


def _part_end(text: str, start: int) -> int:
    """Parts are measured as a normalizer may leave them: NFKC spells one Arabic sign in 33 bytes."""
    size = PART_BYTES
    while size > 1:
        part = text[start : start + size]
        if max(len(part.encode()), len(unicodedata.normalize("NFKC", part).encode())) <= PART_BYTES:
            break
        size //= 2
    return min(len(text), start + size)


def _seam(
    text: str, start: int, stop: int, left: Ints, encode: Encode, whole_words: bool
) -> tuple[int, Ints, int] | None:
    """Where an overlap begins, its ids, and how many of them end the left part too."""
    for begin in _word_starts(text, start, stop) if whole_words else _near(start, stop):
        overlap = encode(text[begin:stop])
        shared = _common(overlap[::-1], left[::-1])
        if len(overlap) - shared <= (0 if whole_words else len(overlap) // 4) and (
            shared or text[begin:stop].isspace()
        ):
            return begin, overlap, shared
    return None


def _near(start: int, stop: int) -> range:
    return range(stop - OVERLAP, max(start, stop - OVERLAP - _SHIFTS), -1)


def _word_starts(text: str, start: int, stop: int) -> Iterator[int]:
    """A tokenizer may add the space before a text's first word itself, so both sides of it are tried."""
    for space in " \n\t\u3000":
        if (place := text.rfind(space, start + 1, stop - OVERLAP // 16)) >= 0:
            yield from (place, place + 1)


def _common(first: Ints, second: Ints) -> int:
    """The length of the start that they share."""
    size = min(len(first), len(second))
    return int(np.append(first[:size] != second[:size], True).argmax())


MAX_WORDS = 1 << 17
_MAX_WORD_BYTES = 32  # A longer one is unlikely to come again.
_COLUMNS = ["word", "ids"]  # A word's ids are held as bytes, which Arrow copies fastest.

# For each chain of pre-tokenizers, the normalizers that may come before it.
_SAFE = {
    ("ByteLevel",): (None, "NFC"),
    ("Digits", "ByteLevel"): (None, "NFC"),
    ("BertPreTokenizer",): (None, "BertNormalizer"),
}


def ends_at_words(definition: Mapping[str, Any], added: Iterable[Any]) -> bool:
    """Whether a text's ids are those of its `words`, one after another. `added` are the added tokens."""
    splitter = definition.get("pre_tokenizer") or {}
    chain = splitter.get("pretokenizers", [splitter])
    normalizers = _SAFE.get(tuple(each.get("type") for each in chain), ())
    return (
        (definition.get("normalizer") or {}).get("type") in normalizers
        and all(each.get("use_regex", True) for each in chain)
        and not any(token.rstrip or " " in token.content for token in added)
    )


def words(texts: pa.Array) -> Ragged:
    """Texts cut before each space that follows something other than whitespace. No byte is lost.

    >>> words(pa.array(["a b  c\\n d", "", " e "])).to_arrow().to_pylist()
    [['a', ' b', '  c\\n d'], [], [' e', ' ']]
    """
    data, offsets = string_bytes(texts)
    cut = np.zeros(len(data) + 1, bool)
    np.logical_and(data[1:] == 32, data[:-1] > 32, out=cut[1:-1])
    if data.max(initial=0) > 127:  # Whitespace beyond ASCII has two bytes from C2, or three from E1 to E3.
        cut[2:-1] &= data[:-2] != 0xC2
        cut[3:-1] &= data[:-3] - 0xE1 > 2
    cut[offsets] = True
    edges = np.flatnonzero(cut)
    return Ragged(strings_from(data, edges), np.searchsorted(edges, offsets))


class WordCache:
    """Tokenize each distinct word once. Text repeats its words, and `tokenizers` 0.2x pays for every one.

    That gives the same ids only if no token, and no rule of the tokenizer, reaches past the end of a word.
    `ends_at_words` says so for the kinds that are known to be safe.

    It stands in for `encode`, which gives ids end to end and each text's offset in them. Threads may share one.
    """

    def __init__(self, encode: Callable[[pa.Array], tuple[Ints, Ints]]) -> None:
        self._encode = encode
        self._known = pa.record_batch([pa.array([], pa.string()), pa.array([], pa.large_binary())], _COLUMNS)

    def __call__(self, texts: pa.Array) -> tuple[Ints, Ints]:
        rows, known = words(texts), self._known
        # Hashing the known words again costs less than looking the others up in a dict.
        coded = pa.concat_arrays([known["word"], rows.values]).dictionary_encode()
        new = coded.dictionary[len(known) :]
        ids, ends = self._encode(new)
        spelled = pa.Array.from_buffers(
            pa.large_binary(), len(new), [None, *map(pa.py_buffer, (4 * ends, ids))]
        )
        every = pa.record_batch([coded.dictionary, pa.concat_arrays([known["ids"], spelled])], _COLUMNS)
        short = every.filter(pc.less_equal(pc.binary_length(every["word"]), _MAX_WORD_BYTES))
        # Common words come early, so the first ones stay.
        self._known = short if len(short) <= MAX_WORDS else short[: MAX_WORDS // 2]
        data, offsets = string_bytes(every["ids"].take(coded.indices[len(known) :]))
        return data.view(np.int32), offsets[rows.offsets] // 4
