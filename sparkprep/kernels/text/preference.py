"""Encode a prompt with each of two replies, and find where the prompt ends.

chosen_ids     Sky :  blue <eos>
rejected_ids   Sky :  very green <eos>
prompt_length  2
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, offsets_of, ranges, to_numpy
from sparkprep.kernels.base import TEXT, Kernel, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.curation.filters import is_blank
from sparkprep.kernels.text.formatter import (
    EXTRAS,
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
from sparkprep.tokenizers.conversations import Dialogue, Malformed, Message, conversation, turns_of
from sparkprep.tokenizers.pretrained import BYTES_PER_BYTE, check_text, encode_texts

SIDES = ("chosen", "rejected")


@dataclass(frozen=True, kw_only=True)
class Preference(Formatter):
    name = "PreferenceFormatter"
    reads = ("prompt_col", "chosen_col", "rejected_col", *EXTRAS)

    prompt_col: str | None = setting(
        "Column of prompts. If unset, the prompt is the start that chosen and rejected have in common.", None
    )
    chosen_col: str | None = setting("Column of preferred replies, as text or as messages.", "chosen")
    rejected_col: str | None = setting("Column of rejected replies, as text or as messages.", "rejected")
    as_turns: bool = setting(
        "Whether to apply the chat template to plain text too. It is always applied to messages.", False
    )
    length: int = setting(
        "Maximum number of tokens in the prompt plus one reply.", 1024, at_least=2, at_most=MAX_LENGTH
    )
    too_long: str = setting(
        "What to do with a pair that is longer: drop it, keep its start, or raise an error.",
        "drop",
        one_of=("drop", "keep-head", "error"),
    )
    split_special_tokens: bool = False  # For plans from before this field. The stage's default is True.

    @property
    def _replies(self) -> list[str]:
        return [name for name in (self.chosen_col, self.rejected_col) if name]

    @property
    def _sides(self) -> tuple[str, ...]:
        return SIDES if self.rejected_col else SIDES[:1]

    @property
    def _finds_prompt(self) -> bool:
        return bool(self.prompt_col or self.rejected_col)

    @property
    def generates(self) -> bool:
        """Whether the rows are bare prompts, which end together."""
        return not self.chosen_col

    def for_generation(self) -> Kernel:
        """The step for prompts. Where training had no column of them, they stand in the chosen one."""
        return replace(
            self, prompt_col=self.prompt_col or self.chosen_col, chosen_col=None, rejected_col=None
        )

    def asks(self, batch: Batch) -> bool:
        """Whether these rows are prompts with no reply."""
        return not any(batch[name].null_count < batch.size for name in self._replies if name in batch.columns)

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        """A request to serve may have one reply, to score, or none, to generate."""
        is_text = [
            TEXT.accepts(columns[n].type) for n in (self.prompt_col or "", *self._replies) if n in columns
        ]
        extras = any([self.system_col, self.tools_col, self.context_col, self.history_col])
        step = replace(self, as_turns=self.as_turns or extras or not all(is_text))
        if unlabelled:
            step = replace(step, optional_cols=self.inputs)
        if self.inputs and self.inputs[0] not in columns and self.inputs[0] in step.optional_cols:
            return None
        return Kernel.bind(step, columns, unlabelled)

    def describe(self, columns: Schema) -> dict[str, Column]:
        if not self.chosen_col and (self.rejected_col or not self.prompt_col):
            self.refuse("there is no column of chosen replies. Give one, even to score a single reply.")
        self._check_kinds(columns)
        if self.context_col and not (self.prompt_col and TEXT.accepts(columns[self.prompt_col].type)):
            self.refuse(
                "contextCol goes after a prompt's text, and there is none. Leave it out (--context-col)."
            )
        if self.as_turns:
            if not self.prompt_col and any(TEXT.accepts(columns[name].type) for name in self._replies):
                self.refuse(
                    "a reply that is plain text needs a prompt to go through the chat template. Name its column "
                    "with promptCol (--prompt-col), or give both sides as whole conversations."
                )
            _ = self.tokenizer.chat  # A missing or broken template is refused here, before any job.
        ids = Column(pa.list_(pa.int32()), "ids", self.tokenizer, pad_id=self.tokenizer.pad_id)
        ids = replace(ids, pad_side="left" if self.generates else "right")
        lengths = [f"{side}_length" for side in self._sides]
        if self._finds_prompt:
            lengths.append("prompt_length")
        described = {f"{side}_ids": replace(ids, length_column=f"{side}_length") for side in self._sides}
        return described | dict.fromkeys(lengths, Column(pa.int32(), "length"))

    def row_bytes(self, batch: Batch) -> int:
        return 3 * BYTES_PER_BYTE * sum(batch[name].nbytes for name in self.inputs) // max(1, batch.size)

    def run(self, batch: Batch) -> Result:
        reasons, result = np.full(batch.size, "", object), Result({}, [])
        reasons[to_numpy(batch[self.inputs[0]].is_null())] = "null_text"
        prompt, *sides = (
            self._templated(batch, reasons, result) if self.as_turns else self._joined(batch, reasons)
        )
        read = [side.lengths for side in sides]
        sides = [prompt] if self.generates else sides

        def drop(rows: Any, reason: str) -> None:
            reasons[rows & (reasons == "")] = reason

        # A token that spans the end of the prompt belongs to the reply, on both sides.
        shared = np.minimum.reduce([_shared(prompt, side) for side in sides])
        longest = np.maximum.reduce([side.lengths for side in sides])
        alike = _shared(*sides) if self.rejected_col else np.full(batch.size, -1)
        drop(alike == longest, "same_replies")
        result.tallies["lengths"] = (from_numpy(np.maximum.reduce(read)[reasons == ""]), 1)
        long = Windows.of(longest * (reasons == ""), self.length, self.too_long).long
        if self.too_long == "drop":
            drop(long, "too_long")
        drop(alike >= self.length, "same_after_cut")

        keep = reasons == ""
        kept, flows = np.flatnonzero(keep), []
        result.repeats, result.cut = 1 * keep, (np.maximum.reduce(read) > self.length) & keep
        result.dropped = {reason: reasons == reason for reason in sorted(set(reasons[~keep]))}
        for name, side, lengths in zip(self._sides, sides, read, strict=True):
            size = np.minimum(side.lengths[kept], self.length)
            ids = to_numpy(side.values)[ranges(side.offsets[kept], size)]
            result.columns[f"{name}_ids"] = Ragged(from_numpy(ids), offsets_of(size))
            result.columns[f"{name}_length"] = from_numpy(size.astype(np.int32))
            lost = {reason: int(lengths[rows].sum()) for reason, rows in result.dropped.items()}
            lost["truncated"] = int(lengths[kept].sum() - size.sum())
            flows.append(Flow(None, f"{name}_ids", lost=lost))
        if self._finds_prompt:
            result.columns["prompt_length"] = from_numpy(
                np.minimum(shared[kept], self.length).astype(np.int32)
            )
        result.notes["rows_cut"] = int(result.cut.sum())
        if not self.as_turns and self.tokenizer.facts["chat_template"]:
            result.notes["pairs_without_template"] = len(kept)
        result.flows = flows
        return result

    def _joined(self, batch: Batch, reasons: Any) -> list[Ragged]:
        """The ids of the prompt and of each side. A side is the prompt, a reply and the end token.

        A bare prompt is given as it fits, and then whole.
        """
        texts = {name: batch[name].cast(pa.string()).fill_null("") for name in self.inputs}
        for text in texts.values():
            check_text(text)
        before, after = self.tokenizer.frame().ids
        # BERT and T5 add their own end token.
        if not after and self.tokenizer.eos_id is not None:
            after = [self.tokenizer.eos_id]
        end = "".join(self.tokenizer.decode(after))
        prompt = texts[self.prompt_col] if self.prompt_col else ""

        def framed(text: pa.Array, after: Sequence[int], room: int | None = None) -> Ragged:
            ids = encode_texts(self.tokenizer, text, self.split_special_tokens)
            return Windows.of(ids.lengths, room or len(ids.values), "keep-tail").lay(ids, before, after)

        if self.generates:
            return [framed(prompt, [], self.length - len(before)), framed(prompt, [])]
        sides = []
        for name in self._replies:
            reasons[is_blank(texts[name]) & (reasons == "")] = "empty_reply"
            reply = (
                pc.replace_substring_regex(texts[name], rf"({re.escape(end)}\s*)+$", "")
                if end
                else texts[name]
            )
            sides.append(framed(pc.binary_join_element_wise(prompt, reply, ""), after))
        return [framed(prompt, []) if self.prompt_col else sides[0], *sides]

    def _templated(self, batch: Batch, reasons: Any, result: Result) -> list[Ragged]:
        """The same for messages. The prompt ends by opening the assistant's turn."""
        template, notes = self.tokenizer.chat, Counter[str]()
        found = self._render(template, batch, np.flatnonzero(reasons == ""), reasons, result.details)
        for _, *sides in found.values():
            notes += sides[0].notes | sides[-1].notes if sides else Counter()
        result.notes |= notes
        encoded = [
            merged(encode_rendered(template, {row: found[row][n] for row in found}, reasons), batch.size)
            for n in range(1 + len(self._replies))
        ]
        if self.generates:
            requests = {row: prompt.dialogue for row, (prompt,) in found.items()}
            encoded.insert(0, fitted(template, encoded[0], requests, self.length))
        return [each.ids for each in encoded]

    def _dialogues(self, record: Record) -> list[Dialogue]:
        prompt, context = record["prompt_col"], record["context_col"]
        prompt = "\n\n".join(filter(None, [prompt, context])) if context else prompt
        replies = [record[f"{side}_col"] for side in SIDES[: len(self._replies)]]
        opening, *sides = _conversations(
            prompt, replies, record["system_col"], turns_of(record["history_col"])
        )
        continued = self.generates and opening[-1]["role"] == "assistant"
        return [
            dialogue_of(opening, record, not continued, continued),
            *(dialogue_of(s, record) for s in sides),
        ]


