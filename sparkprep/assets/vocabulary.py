"""Tokens and their ids."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.assets.base import Asset
from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.lookup import MISSING, Lookup
from sparkprep.columnar.ragged import Ints, is_string, to_numpy, whole
from sparkprep.display import html_block, html_table
from sparkprep.errors import ParameterError, shorten

SPECIAL_TOKENS = ("<PAD>", "<UNK>")
MAX_ID = 2**31 - 1
_USUAL = re.compile(r"[<\[](pad|unk|unknown|oov|bos|eos)[>\]]", re.IGNORECASE)
_SHOWN = 10
_FEW = 1 << 16


class Vocabulary(Asset):
    """An immutable map between ids and tokens, which may be words, item ids or class labels.

    `vocabulary[token]` gives a token's id. `len(vocabulary)` is the largest id plus 1, which is the number of
    rows that an embedding table needs.

    Args:
        tokens: A list of tokens in the order of their ids, or a dict from token to id. None in a list leaves
            that id unused.
        ids: The id of each token, if they are not to be numbered in order.
        counts: How often each token occurs.
        special_tokens: Tokens such as `<PAD>`. If `tokens` is a list that has none of them and `ids` is not
            given, they get the first ids. Otherwise `with_special_tokens` adds those that are missing. By
            default, they are those of a list or dict that have a usual name, such as `<PAD>` or `[UNK]`.

    >>> vocabulary = Vocabulary(["the", "cat"], special_tokens=["<PAD>", "<UNK>"])
    >>> vocabulary.tokens, vocabulary["cat"], vocabulary.unknown_id
    (['<PAD>', '<UNK>', 'the', 'cat'], 3, 1)
    >>> Vocabulary({"the": 1, "cat": 3}).tokens
    [None, 'the', None, 'cat']
    """

    kind = "vocabulary"

    def __init__(
        self,
        tokens: Iterable[Any] | Mapping[Any, int] | pa.Array,
        *,
        ids: Sequence[int] | Ints | None = None,
        counts: Sequence[int] | Ints | None = None,
        special_tokens: Sequence[str] | None = None,
    ) -> None:
        if isinstance(tokens, Mapping):
            ids, tokens = list(tokens.values()), list(tokens)
        if special_tokens is None and not isinstance(tokens, pa.Array | pa.ChunkedArray):
            tokens = list(tokens)
            special_tokens = [*dict.fromkeys(t for t in tokens if isinstance(t, str) and _USUAL.fullmatch(t))]
        special_tokens = special_tokens or ()
        check_special_tokens("Vocabulary", special_tokens)
        words, found = _separate(tokens, special_tokens)
        if ids is None:
            ids = np.arange(len(words)) + (0 if found else len(special_tokens))
        ids = _one_each("ids", ids, len(words))
        used = to_numpy(words.is_valid())
        counts = np.zeros(len(words), np.int64) if counts is None else _one_each("counts", counts, len(words))
        specials = {token: int(ids[place]) for token, place in found.items()}
        _check(words.drop_null(), np.append(ids[used], np.array([*specials.values()], np.int64)))
        table = pa.table({"token": words, "id": ids.astype(np.int32), "count": counts}).filter(used)
        placed = self.from_table(table.sort_by("id"), specials=specials).with_special_tokens(special_tokens)
        self.table, self.facts = placed.table, placed.facts

    @property
    def words(self) -> pa.Array:
        """The tokens that are not special, as an Arrow array in the order of their ids."""
        return whole(self.table["token"])

    @property
    def word_ids(self) -> Ints:
        """The id of each of `words`."""
        return to_numpy(whole(self.table["id"]))

    @property
    def special_tokens(self) -> dict[str, int]:
        """A dict from each special token to its id."""
        return dict(self.facts["specials"])

    @property
    def tokens(self) -> list[Any]:
        """All the tokens, as a list indexed by id. An unused id has None."""
        return self._tokens.tolist()

    @cached_property
    def counts(self) -> Ints:
        """How often each id occurred in the training data. Special tokens and unknown counts are 0."""
        counts = np.zeros(len(self), np.int64)
        counts[self.word_ids] = to_numpy(whole(self.table["count"]))
        return counts

    @cached_property
    def pad_id(self) -> int | None:
        """The id of the padding token, such as `<PAD>` or `[PAD]`, or None if there is none."""
        return self._special_id("pad")

    @cached_property
    def unknown_id(self) -> int | None:
        """The id of the unknown token, such as `<UNK>`, `[UNK]` or `<OOV>`, or None if there is none."""
        return self._special_id("unk", "unknown", "oov")

    def __len__(self) -> int:
        """One more than the largest id: the number of rows that an embedding table needs."""
        return max([-1, *self.facts["specials"].values(), *self.word_ids[-1:].tolist()]) + 1

    def __getitem__(self, token: Any) -> int:
        if isinstance(token, str) and token in self.facts["specials"]:
            return int(self.facts["specials"][token])
        is_int64 = isinstance(token, int | np.integer) and -(2**63) <= int(token) < 2**63
        same_type = isinstance(token, str) if is_string(self.words.type) else is_int64
        if not same_type or (id_ := int(self.lookup(pa.array([token]))[0])) == MISSING:
            raise KeyError(token)
        return id_

    def __contains__(self, token: Any) -> bool:
        try:
            return self[token] >= 0
        except KeyError:
            return False

    def __iter__(self) -> Any:
        return iter(self.tokens)

    def __repr__(self) -> str:
        head = self.from_table(self.table.slice(0, 7), **self.facts).to_dict()
        shown = [*map(shorten, sorted(head, key=head.__getitem__)[:6]), "…"][: len(head)]
        return f"Vocabulary({len(self):,} ids: {', '.join(shown)})"

    def _repr_html_(self) -> str:
        head = self.from_table(self.table.slice(0, _SHOWN), **self.facts).to_pandas().head(_SHOWN)
        names = ["id", "token", "count"] if head["count"].any() else ["id", "token"]
        rows = head.astype({"token": str}).reset_index()[names].itertuples(index=False)
        caption = f"of {len(self):,} ids"
        if len(self) > _SHOWN:
            caption += f"; the first {_SHOWN}"
        return html_block(type(self).__name__, caption, html_table(names, rows))

    def to_pandas(self) -> Any:
        """Return a DataFrame indexed by id, with the columns `token`, `count` and `special`."""
        import pandas as pd  # The loader and serving start faster without it.

        specials = self.special_tokens
        columns = {
            "token": pd.array([*specials, *self.words.to_pylist()], object),
            "count": np.append(np.zeros(len(specials), np.int64), to_numpy(whole(self.table["count"]))),
            "special": np.arange(len(specials) + self.table.num_rows) < len(specials),
        }
        ids = np.append(np.array([*specials.values()], np.int64), self.word_ids)
        return pd.DataFrame(columns, pd.Index(ids, name="id")).sort_index()

    def to_dict(self) -> dict[Any, int]:
        """Return a dict from each token to its id, including the special tokens."""
        return {
            **self.special_tokens,
            **dict(zip(self.words.to_pylist(), self.word_ids.tolist(), strict=True)),
        }

    def decode(self, ids: Any) -> Any:
        """Convert ids to tokens, in nested lists of the same shape. A negative id, such as -100, gives None."""
        ids = whole_ids(ids)
        if ids.size and ids.max() >= len(self):
            raise ParameterError(f"Id {ids.max()} is outside this vocabulary of {len(self):,} ids.")
        tokens = np.full(ids.shape, None, object)
        tokens[ids >= 0] = self._tokens[ids[ids >= 0]]
        return tokens.tolist()

    def text(self, ids: Any, separator: str = " ") -> str:
        """Convert one row of ids to text. Special tokens are left out, except the unknown token."""
        hidden = [id_ for id_ in self.facts["specials"].values() if id_ != self.unknown_id]
        ids = whole_ids(ids)
        return separator.join(map(str, self.decode(ids[(ids >= 0) & ~np.isin(ids, hidden)])))

    @cached_property
    def lookup(self) -> Lookup:
        """A function that converts an Arrow array of tokens to ids. A token that is not known gives -1."""
        words, ids = self.words, self.word_ids
        if is_string(words.type) and (specials := self.special_tokens):
            words = pa.concat_arrays([words, pa.array(list(specials), words.type)])
            ids = np.append(ids, list(specials.values()))
        return Lookup(words, ids)

    def with_special_tokens(self, special_tokens: Sequence[str]) -> Vocabulary:
        """Return a vocabulary that has these special tokens. No existing id changes.

        A new token's id is its position in `special_tokens` if that id is free, and otherwise the largest id
        plus 1.
        """
        words, found = _separate(self.words, special_tokens)
        specials = self.special_tokens | {token: int(self.word_ids[place]) for token, place in found.items()}
        for place, token in enumerate(special_tokens):
            if token not in specials:
                taken = place in specials.values() or place in self.word_ids
                specials[token] = max(len(self) - 1, *specials.values(), 0) + 1 if taken else place
        table = self.table.filter(words.is_valid()) if found else self.table
        return self.from_table(table, specials=dict(sorted(specials.items(), key=lambda item: item[1])))

    def extend(self, words: pa.Array, counts: Ints) -> Vocabulary:
        """Return a vocabulary with the new ones of `words` added at the end, in order. No existing id changes."""
        if not self.table.num_rows:
            empty = self.table.set_column(0, "token", words.slice(0, 0))
            self = self.from_table(empty, **self.facts)
        if is_string(words.type) != is_string(self.words.type):
            raise ParameterError(f"A vocabulary of {self.words.type} cannot take tokens of {words.type}.")
        new = self.lookup(words) == MISSING
        ids = np.arange(len(self), len(self) + new.sum(), dtype=np.int32)
        added = pa.table([words.filter(pa.array(new)), ids, counts[new]], schema=self.table.schema)
        return self.from_table(pa.concat_tables([self.table, added]).combine_chunks(), **self.facts)

    @cached_property
    def _tokens(self) -> Any:
        tokens = np.full(len(self), None, object)
        tokens[self.word_ids] = to_numpy(self.words)
        for token, id_ in self.facts["specials"].items():
            tokens[id_] = token
        return tokens

    def _special_id(self, *names: str) -> int | None:
        specials = self.facts["specials"].items()
        return next((id_ for token, id_ in specials if token.strip("<>[]_|").lower() in names), None)


def whole_ids(ids: Any) -> Ints:
    """Ids to decode, as int64. Scores are refused, since casting would make most of them id 0.

    >>> whole_ids([2.0, -100]).tolist()
    [2, -100]
    """
    try:
        given = np.asarray(ids)
        given = given if given.dtype.kind in "bi" else given.astype(np.float64)
    except (TypeError, ValueError):
        raise ParameterError(
            f"Ids must be whole numbers, in rows of one length, not {shorten(str(ids))}."
        ) from None
    if given.dtype.kind == "f" and (wrong := ~((given == np.floor(given)) & (abs(given) < 2**63))).any():
        raise ParameterError(
            f"Ids must be whole numbers, not {given[wrong].flat[0]:g}. If these are scores, take their argmax."
        )
    return given.astype(np.int64, copy=False)


def check_special_tokens(caller: str, special_tokens: Sequence[str]) -> None:
    strings = {token for token in special_tokens if isinstance(token, str)}
    if isinstance(special_tokens, str) or len(strings) < len(special_tokens):
        raise ParameterError(
            f"{caller}: special_tokens must be a list of different strings, not {shorten(special_tokens)}."
        )


def _one_each(name: str, values: Sequence[int] | Ints, size: int) -> Ints:
    numbers = np.asarray(values)
    if numbers.shape != (size,) or (size and numbers.dtype.kind not in "iu"):
        raise ParameterError(f"Vocabulary: {name} must be {size:,} whole numbers, one for each token.")
    return numbers.astype(np.int64)


def _separate(tokens: Iterable[Any] | pa.Array, specials: Sequence[str]) -> tuple[pa.Array, dict[str, int]]:
    """The tokens with null in place of the special ones, and where each of those stood."""
    if isinstance(tokens, pa.Array | pa.ChunkedArray):
        words = whole(tokens)
        found = {}
        if is_string(words.type) and specials:
            special = pc.is_in(words, pa.array(specials, words.type))
            found = {words[place].as_py(): place for place in np.flatnonzero(to_numpy(special)).tolist()}
            _check_distinct("token", words.filter(special))
            # Given a null scalar, older pyarrow corrupts strings that are a slice.
            words = pc.if_else(special, pa.nulls(len(words), words.type), words)
    else:
        # Special tokens are strings even among item ids, so they must go before Arrow sees the list.
        listed = list(tokens)
        found = {token: listed.index(token) for token in specials if token in listed}
        _check_distinct("token", pa.array([token for token in listed if token in specials], pa.string()))
        try:
            words = pa.array([None if token in found else token for token in listed])
        except (pa.ArrowException, OverflowError) as error:
            raise ParameterError(
                f"Vocabulary: tokens must be all strings or all integers ({error})."
            ) from None
    if not (is_string(words.type) or pa.types.is_integer(words.type) or pa.types.is_null(words.type)):
        raise ParameterError(f"Vocabulary: tokens must be strings or integers, not {words.type}.")
    return words.cast(pa.int64() if pa.types.is_integer(words.type) else pa.string()), found


def _check(words: pa.Array, ids: Ints) -> None:
    if len(ids) and not 0 <= ids.min() <= ids.max() < MAX_ID:
        worst = ids.min() if ids.min() < 0 else ids.max()
        raise ParameterError(f"Vocabulary: id {worst} is out of range. Ids run from 0 to {MAX_ID - 1:,}.")
    _check_distinct("token", words)
    _check_distinct("id", pa.array(ids))


def _check_distinct(what: str, values: pa.Array) -> None:
    if len(values) > _FEW:  # Arrow's table would take over a hundred bytes a value. So only suspects go in.
        hashes = hash_rows([values])
        ranked = np.sort(hashes)
        values = values.filter(pa.array(np.isin(hashes, ranked[1:][ranked[1:] == ranked[:-1]])))
    seen = values.value_counts()
    if len(seen) < len(values):
        twice = seen.field("values").filter(pc.greater(seen.field("counts"), 1))[0].as_py()
        raise ParameterError(f"Vocabulary: the {what} {shorten(twice)} comes more than once. Keep one.")
