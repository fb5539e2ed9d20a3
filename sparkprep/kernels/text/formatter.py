"""What the kernels for chats and for preference pairs share: from a row's columns to the ids of its dialogues."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Bools, Ints, Ragged, from_numpy, is_list, offsets_of, ranges, to_numpy
from sparkprep.errors import RowError, RowTooLarge
from sparkprep.kernels.base import TEXT, Kernel, Kind, Schema, list_of
from sparkprep.kernels.batch import Batch
from sparkprep.options import setting
from sparkprep.tokenizers.chat_template import ChatTemplate, Rendered, table_of
from sparkprep.tokenizers.conversations import Dialogue, Malformed, Message, decoded, turns_of
from sparkprep.tokenizers.pretrained import MAX_TEXT_BYTES, TOO_BIG, PretrainedTokenizer

Record = dict[str, Any]  # A row's values, by the field that names their column.
_END_TOKENS = 32  # What a system prompt must leave for the end of a request.


def _is_message(type_: pa.DataType) -> bool:
    names = {field.name for field in type_} if pa.types.is_struct(type_) else set()
    return {"role", "content"} <= names or {"from", "value"} <= names


_MESSAGES = Kind(
    "text or lists of messages, each with role and content (or from and value)",
    lambda type_: TEXT.accepts(type_) or _is_message(type_) or list_of(_is_message, TEXT.accepts)(type_),
)
_EXTRAS = {
    "context_col": TEXT,
    "system_col": TEXT,
    "tools_col": Kind(
        "lists of tools, or their JSON",
        lambda t: TEXT.accepts(t) or list_of(pa.types.is_struct, TEXT.accepts)(t),
    ),
    "history_col": Kind(
        "lists of pairs or of messages, or their JSON", lambda t: TEXT.accepts(t) or is_list(t)
    ),
    "template_kwargs_col": Kind("structs, or their JSON", lambda t: TEXT.accepts(t) or pa.types.is_struct(t)),
}
EXTRAS = tuple(_EXTRAS)


class Encoded(NamedTuple):
    """Some of a batch's rows."""

    rows: Ints
    ids: Ragged
    replies: Bools  # For each id, whether it is a reply's.


@dataclass(frozen=True, kw_only=True)
class Formatter(Kernel):
    """A kernel that renders conversations."""

    changes_rows = True

    tokenizer: PretrainedTokenizer
    context_col: str | None = setting(
        "Column of text to append to the prompt, such as Alpaca's `input`.", None
    )
    system_col: str | None = setting(
        "Column of system messages, used for conversations that have none.", None
    )
    tools_col: str | None = setting("Column of the tools that the model may call, as lists or as JSON.", None)
    history_col: str | None = setting(
        "Column of earlier turns, as [prompt, reply] pairs or as messages.", None
    )
    template_kwargs_col: str | None = setting(
        "Column of variables for the chat template, such as `enable_thinking`, as structs or as JSON.", None
    )

    @property
    def texts(self) -> list[str]:
        return self.inputs

    def _check_kinds(self, columns: Schema) -> None:
        for field in self.reads:
            if name := getattr(self, field):
                self.expect(columns, name, _EXTRAS.get(field, _MESSAGES))

    def _dialogues(self, record: Record) -> list[Dialogue]:
        raise NotImplementedError

    def _records(self, batch: Batch, rows: Ints) -> Iterator[tuple[int, Record]]:
        names = [getattr(self, field) for field in self.reads]
        columns = [
            _values(batch[name], rows) if name in batch.columns else [None] * len(rows) for name in names
        ]
        for row, *values in zip(rows.tolist(), *columns, strict=True):
            yield row, dict(zip(self.reads, values, strict=True))

    def _render(
        self, template: ChatTemplate, batch: Batch, rows: Ints, reasons: Any, details: dict[int, str]
    ) -> dict[int, list[Rendered]]:
        """The rows that render. Each of the others gets its reason."""
        rendered = {}
        for row, record in self._records(batch, rows):
            try:
                rendered[row] = list(map(template.render, self._dialogues(record)))
            except Malformed as error:
                reasons[row] = error.reason
                details |= {row: error.detail} if error.detail else {}
            except RecursionError:
                reasons[row] = "json_too_deep"
            if any(each.size > MAX_TEXT_BYTES for each in rendered.get(row, ())):
                raise RowTooLarge(TOO_BIG, row)
        return rendered


