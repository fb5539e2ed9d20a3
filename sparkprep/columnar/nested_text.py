"""The text in a column, at any depth: in strings, lists, structs, and JSON that a string holds.

>>> chats = pa.array(['[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}]'])
>>> whole_text([chats], in_json=True).to_pylist()
['Hi\\nYes?']
>>> edited(chats, pc.utf8_upper, in_json=True)[0].as_py()
'[{"role": "user", "content": "HI"}, {"role": "assistant", "content": "YES?"}]'
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    Ragged,
    holding,
    is_list,
    is_string,
    ranges,
    to_numpy,
)

Edit = Callable[[pa.Array], pa.Array]  # From strings to as many strings.

_NOT_TEXT = ("role", "from", "type")  # Fields of a message that are metadata.
_NO_NAME = "@|[0-9][^0-9]*[0-9]"  # A "from" may also hold an address or a number, which an edit must reach.
_SYSTEM = "(?i)^(system|developer)$"
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_LONG_NUMBER = r"-?\d[\d.eE+-]{7,}"
_CUT = b"\xff"  # No UTF-8 holds this byte.


def has_text(type_: pa.DataType) -> bool:
    if pa.types.is_struct(type_):
        return any(has_text(field.type) for field in type_)
    return has_text(type_.value_type) if is_list(type_) else is_string(type_)


def whole_text(columns: Sequence[pa.Array], in_json: bool = False) -> pa.Array:
    """Each row's texts joined with line breaks. A list of strings counts as words, and is joined with spaces."""
    first, *others = texts = [_text(column, in_json) for column in columns if has_text(column.type)]
    if others:
        first = pc.binary_join_element_wise(*(text.fill_null("") for text in texts), "\n")
    return first.fill_null("") if first.null_count else first


def system_apart(column: pa.Array, in_json: bool = False) -> tuple[pa.Array, pa.Array]:
    """Each row's text without its system messages, and the text of those.

    >>> chats = pa.array(['[{"content": "Be kind", "role": "system"}, {"role": "user", "content": "Hi"}]'])
    >>> [each[0].as_py() for each in system_apart(chats, in_json=True)]
    ['Hi', 'Be kind']
    """
    if is_list(column.type) and pa.types.is_struct(column.type.value_type):
        rows = Ragged.of(column)
        is_system = np.zeros(len(rows.values), bool)
        for field, values in zip(rows.values.type, rows.values.flatten(), strict=True):
            if _is_name(field):
                is_system |= holding(values, _SYSTEM)
        parts = [rows.filter(wanted).to_arrow() for wanted in (~is_system, is_system)]
        return whole_text(parts[:1], in_json), whole_text(parts[1:], in_json)
    if is_list(column.type) and in_json:
        rows = Ragged.of(column)
        rest, system = map(rows.with_values, system_apart(rows.values, True))
        return _joined(rest, "\n").fill_null(""), _joined(system, "").fill_null("")
    none = pa.repeat("", len(column))
    if not (in_json and is_string(column.type) and (found := _Json.among(column.cast(pa.string())))):
        return whole_text([column], in_json), none
    texts, is_system = found.values.with_values(_text(found.values.values, True)), found.in_system_messages()
    rest, system = (_joined(texts.filter(wanted), "\n") for wanted in (~is_system, is_system))
    rest = pc.replace_with_mask(column.cast(pa.string()), found.mask, rest).fill_null("")
    return rest, pc.replace_with_mask(none, found.mask, system)


def edited(column: pa.Array, edit: Edit, in_json: bool = False) -> pa.Array:
    """The column with `edit` applied to all its texts and long numbers. A number that it changes becomes null."""
    if column.type in (pa.int64(), pa.uint64()) or pa.types.is_decimal(column.type):
        digits = column.cast(pa.string())
        return pc.if_else(pc.equal(edit(digits), digits), column, None)
    if pa.types.is_map(column.type):
        pairs = pa.list_(
            pa.field("entries", pa.struct([column.type.key_field, column.type.item_field]), False)
        )
        return edited(column.view(pairs), edit, in_json).view(column.type)
    if is_list(column.type):
        rows = Ragged.of(column)
        values = edited(rows.values, edit, in_json)
        if values is rows.values:
            return column
        made = rows.with_values(values).to_arrow()
        if pa.types.is_list(column.type):  # A cast would refuse a null struct whose fields may not be null.
            return pa.Array.from_buffers(column.type, len(made), made.buffers()[:2], children=[values])
        return made.cast(column.type)
    if pa.types.is_struct(column.type):
        fields = [
            _edited_name(values, edit) if _is_name(field) else edited(values, edit, in_json)
            for field, values in zip(column.type, column.flatten(), strict=True)
        ]
        return pa.StructArray.from_arrays(fields, fields=list(column.type), mask=column.is_null())
    if not is_string(column.type):
        return column
    if not in_json or not (found := _Json.among(column, editing=True)):
        return edit(column).cast(column.type)
    plain = _edited_rows(column, pc.invert(found.mask), edit)
    rewritten = found.with_values(edited(found.values.values, edit, True))
    return pc.replace_with_mask(plain, found.mask, rewritten.cast(column.type))


def _is_name(field: pa.Field) -> bool:
    return field.name in _NOT_TEXT and is_string(field.type)


def _edited_name(names: pa.Array, edit: Edit) -> pa.Array:
    others = holding(names, _NO_NAME)
    return _edited_rows(names, pa.array(others), edit) if others.any() else names