def _conversations(prompt: Any, replies: list[Any], system: str | None, history: Any) -> list[list[Message]]:
    """The prompt's messages, and then each side's whole conversation."""
    prompt, *replies = map(text_or_turns, (prompt, *replies))
    if not all(replies):
        raise Malformed("empty_reply")
    if isinstance(prompt, list) and prompt in replies[:1]:  # A copy, kept for fine-tuning.
        prompt = None
    if prompt is None:
        sides, repeated = [conversation(reply, system=system) for reply in replies], True
    else:
        opening = conversation(prompt, system=system, history=history)
        wholes = [_whole(prompt, reply) for reply in replies]
        sides = [
            conversation(reply, system=system)
            if whole
            else conversation(prompt, reply, None, system, history)
            for reply, whole in zip(replies, wholes, strict=True)
        ]
        repeated = any(wholes)
    if repeated:
        most = min(map(len, sides)) - 1
        opening = sides[0][: next((n for n in range(most) if sides[0][n] != sides[-1][n]), most)]
        if all(message["role"] in ("system", "developer") for message in opening) and most:
            raise Malformed("different_prompts")
    if any(side[-1]["role"] != "assistant" for side in sides):
        raise Malformed("no_assistant_turn", "a side does not end with the assistant's reply")
    if not opening:
        raise Malformed("no_prompt")
    return [opening, *sides]


