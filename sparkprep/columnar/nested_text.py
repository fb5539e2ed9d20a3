"""The text in a column, at any depth: in strings, lists, structs, and JSON that a string holds.

>>> chats = pa.array(['[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}]'])
>>> whole_text([chats], in_json=True).to_pylist()
['Hi\\nYes?']
>>> edited(chats, pc.utf8_upper, in_json=True)[0].as_py()
'[{"role": "user", "content": "HI"}, {"role": "assistant", "content": "YES?"}]'
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ragged, is_list, is_string, offsets_of, to_numpy

Edit = Callable[[pa.Array], pa.Array]  # From strings to as many strings.

_NOT_TEXT = ("role", "from", "type")  # Fields of a message that say what it is.
_NO_NAME = "@|[0-9][^0-9]*[0-9]"  # A "from" may also hold an address or a number, which an edit must reach.
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
# Keys and those fields match first, so that only another value is taken for text.
_VALUE = re.compile(
    rf""""(?:{"|".join(_NOT_TEXT)})"\s*:\s*(?P<name>{_STRING})|{_STRING}\s*:|(?P<text>{_STRING})"""
)


def has_text(type_: pa.DataType) -> bool:
    if pa.types.is_struct(type_):
        return any(has_text(field.type) for field in type_)
    return has_text(type_.value_type) if is_list(type_) else is_string(type_)


def whole_text(columns: Sequence[pa.Array], in_json: bool = False) -> pa.Array:
    """Each row's texts as one, with line breaks between them. A list of strings is taken for words."""
    first, *others = texts = [_text(column, in_json) for column in columns if has_text(column.type)]
    if others:
        first = pc.binary_join_element_wise(*(text.fill_null("") for text in texts), "\n")
    return first.fill_null("") if first.null_count else first


def edited(column: pa.Array, edit: Edit, in_json: bool = False) -> pa.Array:
    """The column with `edit` applied to all its texts."""
    if not has_text(column.type):
        return column
    if is_list(column.type):
        rows = Ragged.of(column)
        return rows.with_values(edited(rows.values, edit, in_json)).to_arrow().cast(column.type)
    if pa.types.is_struct(column.type):
        fields = [
            _edited_name(values, edit) if _is_name(field) else edited(values, edit, in_json)
            for field, values in zip(column.type, column.flatten(), strict=True)
        ]
        return pa.StructArray.from_arrays(fields, fields=list(column.type), mask=column.is_null())
    if not in_json or not (found := _Json(column, editing=True)).rows:
        return edit(column).cast(column.type)
    plain = edit(pc.if_else(found.mask, None, column)).cast(pa.string())
    rewritten = found.with_values(edited(found.values.values, edit, True))
    return pc.replace_with_mask(plain, found.mask, rewritten).cast(column.type)


def _is_name(field: pa.Field) -> bool:
    return field.name in _NOT_TEXT and is_string(field.type)


def _edited_name(names: pa.Array, edit: Edit) -> pa.Array:
    others = pc.match_substring_regex(names, _NO_NAME).fill_null(False)
    if not others.true_count:
        return names
    return pc.replace_with_mask(names, others, edited(names.filter(others), edit))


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
    if not in_json or not (found := _Json(column)).rows:
        return column
    inner = found.values.with_values(_text(found.values.values, True))
    return pc.replace_with_mask(column, found.mask, _joined(inner, "\n"))


def _joined(rows: Ragged, separator: str) -> pa.Array:
    return pc.binary_join(rows.to_arrow(), separator)


def _string(match: re.Match[str]) -> str:
    return str(json.loads(match["text"] or match["name"]))


class _Json:
    """The rows that are a JSON array or object, and the strings among their values."""

    def __init__(self, texts: pa.Array, editing: bool = False) -> None:
        likely = np.flatnonzero(to_numpy(pc.match_substring_regex(texts, r"^\s*[\[{]").fill_null(False)))
        self.rows: list[tuple[str, list[re.Match[str]]]] = []
        mask, values = np.zeros(len(texts), bool), []
        for row, raw in zip(
            likely.tolist(), texts.take(likely).cast(pa.large_binary()).to_pylist(), strict=True
        ):
            try:
                json.loads(text := raw.decode())
                matches = [
                    match
                    for match in _VALUE.finditer(text)
                    if match["text"] or (editing and match["name"] and re.search(_NO_NAME, _string(match)))
                ]
                # Half of a surrogate pair becomes "?", and is written so only if its string is edited.
                values += [_string(match).encode(errors="replace") for match in matches]
            except (ValueError, RecursionError):
                continue
            mask[row] = True
            self.rows.append((text, matches))
        self.mask = pa.array(mask)
        counts = np.array([len(matches) for _, matches in self.rows], np.int64)
        self.values = Ragged(pa.array(values, pa.string()), offsets_of(counts))

    def with_values(self, values: pa.Array) -> pa.Array:
        """Those rows again. All but the strings that changed stays as it was written."""
        changes = iter(pc.if_else(pc.equal(values, self.values.values), None, values).to_pylist())
        texts = []
        for text, matches in self.rows:
            parts, done = [], 0
            for match in matches:
                if (new := next(changes)) is not None:
                    parts += [
                        text[done : match.start(match.lastindex or 0)],
                        json.dumps(new, ensure_ascii=False),
                    ]
                    done = match.end()
            texts.append("".join([*parts, text[done:]]))
        return pa.array(texts, pa.string())