def dialogue_of(
    messages: list[Message], record: Record, prompt: bool = False, continued: bool = False
) -> Dialogue:
    variables = decoded(record["template_kwargs_col"], dict) or {}
    tools = variables.pop("tools", record["tools_col"])
    return Dialogue(messages, turns_of(tools) or None, prompt, continued, variables)


def text_or_turns(value: Any) -> Any:
    return value if isinstance(value, str) else turns_of(value)


def encode_rendered(template: ChatTemplate, rendered: dict[int, Rendered], reasons: Any) -> list[Encoded]:
    parts = []
    for aliased in {each.aliased for each in rendered.values()}:
        rows = np.array([row for row, each in rendered.items() if each.aliased == aliased])
        ids, replies, forged = template.encode(table_of([rendered[row] for row in rows]), aliased)
        reasons[rows[forged]] = "control_token"
        parts.append(Encoded(rows, ids, replies))
    return parts


def merged(parts: Sequence[Encoded], size: int) -> Encoded:
    """Every row of a batch. One that no part has is empty, and a later part replaces an earlier one."""
    if len(parts) == 1 and len(parts[0].rows) == size:
        return parts[0]
    starts, lengths, at = np.zeros(size, np.int64), np.zeros(size, np.int64), 0
    for rows, ids, _ in parts:
        starts[rows], lengths[rows] = at + ids.offsets[:-1], ids.lengths
        at += len(ids.values)
    places = ranges(starts, lengths)
    values = np.concatenate([np.zeros(0, np.int32), *(to_numpy(part.ids.values) for part in parts)])
    replies = np.concatenate([np.zeros(0, bool), *(part.replies for part in parts)])
    return Encoded(np.arange(size), Ragged(from_numpy(values[places]), offsets_of(lengths)), replies[places])


def fitted(template: ChatTemplate, every: Encoded, requests: dict[int, Dialogue], length: int) -> Encoded:
    """With each of the requests that is too long made to fit."""
    lengths = every.ids.lengths
    long = [
        _shortened(template, row, each, length) for row, each in requests.items() if lengths[row] > length
    ]
    return merged([every, *long], len(lengths))


def _shortened(template: ChatTemplate, row: int, request: Dialogue, length: int) -> Encoded:
    """Without its oldest turns. If the last alone is too long, the start of that goes too."""
    roles = [message["role"] for message in request.messages]
    first = next((n for n, role in enumerate(roles) if role not in ("system", "developer")), len(roles))
    starts = [first, *(n for n in range(first + 1, len(roles)) if roles[n] == "user" != roles[n - 1])]

    def encode(messages: list[Message], **changes: Any) -> tuple[Ints, Bools]:
        rendered = template.render(replace(request, messages=request.messages[:first] + messages, **changes))
        ids, replies, _ = template.encode(table_of([rendered]), rendered.aliased)
        return to_numpy(ids.values), replies

    def fits(start: int) -> bool:
        return len(encode(request.messages[start:])[0]) <= length

    try:
        turn = bisect_left(starts, True, hi=len(starts) - 1, key=fits)
        ids, replies = encode(request.messages[starts[turn] :])
    except Malformed:  # The template refuses what is left.
        ids, replies = encode(request.messages[first:])
    if len(ids) > length:
        head = 0
        with suppress(Malformed):  # What stays whatever the user says is the system prompt, tools and header.
            a, b = (
                encode([{"role": "user", "content": text}], prompt=True, continued=False)[0] for text in "A?"
            )
            head = min(
                int((a[: len(b)] != b[: len(a)]).argmax()), length - min(_END_TOKENS, (length + 3) // 4)
            )
        gone = slice(head, head + len(ids) - length)
        ids, replies = np.delete(ids, gone), np.delete(replies, gone)
    return Encoded(np.array([row]), Ragged(from_numpy(ids), np.array([0, len(ids)])), replies)


def _values(column: pa.Array, rows: Ints) -> list[Any]:
    try:
        return column.take(from_numpy(rows)).to_pylist()
    except UnicodeDecodeError:
        for row in rows.tolist():
            try:
                column[row].as_py()
            except UnicodeDecodeError:
                raise RowError("the text is not valid UTF-8. Read it with its own encoding.", row) from None
        raise
