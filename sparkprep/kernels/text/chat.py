"""Render conversations with a model's chat template, and label what the assistant says.

input_ids  <|im_start|> user \\n Hi <|im_end|> \\n <|im_start|> assistant \\n Hello <|im_end|> \\n
labels     -100 …                                                          Hello <|im_end|> -100
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparkprep.choices import LossOn, PadSide, TooLongChat
from sparkprep.columnar.ragged import (
    Bools,
    Ragged,
    from_numpy,
    is_list,
    offsets_of,
    ranges,
    to_numpy,
    with_nulls,
)
from sparkprep.errors import RowError, RowTooLarge
from sparkprep.kernels.base import TEXT, Kernel, Kind, Schema, list_of
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.kernels.shaping import account_for
from sparkprep.kernels.windows import MAX_LENGTH, Windows
from sparkprep.options import setting
from sparkprep.tokenizers.chat_template import ChatTemplate, Rendered, find_replies
from sparkprep.tokenizers.conversations import Malformed, Message, conversation, items, listed
from sparkprep.tokenizers.pretrained import BYTES_PER_BYTE, MAX_TEXT_BYTES, TOO_BIG, PretrainedTokenizer


def _is_message(type_: pa.DataType) -> bool:
    names = {field.name for field in type_} if pa.types.is_struct(type_) else set()
    return {"role", "content"} <= names or {"from", "value"} <= names


MESSAGES = Kind(
    "text or lists of messages, each with role and content (or from and value)",
    lambda type_: TEXT.accepts(type_) or _is_message(type_) or list_of(_is_message, TEXT.accepts)(type_),
)
HISTORY = Kind("lists of pairs or of messages, or their JSON", lambda t: TEXT.accepts(t) or is_list(t))
TOOLS = Kind(
    "lists of tools, or their JSON", lambda t: TEXT.accepts(t) or list_of(pa.types.is_struct, TEXT.accepts)(t)
)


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

    @property
    def texts(self) -> list[str]:
        return self.inputs


@dataclass(frozen=True, kw_only=True)
class Chat(Formatter):
    name = "ChatFormatter"
    reads = ("input_col", "completion_col", "context_col", "system_col", "tools_col", "history_col")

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
        step = replace(self, prompts=self.prompts or bool(self.completion_col))
        if unlabelled:
            others = [name for field in self.reads[1:] if (name := getattr(self, field))]
            step = replace(step, add_generation_prompt=True, optional_cols=[*self.optional_cols, *others])
        return Kernel.bind(step, columns, unlabelled)

    def describe(self, columns: Schema) -> dict[str, Column]:
        for field, kind in zip(self.reads, (MESSAGES, MESSAGES, TEXT, TEXT, TOOLS, HISTORY), strict=True):
            if name := getattr(self, field):
                self.expect(columns, name, kind)
        if self.context_col and not (self.prompts and TEXT.accepts(columns[self.input_col].type)):
            self.refuse(
                "contextCol goes after a prompt's text, but these are messages. Leave it out (--context-col), "
                "or set completionCol too if they are text."
            )
        self.check_distinct(self.output_col, self.label_output_col, self.length_col)
        # A missing or broken template is refused here, before any job.
        are_texts = all(TEXT.accepts(columns[name].type) for name in self.inputs)
        _ = self._template if are_texts else self.tokenizer.chat
        side = "left" if self.pad_side == "left" else "right"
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
        rendered, asking, reasons, details = self._render(batch)
        ids, replies = encode_rendered(self._template, rendered, reasons)
        labels = np.where(replies | (self.loss_on == "all"), to_numpy(ids.values), np.int32(IGNORE))
        valid = to_numpy(batch[self.input_col].is_valid())
        lengths, first = ids.lengths, ids.offsets[:-1]
        if self.too_long == "drop":
            reasons[(lengths > self.length) & (reasons == "")] = "too_long"
        how = "keep-head" if self.too_long in ("drop", "keep-turns") else self.too_long
        cut = Windows.of(lengths, self.length, how)
        if self.too_long == "keep-turns":
            ends = np.append(0, np.flatnonzero(replies[:-1] & ~replies[1:]) + 1)
            whole = ends[np.searchsorted(ends, first + self.length, "right") - 1] - first
            cut = replace(cut, size=np.where(cut.long & ~asking, np.maximum(whole, 0), cut.size))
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
        result = Result({}, [flow], details=details)
        for name, rows, pad in (
            (self.output_col, ids, self.tokenizer.pad_id),
            (self.label_output_col, ids.with_values(labels), IGNORE),
        ):
            result.columns[name] = windows.lay(rows, (), (), self._width, pad, left)
        if self.length_col:
            result.columns[self.length_col] = with_nulls(windows.size.astype(np.int32), windows.valid(ids))
        account_for(windows, self.too_long, lengths[lengths > 0], result)
        for reason in sorted(set(reasons[~keep])):
            result.dropped[reason] = reasons == reason
            flow.lost[reason] = int(lengths[reasons == reason].sum())
        flow.lost["truncated"] = int((lengths[kept] - windows.size).sum())
        result.notes["tokens_with_loss"] = int((edges[1] - edges[0])[kept].sum())
        notes: Counter[str] = Counter()
        for row in rendered.keys() & kept.tolist():
            notes.update(rendered[row].notes)
        if self._joins:
            notes["rows_without_template"] = len(kept)
        result.notes |= {note: count for note, count in notes.items() if count}
        return result

    def _render(self, batch: Batch) -> tuple[dict[int, Rendered], Bools, Any, dict[int, str]]:
        """The rows that render; those that wait for a reply; and why each of the others does not."""
        rendered, asking, reasons = {}, np.zeros(batch.size, bool), np.full(batch.size, "", object)
        template, details = self._template, {}
        names = [getattr(self, field) for field in self.reads]
        columns = [values_of(batch[name]) if name else [None] * batch.size for name in names]
        for row, (given, completion, context, system, tools, history) in enumerate(
            zip(*columns, strict=True)
        ):
            if given is None:
                continue
            try:
                given = given if self.prompts and isinstance(given, str) else turns_of(given)
                completion = completion if isinstance(completion, str) else turns_of(completion)
                messages = conversation(given, completion, context, system, turns_of(history))
                roles = [message["role"] for message in messages]
                asking[row] = self.add_generation_prompt and roles[-1] != "assistant"
                if "assistant" not in roles and not asking[row]:
                    raise Malformed("no_assistant_turn")
                if self.loss_on == "last":
                    messages = _only_last(messages, completion)
                rendered[row] = template.render(messages, turns_of(tools) or None, bool(asking[row]))
            except Malformed as error:
                reasons[row] = error.reason
                if error.detail:
                    details[row] = error.detail
            except RecursionError:
                reasons[row] = "json_too_deep"
            if row in rendered and rendered[row].size > MAX_TEXT_BYTES:
                raise RowTooLarge(TOO_BIG, row)
        return rendered, asking, reasons, details


def encode_rendered(
    template: ChatTemplate, rendered: dict[int, Rendered], reasons: Any
) -> tuple[Ragged, Bools]:
    """Every row's ids, none for a row that did not render, and which of them are a reply's."""
    lengths, groups = np.zeros(len(reasons), np.int64), []
    for aliased in {each.aliased for each in rendered.values()}:
        rows = np.array([row for row, each in rendered.items() if each.aliased == aliased])
        chats = [rendered[row] for row in rows]
        encode = partial(template.encode, aliased=aliased)
        ids, labelled, forged = find_replies(chats, encode, template.control_ids)
        reasons[rows[forged]] = "control_token"
        lengths[rows] = ids.lengths
        groups.append((rows, to_numpy(ids.values), labelled))
    offsets = offsets_of(lengths)
    every, replies = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], bool)
    for rows, values, labelled in groups:
        places = ranges(offsets[rows], lengths[rows])
        every[places], replies[places] = values, labelled
    return Ragged(from_numpy(every), offsets), replies


def _only_last(messages: list[Message], completion: Any) -> list[Message]:
    """With no weight on the replies before the completion, or else before the last reply."""
    replies = [number for number, message in enumerate(messages) if message["role"] == "assistant"]
    first = (
        len(messages) - len(completion)
        if completion and isinstance(completion, list)
        else max(replies, default=0)
    )
    return [each | {"weight": 0} if number < first else each for number, each in enumerate(messages)]


def turns_of(value: Any) -> list[Any] | None:
    return listed(value) if isinstance(value, str) else items([value] if isinstance(value, dict) else value)


def values_of(column: pa.Array) -> list[Any]:
    try:
        return column.to_pylist()
    except UnicodeDecodeError:
        for row, value in enumerate(column):
            try:
                value.as_py()
            except UnicodeDecodeError:
                raise RowError("the text is not valid UTF-8. Read it with its own encoding.", row) from None
        raise