def _whole(prompt: Any, reply: Any) -> bool:
    """Whether a reply's messages hold the prompt already, as UltraFeedback's do."""
    if isinstance(reply, str):
        return False
    messages = conversation(reply)
    if not isinstance(prompt, str):
        opening, start = conversation(prompt), int(messages[0]["role"] == "system")
        return opening in (messages[: len(opening)], messages[start : start + len(opening)])
    if messages[0]["role"] == "assistant":
        return False
    if not any(each["role"] == "user" and each["content"].strip() == prompt.strip() for each in messages):
        raise Malformed("different_prompts", "the prompt is not one of the conversation's turns")
    return True


def _shared(first: Ragged, second: Ragged) -> Ints:
    """How many values two rows start with in common.

    >>> _shared(Ragged.of(pa.array([[1, 2, 3], [4], []])), Ragged.of(pa.array([[1, 2, 9], [4, 5], [6]])))
    array([2, 1, 0])
    """
    sizes = np.minimum(first.lengths, second.lengths)
    left, right = (to_numpy(rows.values)[ranges(rows.offsets[:-1], sizes)] for rows in (first, second))
    differing, starts = np.append(np.flatnonzero(left != right), len(left)), offsets_of(sizes)[:-1]
    return np.minimum(differing[np.searchsorted(differing, starts)] - starts, sizes)
