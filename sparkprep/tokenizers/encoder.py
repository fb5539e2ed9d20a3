"""A `tokenizer.json` as a function from Arrow strings to ids."""

from __future__ import annotations

import json
import re
import threading
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec
from itertools import chain, permutations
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
    to_numpy,
)
from sparkprep.errors import import_extra

_SEPARATOR = "\x00\x1d\x01"  # ASCII, so that Python hands over ASCII text without a copy.
_CHUNK_BYTES = 1 << 14
BULK_BYTES = 1 << 17  # Less text is not worth loading gigatoken, or searching the word cache.


def extra(module: str) -> Any:
    """Import a module of the `subword` extra."""
    return import_extra(module, "subword", f"Subword tokenizers need the {module.partition('.')[0]} package")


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
    """One tokenizer of the `tokenizers` library, whose ids are the right ones.

    `literal` names tokens to read as ordinary text, and makes every special token so.
    `added` are tokens that are real even then, each with its flags.
    """

    def __init__(
        self, definition: str, literal: Sequence[str] | None = None, added: Mapping[str, Any] | None = None
    ) -> None:
        library, added = extra("tokenizers"), added or {}
        self.tokenizer = library.Tokenizer.from_str(
            definition if literal is None else _literal(definition, added)
        )
        self.tokenizer.add_special_tokens(list(literal or ()))
        self.tokenizer.add_tokens(
            [library.AddedToken(text, normalized=False, **added[text]) for text in added]
        )
        self.tokenizer.encode_special_tokens = literal is not None

    def encode(self, texts: list[str]) -> Ragged:
        """With no special tokens added."""
        rows = [row.ids for row in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
        ids = np.fromiter(chain.from_iterable(rows), np.int32)
        return Ragged(from_numpy(ids), offsets_of(np.fromiter(map(len, rows), np.int64)))


class Encoder:
    """Encodes each text as the library would alone, with no special tokens added.

    A Python string and an `Encoding` for every row cost more than the tokenizing. So rows go in joined by
    a token of our own, which no encoder merges across, and the ids are cut where it comes out.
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
            return self._short(texts)
        # One row may hold many texts, as a list of words does, so short ones too go in a few at a time.
        sizes, budget = np.diff(string_bytes(texts)[1]), 2 * PART_BYTES
        long = sizes > PART_BYTES
        parts = [
            self._long(texts[start].as_py()) if long[start] else self._short(texts[start:stop])
            for start, stop in cuts(offsets_of(sizes + long * budget), budget)
        ]
        lengths = np.concatenate([part.lengths for part in parts])
        return Ragged(pa.concat_arrays([part.values for part in parts]), offsets_of(lengths))

    def _long(self, text: str) -> Ragged:
        is_unigram = type(self.library.tokenizer.model).__name__ == "Unigram"
        ids = encode_in_parts(text, lambda part: to_numpy(self._short(pa.array([part])).values), is_unigram)
        return Ragged(from_numpy(ids), np.array([0, len(ids)]))

    def _short(self, texts: pa.Array) -> Ragged:
        is_bulk = texts.nbytes > BULK_BYTES
        if is_bulk and self._byte_pairs:
            rows = self._joined(texts, self._byte_pairs)
            doubtful = self._byte_pairs.doubtful(texts)
            if doubtful.any():
                return replaced(rows, doubtful, self._encode(texts.filter(pa.array(doubtful))))
            return rows
        return self._cache(texts) if is_bulk and self._cache else self._encode(texts)

    def _encode(self, texts: pa.Array) -> Ragged:
        return self._joined(texts) if len(texts) and self._joins else self._plain.encode(texts.to_pylist())

    @cached_property
    def _byte_pairs(self) -> BytePairs | None:
        return BytePairs.of(self.library.tokenizer)

    @cached_property
    def _cache(self) -> WordCache | None:
        return WordCache(self._encode) if ends_at_spaces(self.library.tokenizer) else None

    @cached_property
    def _plain(self) -> Library:
        return Library(*self._arguments)

    @cached_property
    def _joins(self) -> bool:
        """False for a tokenizer that treats the start of its input specially, as Mistral's does."""
        texts = ["a", "a b ", "", " a", "\n1"]
        return self._joined(pa.array(texts)).to_arrow() == self.library.encode(texts).to_arrow()

    def _joined(self, texts: pa.Array, encode: Callable[[pa.Array], Ints] | None = None) -> Ragged:
        edges = np.array([0, *(stop for _, stop in cuts(string_bytes(texts)[1], _CHUNK_BYTES))], np.int32)
        chunks = pc.binary_join(pa.ListArray.from_arrays(from_numpy(edges), texts), _SEPARATOR)
        chunks = pc.binary_join_element_wise(chunks, "", _SEPARATOR)
        ids = encode(chunks) if encode else to_numpy(self.library.encode(chunks.to_pylist()).values)
        is_end = ids == self._separator
        ends = np.flatnonzero(is_end)
        if len(ends) != len(texts):  # A text spells the separator.
            return self._plain.encode(texts.to_pylist())
        return Ragged(from_numpy(ids[~is_end]), np.append(0, ends - np.arange(len(ends))))


PART_BYTES = 1 << 19
OVERLAP = 1024  # Characters.
_SHIFTS = 160  # More than a token's length: in a run of one character, only one start in so many is in step.

Encode = Callable[[str], Ints]


def encode_in_parts(text: str, encode: Encode, whole_words: bool) -> Ints:
    """The same as `encode(text)`, in parts: `tokenizers` takes up to 500 bytes of memory for each byte.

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


def ends_at_spaces(tokenizer: Any) -> bool:
    """Whether a text's ids are those of the words between its spaces, as with BERT."""
    steps = {type(step).__name__ for step in (tokenizer.normalizer, tokenizer.pre_tokenizer)}
    added = tokenizer.get_added_tokens_decoder().values()
    return steps == {"BertNormalizer", "BertPreTokenizer"} and not any(" " in each.content for each in added)


class WordCache:
    """Tokenize each distinct word once, for a tokenizer that `ends_at_spaces`. Threads may share one."""

    def __init__(self, encode: Callable[[pa.Array], Ragged]) -> None:
        self._encode = encode
        self._known = pa.record_batch(
            [pa.array([], pa.string()), pa.array([], pa.list_(pa.int32()))], ["word", "ids"]
        )

    def __call__(self, texts: pa.Array) -> Ragged:
        rows, known = Ragged.of(pc.split_pattern(texts, " ")), self._known
        # Hashing the known words again costs less than looking the others up in a dict.
        coded = pa.concat_arrays([known["word"], rows.values]).dictionary_encode()
        new = self._encode(coded.dictionary[len(known) :]).to_arrow()
        every = pa.record_batch([coded.dictionary, pa.concat_arrays([known["ids"], new])], known.schema.names)
        short = every.filter(pc.less_equal(pc.binary_length(every["word"]), _MAX_WORD_BYTES))
        # Common words come early, so the first ones stay.
        self._known = short if len(short) <= MAX_WORDS else short[: MAX_WORDS // 2]
        pieces = Ragged.of(every["ids"].take(coded.indices[len(known) :]))
        return Ragged(pieces.values, pieces.offsets[rows.offsets])


# Byte-level BPE with gigatoken, where that gives the ids of `tokenizers`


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
