"""Render conversations with a model's chat template, and label what the assistant says.

input_ids  <|im_start|> user \\n Hi <|im_end|> \\n <|im_start|> assistant \\n Hello <|im_end|> \\n
labels     -100 …                                                          Hello <|im_end|> -100
"""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.choices import LossOn, PadSide, TooLongChat
from sparkprep.columnar.ragged import Ints, from_numpy, is_string, to_numpy, with_nulls
from sparkprep.kernels.base import TEXT, Kernel, Schema, list_of
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.kernels.text.formatter import (
    EXTRAS,
    Encoded,
    Formatter,
    Record,
    dialogue_of,
    encode_rendered,
    fitted,
    merged,
    text_or_turns,
)
from sparkprep.kernels.windows import MAX_LENGTH, Windows
from sparkprep.options import setting
from sparkprep.tokenizers.chat_template import ChatTemplate
from sparkprep.tokenizers.conversations import Dialogue, Malformed, Message, conversation, only_last, turns_of
from sparkprep.tokenizers.plain_chats import fixed_text, plain_messages
from sparkprep.tokenizers.pretrained import BYTES_PER_BYTE

_FEW_ROWS = 32  # Fewer are rendered sooner than a template's fixed text is learnt.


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
        requests = {
            row: r.dialogue for row, r in rendered.items() if r.dialogue.prompt or r.dialogue.continued
        }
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
        return [dialogue_of(messages, record, prompt, self.generates and not prompt)]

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
