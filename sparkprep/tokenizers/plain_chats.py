"""Render plain conversations in Arrow, without Jinja. A plain one has only roles and texts.

Most templates put a fixed text around each message. So Jinja renders each sequence of roles once, with a slot
for every text, and the rows' texts go into the slots:

    user assistant    <|im_start|>user\\nQzx<|im_end|>\\n<|im_start|>assistant\\nQzx<|im_end|>\\n

A template can also read a text, to trim it or to split it at `</think>`. What it can look for is among the
strings in its source, so probes try each of those. A row that holds one that matters is left to Jinja.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    Ragged,
    from_numpy,
    is_string,
    offsets_of,
    string_bytes,
    strings_from,
    sums,
    to_numpy,
)
from sparkprep.tokenizers.chat_template import ChatTemplate, Rendered, places, table_of
from sparkprep.tokenizers.conversations import Dialogue, Malformed, conversation, only_last
from sparkprep.tokenizers.pretrained import MAX_TEXT_BYTES

_SLOT = "Qzx"
_AWKWARD = "\"Qz\"  é\n\n\t'世' &<\\{{\n#7."  # A template that escapes, wraps or changes case shows it here.
_SHAPES = ("user assistant user assistant", "system user assistant")
_SPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
_PAIR = r'"(role|content|from|value)": ?"([^"\\]|\\.)*"'
_PLAIN_JSON = rf"^\[(\{{{_PAIR}, ?{_PAIR}\}}(, ?)?)+\]$"
_MESSAGE = pa.struct(dict.fromkeys(("role", "content", "from", "value"), pa.string()))


class FixedText:
    """What a template puts around plain messages. With `last`, only the last reply carries loss."""

    def __init__(self, template: ChatTemplate, last: bool) -> None:
        self._template, self._last, self._trims = template, last, False
        self._frame = lru_cache(1024)(self._learn_frame)
        strings = {"", *template.strings}
        padded = [f"{each}a{each}" for each in (" ", "\n", _SPACE, *filter(str.isspace, strings))]
        self._trims = not self._fits(*padded)
        odd = ["[\ufdd0-\ufdd3]", r"\\ufdd", template.spelled.pattern, f"^[{_SPACE}]*$"]
        if self._trims and not self._fits(*padded):
            odd += [f"^[{_SPACE}]", f"[{_SPACE}]$"]
        if not self._fits("<think>a</think>b", "a</think>"):
            odd.append("</think>")
        # A tag may matter only together with another, so no probe clears it.
        tags = {each for each in strings if re.search(r"\w", each) and re.search(r"[^\w\s]", each)}
        read = {
            each
            for each in strings - tags
            if not self._fits(f"{each}a{each}b{each}".strip(), each.strip() or "a")
        }
        self._odd = "|".join([*odd, *(f"(?i:{re.escape(each[:24])})" for each in sorted(tags | read))])

    def render(
        self, roles: Ragged, texts: pa.Array, wanted: Bools
    ) -> tuple[Ints, pa.RecordBatch, dict[str, Ints]]:
        """Those of the wanted rows that it can render, their `table_of`, and each one's counts for the findings."""
        odd = pc.or_(pc.match_substring_regex(texts, self._odd), pc.invert(pc.ascii_is_alpha(roles.values)))
        sizes = np.diff(string_bytes(texts)[1])
        shapes = pc.binary_join(roles.to_arrow(), " ").fill_null("").dictionary_encode()
        frames, which = list(map(self._frame, shapes.dictionary.to_pylist())), to_numpy(shapes.indices)
        plain = np.array(list(map(bool, frames)), bool)[which] & wanted
        plain &= sums(to_numpy(odd.fill_null(True)), roles.offsets) == 0
        # Far from `Rendered.size`'s limit.
        plain &= sums(sizes, roles.offsets) * (roles.lengths + 2) < MAX_TEXT_BYTES // 2
        rows, kept = np.flatnonzero(plain), np.flatnonzero(np.repeat(plain, roles.lengths))
        used, which = np.unique(which[rows], return_inverse=True)
        known = [frame for number in used if (frame := frames[number])]
        chats = self._filled(known, which, texts.take(from_numpy(kept)))
        if len(rows):  # The row with the longest text is the likeliest to be cut or treated apart.
            row = roles.row_of(kept[sizes[kept].argmax()])
            own = texts[roles.offsets[row] : roles.offsets[row + 1]].to_pylist()
            if not self._agrees(chats.slice(np.searchsorted(rows, row), 1), shapes[row].as_py(), own):
                return rows[:0], chats.slice(0, 0), {}
        notes = {note for frame in known for note in frame.notes}
        return rows, chats, {note: np.array([frame.notes[note] for frame in known])[which] for note in notes}

    def _filled(self, frames: Sequence[Rendered], which: Ints, texts: pa.Array) -> pa.RecordBatch:
        """Row `i` is `frames[which[i]]`, with the next of `texts` in its slots."""
        texts = pc.utf8_trim(texts, _SPACE) if self._trims else texts
        chats = table_of(frames).take(from_numpy(which))
        gaps = Ragged.of(pc.split_pattern(chats["text"], _SLOT))
        after = np.delete(np.arange(len(gaps.values)), gaps.offsets[:-1])  # The gap that follows each text.
        order = np.insert(np.arange(len(gaps.values)), after, len(gaps.values) + np.arange(len(texts)))
        data, ends = string_bytes(pa.concat_arrays([gaps.values, texts]).take(from_numpy(order)))
        offsets = ends[2 * gaps.offsets - np.arange(len(gaps.offsets))]

        slots = string_bytes(gaps.values)[1][after] + len(_SLOT) * np.arange(len(after))
        growth = offsets_of(np.diff(string_bytes(texts)[1]) - len(_SLOT))
        columns = {"text": strings_from(data, offsets)}
        for name in ("edges", "controls"):
            within = Ragged.of(chats[name])
            old = places(within, string_bytes(chats["text"])[1])
            new = old + growth[np.searchsorted(slots, old)] - np.repeat(offsets[:-1], within.lengths)
            columns[name] = within.with_values(new).to_arrow()
        return pa.RecordBatch.from_pydict(columns)

    def _by_jinja(self, shape: str, texts: Sequence[str]) -> Rendered | None:
        with suppress(Malformed):
            messages = conversation(
                [{"role": r, "content": t} for r, t in zip(shape.split(), texts, strict=True)]
            )
            roles = [message["role"] for message in messages]
            if roles[-1] == "assistant" and {*roles[roles[0] == "system" :]} <= {"user", "assistant"}:
                return self._template.render(Dialogue(only_last(messages) if self._last else messages))
        return None

    def _agrees(self, filled: pa.RecordBatch, shape: str, texts: Sequence[str]) -> bool:
        true = self._by_jinja(shape, texts)
        return bool(true and filled.equals(table_of([true])))

    def _holds(self, frame: Rendered, shape: str, texts: list[str]) -> bool:
        return self._agrees(self._filled([frame], np.zeros(1, int), pa.array(texts)), shape, texts)

    def _learn_frame(self, shape: str) -> Rendered | None:
        texts = [f"{number}{_AWKWARD}" for number, _ in enumerate(shape.split())]
        frame = self._by_jinja(shape, [_SLOT] * len(texts))
        is_fixed = frame and frame.text.count(_SLOT) == len(texts) and self._holds(frame, shape, texts)
        return frame if is_fixed else None

    def _fits(self, *probes: str) -> bool:
        """Whether the template treats these texts as any other, in each role."""
        frames = {shape: frame for shape in _SHAPES if (frame := self._frame(shape))}
        return _SHAPES[0] in frames and all(
            self._holds(frame, shape, [probe] * len(shape.split()))
            for shape, frame in frames.items()
            for probe in probes
        )


