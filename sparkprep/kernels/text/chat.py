"""Render conversations with a model's chat template, and label what the assistant says.

input_ids  <|im_start|> user \\n Hi <|im_end|> \\n <|im_start|> assistant \\n Hello <|im_end|> \\n
labels     -100 …                                                          Hello <|im_end|> -100
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.choices import LossOn, PadSide, TooLongChat
from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    Ragged,
    from_numpy,
    is_list,
    is_string,
    offsets_of,
    ranges,
    to_numpy,
    with_nulls,
)
from sparkprep.errors import RowError, RowTooLarge
from sparkprep.kernels.base import TEXT, Kernel, Kind, Schema, list_of
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.kernels.windows import MAX_LENGTH, Windows
from sparkprep.options import setting
from sparkprep.tokenizers.chat_template import ChatTemplate, Rendered, table_of
from sparkprep.tokenizers.conversations import (
    Dialogue,
    Malformed,
    Message,
    conversation,
    decoded,
    only_last,
    turns_of,
)
from sparkprep.tokenizers.plain_chats import fixed_text, plain_messages
from sparkprep.tokenizers.pretrained import BYTES_PER_BYTE, MAX_TEXT_BYTES, TOO_BIG, PretrainedTokenizer

Record = dict[str, Any]  # A row's values, by the field that names their column.
_FEW_ROWS = 32  # Fewer are rendered sooner than a template's fixed text is learnt.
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


def dialogue_of(messages: list[Message], record: Record, **ending: Any) -> Dialogue:
    variables = decoded(record["template_kwargs_col"], dict) or {}
    tools = variables.pop("tools", record["tools_col"])
    return Dialogue(messages, turns_of(tools) or None, variables=variables, **ending)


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
    long = [row for row in requests if lengths[row] > length]
    return merged([every, *(_shortened(template, row, requests[row], length) for row in long)], len(lengths))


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


@dataclass(frozen=True, kw_only=True)
class Chat(Formatter):
    name = "ChatFormatter"
    reads = ("input_col", "completion_col", *EXTRAS)

    input_col: str = setting(
        "Column of conversations, as lists of messages or as JSON. With completionCol, it holds prompts."
    )
    output_col: str = setting("Output column of token ids.", "input_ids")
    label_output_col: str = setting("Output column with a label for each token.", "labels")
    length_col: str | None = setting("Output column of each row's length before padding.", None)
    completion_col: str | None = setting("Column of replies, as text or as messages.", None)
    length: int = setting("Length of every output row, in tokens.", 2048, at_least=2, at_most=MAX_LENGTH)
    too_long: TooLongChat = setting(
        "What to do with a longer conversation: keep its start, keep its end, keep the whole turns that fit, "
        "drop it, or raise an error.",
        "keep-head",
    )
    pad_side: PadSide = setting("Which side to pad. 'none' leaves short rows unpadded.", "right")
    prompts: bool = setting(
        "Whether to read text in inputCol as a prompt even when there is no completionCol.", False
    )
    add_generation_prompt: bool = setting(
        "Whether to accept a conversation that has no reply yet, and add the tokens that start the "
        "assistant's turn.",
        False,
    )
    loss_on: LossOn = setting(
        "Which tokens the loss is computed on: every assistant reply, only the last reply (or the "
        "completion), or all tokens.",
        "replies",
    )
    generates: bool = setting(
        "Whether the rows are prompts for generation. They are then padded on the left, and a reply at the end "
        "of one is left open, to be continued.",
        False,
    )

    @property
    def _width(self) -> int | None:
        return None if self.pad_side == "none" else self.length

    @property
    def _joins(self) -> bool:
        """Whether a prompt and its completion are only joined, for want of a template."""
        extras = self.system_col or self.tools_col or self.history_col
        has_end = self.tokenizer.eos_id is not None
        return self.prompts and has_end and not extras and not self.tokenizer.facts["chat_template"]

    @property
    def _template(self) -> ChatTemplate:
        return self.tokenizer.joined if self._joins else self.tokenizer.chat

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        """A request to serve needs no reply, nor any other column but the first."""
        step = self.for_generation() if self.generates else self
        step = replace(step, prompts=self.prompts or bool(self.completion_col))
        if unlabelled:
            others = [name for field in self.reads[1:] if (name := getattr(self, field))]
            step = replace(step, add_generation_prompt=True, optional_cols=[*self.optional_cols, *others])
        return Kernel.bind(step, columns, unlabelled)

    def for_generation(self) -> Chat:
        """The step for prompts, which end together. A reply at the end of one is left open, to be continued."""
        side: PadSide = "none" if self.pad_side == "none" else "left"
        return replace(self, generates=True, add_generation_prompt=True, pad_side=side)

    def asks(self, batch: Batch) -> bool:
        """Whether any of these conversations waits for a reply."""
        for _, record in self._records(batch, np.arange(batch.size)):
            with suppress(Malformed, RecursionError):
                last = self._messages(record)[-1]
                if last["role"] != "assistant" or not (last["content"].strip() or last.get("tool_calls")):
                    return True
        return False

    def describe(self, columns: Schema) -> dict[str, Column]:
        self._check_kinds(columns)
        if self.context_col and not (self.prompts and TEXT.accepts(columns[self.input_col].type)):
            self.refuse(
                "contextCol goes after a prompt's text, but these are messages. Leave it out (--context-col), "
                "or set completionCol too if they are text."
            )
        self.check_distinct(self.output_col, self.label_output_col, self.length_col)
        # A missing or broken template is refused here, before any job.
        are_texts = all(TEXT.accepts(columns[name].type) for name in self.inputs)
        _ = self._template if are_texts else self.tokenizer.chat
        side = "left" if self.pad_side == "left" or self.generates else "right"
        ids = Column(pa.list_(pa.int32()), "ids", self.tokenizer, None, self._width, self.length_col)
        described = {
            self.output_col: replace(ids, pad_id=self.tokenizer.pad_id, pad_side=side),
            self.label_output_col: replace(ids, role="targets", pad_id=IGNORE, pad_side=side),
        }
        return described | ({self.length_col: Column(pa.int32(), "length")} if self.length_col else {})

    def row_bytes(self, batch: Batch) -> int:
        size = sum(batch[name].nbytes for name in self.inputs) // max(1, batch.size)
        return 2 * BYTES_PER_BYTE * size + 8 * (self._width or 0)

    def run(self, batch: Batch) -> Result:
        template, valid = self._template, to_numpy(batch[self.input_col].is_valid())
        reasons, result = np.full(batch.size, "", object), Result({}, [])
        plain, counts = self._plain(batch, reasons)
        rest = np.setdiff1d(np.flatnonzero(valid), plain[0].rows if plain else [])
        found = self._render(template, batch, rest, reasons, result.details)
        rendered = {row: each for row, (each,) in found.items()}
        uncut = merged(plain + encode_rendered(template, rendered, reasons), batch.size)
        dialogues = {row: each.dialogue for row, each in rendered.items()}
        requests = {row: each for row, each in dialogues.items() if each.prompt or each.continued}
        asking, read = np.isin(np.arange(batch.size), list(requests)), uncut.ids.lengths
        _, ids, replies = fitted(template, uncut, requests, self.length)
        labels = np.where(replies | (self.loss_on == "all"), to_numpy(ids.values), np.int32(IGNORE))
        lengths, first = ids.lengths, ids.offsets[:-1]
        if self.too_long == "drop":
            reasons[(lengths > self.length) & (reasons == "")] = "too_long"
        how = "keep-head" if self.too_long in ("drop", "keep-turns") else self.too_long
        cut = Windows.of(lengths, self.length, how)
        if self.too_long == "keep-turns":
            ends = np.append(0, np.flatnonzero(replies[:-1] & ~replies[1:]) + 1)
            whole = ends[np.searchsorted(ends, first + self.length, "right") - 1] - first
            cut = replace(cut, size=np.where(cut.long, np.maximum(whole, 0), cut.size))
        labels[(first + cut.start)[lengths > 0]] = IGNORE  # Nothing comes before it to predict it from.
        learnt = np.flatnonzero(labels != IGNORE)
        edges = np.searchsorted(learnt, [first + cut.start, first + cut.start + cut.size])
        reasons[(edges[0] == edges[1]) & valid & ~asking & (reasons == "")] = "no_assistant_token"

        keep = reasons == ""
        kept = np.flatnonzero(keep)
        windows = Windows(kept, cut.start[kept], cut.size[kept], 0 * kept, 1 * keep, cut.long & keep)
        ids, left = replace(ids, valid=None if valid.all() else valid), self.pad_side == "left"
        begin = (self.length - windows.size) * valid[kept] if left else 0
        flow = Flow(None, self.output_col, start=begin, stop=begin + windows.size)
        result.flows, result.repeats, result.cut = [flow], windows.repeats, (read > self.length) & keep
        for name, rows, pad in (
            (self.output_col, ids, self.tokenizer.pad_id),
            (self.label_output_col, ids.with_values(labels), IGNORE),
        ):
            result.columns[name] = windows.lay(rows, (), (), self._width, pad, left)
        if self.length_col:
            result.columns[self.length_col] = with_nulls(windows.size.astype(np.int32), windows.valid(ids))
        result.tallies["lengths"] = (from_numpy(read[read > 0]), 1)
        for reason in sorted(set(reasons[~keep])):
            result.dropped[reason] = reasons == reason
            flow.lost[reason] = int(read[reasons == reason].sum())
        flow.lost["truncated"] = int((read[kept] - windows.size).sum())
        result.notes["tokens_with_loss"] = int((edges[1] - edges[0])[kept].sum())
        notes = Counter(rows_cut=int(result.cut.sum()))
        notes.update({note: int(each[keep[plain[0].rows]].sum()) for note, each in counts.items()})
        for row in rendered.keys() & kept.tolist():
            notes.update(rendered[row].notes)
        if self._joins:
            notes["rows_without_template"] = len(kept)
        result.notes |= {note: count for note, count in notes.items() if count}
        return result

    def _messages(self, record: Record) -> list[Message]:
        read = text_or_turns if self.prompts or self.completion_col else turns_of
        given, completion = read(record["input_col"]), text_or_turns(record["completion_col"])
        history = turns_of(record["history_col"])
        return conversation(given, completion, record["context_col"], record["system_col"], history)

    def _dialogues(self, record: Record) -> list[Dialogue]:
        messages = self._messages(record)
        prompt = self.add_generation_prompt and messages[-1]["role"] != "assistant"
        if not prompt and all(message["role"] != "assistant" for message in messages):
            raise Malformed("no_assistant_turn")
        if self.loss_on == "last":
            messages = only_last(messages, record["completion_col"])
        return [dialogue_of(messages, record, prompt=prompt, continued=self.generates and not prompt)]

    def _plain(self, batch: Batch, reasons: Any) -> tuple[list[Encoded], dict[str, Ints]]:
        """The rows that need no Jinja, and each one's counts for the findings."""
        given = batch[self.input_col]
        completion, context, system, *others = (
            batch[name] if (name := getattr(self, field)) else None for field in self.reads[1:]
        )
        if completion is None:
            is_known = not self.prompts if is_string(given.type) else list_of(pa.types.is_struct)(given.type)
        else:
            is_known = is_string(given.type) and is_string(completion.type)
        if not is_known or self.generates or batch.size < _FEW_ROWS:
            return [], {}
        wanted = to_numpy(given.is_valid())
        for column in others:
            wanted = wanted if column is None else wanted & to_numpy(column.is_null())
        if context is not None:
            given, context = given.cast(pa.string()), pc.if_else(pc.equal(context, ""), None, context)
            wanted = wanted & to_numpy(pc.not_equal(given, "").fill_null(False))
            given = pc.coalesce(pc.binary_join_element_wise(given, context.cast(pa.string()), "\n\n"), given)
        try:
            roles, texts = plain_messages(system, given, completion)
        except pa.ArrowInvalid:  # No row is plain, or one is broken in a way that Jinja's path will name.
            return [], {}
        rows, chats, notes = fixed_text(self._template, self.loss_on == "last").render(roles, texts, wanted)
        ids, replies, forged = self._template.encode(chats)
        reasons[rows[forged]] = "control_token"
        return [Encoded(rows, ids, replies)], notes
