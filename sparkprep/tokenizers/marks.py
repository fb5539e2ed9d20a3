"""Find where a template prints each part of each message, by rendering it again with numbered marks.

>>> render = lambda messages: "".join(f"<{m['role']}>{m['content'].strip()}" for m in messages)
>>> text, found, lost = locate([{"role": "user", "content": "Hi "}], render)
>>> text, [text[part.start : part.stop] for part in found], lost
('<user>Hi', ['Hi'], [])
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from sparkprep.tokenizers.conversations import REASONING, Malformed, Message, function_of, with_function

# Noncharacters, which Unicode sets aside for a program's own use. A template may print them escaped.
_MARK = re.compile(r"(?:\ufdd0|\\ufdd0)(\d+)(?:\ufdd1|\\ufdd1)")


@dataclass(slots=True)
class Part:
    """A message's `content`, its `reasoning`, or the name of a `tool call`."""

    message: int
    kind: str
    before: str  # Its text up to the mark,
    after: str  # and from there on.
    start: int = -1
    stop: int = -1


def locate(
    messages: list[Message], render: Callable[[list[Message]], str]
) -> tuple[str, list[Part], list[Part]]:
    """The text, the parts that it holds in their order there, and the parts that it lacks."""
    text = render(messages)
    for wary in (False, True):
        parts: list[Part] = []
        marked = [_marked(message, number, parts, wary) for number, message in enumerate(messages)]
        pieces = _MARK.split(render(marked))
        if "".join(pieces[::2]) == text:
            break
    else:
        raise Malformed("template_mismatch", "the template rewrites a message")
    found, at = [], 0
    for piece, number in zip(pieces[::2], pieces[1::2], strict=False):
        at += len(piece)
        if (part := parts[int(number)]).stop < 0:  # A tool's reply may repeat the name of its call.
            before = part.before.lstrip()
            part.start = at - len(before) * piece.endswith(before)
            part.stop = at + len(part.after) * text.startswith(part.after, at)
            found.append(part)
    return text, found, [part for part in parts if part.stop < 0 and part.before]


def _marked(message: Message, number: int, parts: list[Part], wary: bool) -> Message:
    """Marks go inside white space, which templates trim. `wary` is for those that read a prompt's ending."""

    def mark(text: str, kind: str, at: int | None = None) -> str:
        at = len(text.rstrip()) if at is None else at
        parts.append(Part(number, kind, text[:at], text[at:]))
        return f"{text[:at]}\ufdd0{len(parts) - 1}\ufdd1{text[at:]}"

    message, content = dict(message), message["content"]
    if message["role"] != "assistant":
        if not wary:
            message["content"] = mark(content, "content")
        elif content.strip() and message["role"] not in ("system", "developer"):
            message["content"] = mark(content, "content", len(content[: len(content) // 2].rstrip()))
        return message
    thought, closing, answer = content.partition("</think>")
    if closing and thought.replace("<think>", "").strip():
        answer = mark(answer, "content") if answer.strip() else answer
        opening = "".join(thought.partition("<think>")[:2]) if thought.lstrip().startswith("<think>") else ""
        message["content"] = opening + mark(thought[len(opening) :], "reasoning") + closing + answer
    elif content.strip():
        message["content"] = mark(content, "content")
    if isinstance(reasoning := message.get(REASONING[0]), str) and reasoning.strip():
        marked = mark(reasoning, "reasoning")
        message |= {key: marked for key in REASONING if message.get(key) == reasoning}
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [
            with_function(call, name=mark(name, "tool call"))
            if isinstance(name := function_of(call).get("name"), str)
            else call
            for call in calls
        ]
    return message