fixed_text = lru_cache(8)(FixedText)


def plain_messages(system: Any, given: pa.Array, completion: Any) -> tuple[Ragged, pa.Array]:
    """Each row's roles, and their texts. A message that holds anything else has a null text.

    `given` holds conversations, or the prompts of `completion`.

    >>> given = pa.array(['[{"from": "gpt", "value": "A"}]', "{"])
    >>> roles, texts = plain_messages(pa.array(["S", None]), given, None)
    >>> roles.to_arrow().to_pylist(), texts.to_pylist()
    ([['system', 'gpt'], []], ['S', 'A'])
    """
    parts = [] if system is None else [_said("system", system)]
    parts += (
        [_listed(given)] if completion is None else [_said("user", given), _said("assistant", completion)]
    )
    rows, *columns = zip(*parts, strict=True)
    order = from_numpy(np.argsort(np.concatenate(rows), kind="stable"))
    roles, texts = (
        pa.concat_arrays([each.cast(pa.string()) for each in column]).take(order) for column in columns
    )
    texts.validate(full=True)
    return Ragged(roles, offsets_of(np.bincount(np.concatenate(rows), minlength=len(given)))), texts


def _said(role: str, texts: pa.Array) -> tuple[Ints, pa.Array, pa.Array]:
    is_said = np.diff(string_bytes(texts)[1]) > 0 if role == "system" else np.ones(len(texts), bool)
    return np.flatnonzero(is_said), pa.repeat(role, int(is_said.sum())), texts.filter(pa.array(is_said))


def _listed(column: pa.Array) -> tuple[Ints, pa.Array, pa.Array]:
    rows = np.arange(len(column))
    if is_string(column.type):
        rows = np.flatnonzero(to_numpy(pc.match_substring_regex(column, _PLAIN_JSON).fill_null(False)))
        lines = pc.binary_join_element_wise('{"m":', column.take(rows).cast(pa.string()), "}\n", "")
        data = string_bytes(lines)[0]
        read = pa.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        parse = pa.json.ParseOptions(explicit_schema=pa.schema({"m": pa.list_(_MESSAGE)}))
        column = pa.json.read_json(pa.BufferReader(data), read, parse)["m"]
    messages = Ragged.of(column)
    keys = dict(zip((key.name for key in messages.values.type), messages.values.flatten(), strict=True))
    nothing = pa.nulls(len(messages.values), pa.string())
    role, text = (
        pc.coalesce(nothing, *(keys[name] for name in names if name in keys and is_string(keys[name].type)))
        for names in (("role", "from"), ("content", "value"))
    )
    is_bare = sum(to_numpy(each.is_valid()).astype(int) for each in keys.values()) == 2
    return np.repeat(rows, messages.lengths), role, pc.if_else(is_bare, text, None)