def _edited_rows(texts: pa.Array, chosen: pa.Array, edit: Edit) -> pa.Array:
    return pc.replace_with_mask(texts, chosen, edited(texts.filter(chosen), edit))


def _text(column: pa.Array, in_json: bool) -> pa.Array:
    if is_list(column.type):
        rows = Ragged.of(column)
        are_words = is_string(rows.values.type) and not in_json
        return _joined(rows.with_values(whole_text([rows.values], in_json)), " " if are_words else "\n")
    if pa.types.is_struct(column.type):
        fields = [
            each for field, each in zip(column.type, column.flatten(), strict=True) if not _is_name(field)
        ]
        return whole_text(
            [each for each in fields if has_text(each.type)] or [pa.repeat("", len(column))], in_json
        )
    column = column.cast(pa.string())
    if not in_json or not (found := _Json.among(column)):
        return column
    inner = found.values.with_values(_text(found.values.values, True))
    return pc.replace_with_mask(column, found.mask, _joined(inner, "\n"))


def _joined(rows: Ragged, separator: str) -> pa.Array:
    return pc.binary_join(rows.to_arrow(), separator)


def split_at_matches(texts: pa.Array, pattern: str) -> tuple[Ragged, Ints]:
    """Each valid text in parts, and where the matches are among them. A match has a part on either side.

    >>> rows, places = split_at_matches(pa.array(["a1", "22b"]), "[0-9]+")
    >>> rows.values.to_pylist(), places.tolist()
    (['a', '1', '', '', '22', 'b'], [1, 4])
    """
    marked = pc.replace_substring_regex(texts.cast(pa.string()), pattern, _CUT + rb"\0" + _CUT)
    rows = Ragged.of(pc.split_pattern(marked.view(pa.binary()), _CUT))
    return rows.with_values(rows.values.view(pa.string())), np.flatnonzero(ranges(0, rows.lengths) % 2)


def joined_with(rows: Ragged, places: Ints, new: pa.Array) -> pa.Array:
    """The texts that `split_at_matches` cut, with new parts at these rising places."""
    chosen = np.zeros(len(rows.values), bool)
    chosen[places] = True
    return _joined(rows.with_values(pc.replace_with_mask(rows.values, pa.array(chosen), new)), "")


def _is_json(raw: bytes) -> bool:
    try:
        json.loads(raw.decode())
    except (ValueError, RecursionError):
        return False
    return True


def _unquoted(strings: pa.Array) -> pa.Array:
    plain = pc.ascii_trim(strings, '"')
    escaped = pa.array(holding(strings, r"\\"))
    # Half of a surrogate pair becomes "?", and is written so only if its string is edited.
    decoded = [json.loads(text).encode(errors="replace") for text in strings.filter(escaped).to_pylist()]
    return pc.replace_with_mask(plain, escaped, pa.array(decoded, pa.string()))


class _Json:
    """The rows that are a JSON array or object, and their texts. An edit also reaches long numbers and odd keys."""

    def __init__(self, texts: pa.Array, mask: pa.Array, editing: bool) -> None:
        self.mask = mask
        self._parts, places = split_at_matches(
            texts.filter(mask), f"{_STRING}|{_LONG_NUMBER}" if editing else _STRING
        )
        parts = self._parts.values
        is_key = holding(parts.take(places + 1), r"^\s*:")
        is_name_key = is_key & to_numpy(pc.is_in(parts.take(places), pa.array(map(json.dumps, _NOT_TEXT))))
        names = np.flatnonzero(is_name_key)
        names = names[holding(parts.take(places[names] + 1), r"^\s*:\s*$")] + 1
        self._roles = places[names]
        is_text = ~is_key
        is_text[names] = False
        if editing:
            is_text[~is_text] = holding(_unquoted(parts.take(places[~is_text])), _NO_NAME)
        self._places = places[is_text]
        offsets = np.searchsorted(self._places, self._parts.offsets)
        self.values = Ragged(_unquoted(parts.take(self._places)), offsets)

    @classmethod
    def among(cls, texts: pa.Array, editing: bool = False) -> _Json | None:
        mask = holding(texts, r"^\s*[\[{]").copy()
        likely = texts.filter(pa.array(mask)).cast(pa.large_binary())
        mask[mask] = list(map(_is_json, likely.to_pylist()))
        return cls(texts, pa.array(mask), editing) if mask.any() else None

    def in_system_messages(self) -> Bools:
        """Which of `values` are in an outermost object whose role is that of a system prompt."""
        parts, is_between = self._parts.values, ranges(0, self._parts.lengths) % 2 == 0
        opened, closed = (to_numpy(pc.count_substring(parts, brace)) * is_between for brace in "{}")
        objects = np.cumsum((opened > 0) & (np.cumsum(opened - closed) <= opened))
        roles = self._roles[holding(_unquoted(parts.take(self._roles)), _SYSTEM)]
        return np.isin(objects[self._places], objects[roles])

    def with_values(self, values: pa.Array) -> pa.Array:
        """The JSON rows with these strings in place of the old ones. Everything unchanged keeps its exact bytes."""
        changed = pc.not_equal(values, self.values.values).fill_null(False)
        written = [json.dumps(text, ensure_ascii=False) for text in values.filter(changed).to_pylist()]
        return joined_with(self._parts, self._places[to_numpy(changed)], pa.array(written, pa.string()))
