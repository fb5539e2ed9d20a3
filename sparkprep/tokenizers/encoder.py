"""The `tokenizers` library, 0.2x or 1.x, as a function from Arrow strings to ids."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints, Ragged, cuts, from_numpy, offsets_of, string_bytes
from sparkprep.errors import ParameterError
from sparkprep.tokenizers import long_texts
from sparkprep.tokenizers.word_cache import WordCache, ends_at_words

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


class Library:
    """One loaded tokenizer. All that differs between the library's versions is here.

    `literal` names tokens to read as ordinary text, and makes every special token so.
    `added` are new tokens, each with its flags.
    """

    def __init__(
        self, definition: str, literal: Sequence[str] | None = None, added: Mapping[str, Any] | None = None
    ) -> None:
        library = extra("tokenizers")
        tokenizer = library.Tokenizer.from_str(definition)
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
        if texts.nbytes <= long_texts.PART_BYTES:
            ids, offsets = self._short(texts)
            return Ragged(from_numpy(ids), offsets)
        # One row may hold many texts, as a list of words does, so short ones too go in a few at a time.
        sizes, budget = np.diff(string_bytes(texts)[1]), 2 * long_texts.PART_BYTES
        long = sizes > long_texts.PART_BYTES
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
        ids = long_texts.encode_in_parts(text, lambda part: self._short(pa.array([part]))[0], self.is_unigram)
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
