"""One Jinja chat template: how it takes messages, and where the assistant's turns stand in its text.

A few made-up conversations show how the template opens a reply and which tokens stop one. A real reply then
runs from the opening before its first part, through the first stop token after its last part.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, takewhile
from typing import Any

from sparkprep.tokenizers.conversations import (
    REASONING,
    Dialogue,
    Malformed,
    Message,
    function_of,
    with_function,
)

GUARD = "\ufdd2"  # Stands before a control token that a message spells.

_SAID = "Qzx"
_ASK = {"role": "user", "content": _SAID}
_REPLY = {"role": "assistant", "content": _SAID}
_FUNCTION = {"name": "probe", "arguments": {"key": _SAID}}
_CALL = _REPLY | {
    "content": "",
    "tool_calls": [{"id": "call00001", "type": "function", "function": _FUNCTION}],
}
_RESULT = {"role": "tool", "name": "probe", "tool_call_id": "call00001", "content": _SAID}
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
_TOOL = {
    "type": "function",
    "function": {"name": "probe", "description": "A tool.", "parameters": _PARAMETERS},
}


@dataclass(frozen=True)
class Form:
    """What a template wants of a message."""

    parts: bool = False  # Content is a list of parts, as for models that see images.
    text_arguments: bool = False  # A call's arguments are JSON text.

    def of(self, message: Message) -> Message:
        if self.parts:
            message = message | {"content": [{"type": "text", "text": message["content"]}]}
        return self.with_arguments(message)

    def with_arguments(self, message: Message) -> Message:
        calls = message.get("tool_calls")
        return message | {"tool_calls": list(map(self._call, calls))} if calls else message

    def _call(self, call: Any) -> Any:
        arguments = function_of(call).get("arguments")
        if arguments is None or isinstance(arguments, str) == self.text_arguments:
            return call
        if self.text_arguments:
            return with_function(call, arguments=json.dumps(arguments, ensure_ascii=False))
        try:
            return self._call(with_function(call, arguments=json.loads(arguments.strip() or "{}")))
        except ValueError:
            raise Malformed("broken_json", "a tool call's arguments are not JSON") from None


class Turns:
    def __init__(self, template: Any, names: dict[str, Any], added: Iterable[str], for_tools: bool) -> None:
        """`names` are the template's variables, such as `eos_token`; `added` the tokens that never split."""
        self._template, self._names, self._tools = template, names, [_TOOL] if for_tools else None
        self._added = re.compile(any_of(added))
        self._pieces = re.compile(rf"{self._added.pattern}|</?\w+>|\w+|.", re.DOTALL)
        self._choose_form()
        _, opening, between, _, tail = self._gaps([_ASK, _REPLY] * 2)
        self._prompted = self._gaps([_ASK], prompt=True)[-1] != self._gaps([_ASK])[-1]
        self._openings, stops = self._learn_openings([_ASK]), self._learn_stops(between, tail)
        self._keeps_asides = False  # Whether it can print the text beside a call.
        with suppress(Malformed):  # Many templates know no tools.
            stops += self._learn_call_stops(stops, open_ended=not tail.strip())
            self._keeps_asides = not locate([_ASK, _CALL | {"content": _SAID}], self._probe)[2]
        with suppress(Malformed):
            self._openings += filter(str.strip, self._learn_openings([_ASK, _CALL, _RESULT]))
        self._stop = re.compile(f"(?<!{GUARD})(?:{any_of(stops)})")
        self.stop_tokens = list(filter(self._added.fullmatch, [*stops, names.get("eos_token", "")]))
        # Some models do not mark the tokens between turns as special.
        self.boundaries = [*self._added.findall(between + "".join(stops)), *self._added.findall(opening)[:1]]

    def find(self, dialogue: Dialogue) -> tuple[str, list[tuple[int, int, int]], Counter[str]]:
        """The text; each reply's number among the messages, start and stop; and counts for the findings."""
        messages = dialogue.messages
        text, parts, lost = locate(messages, lambda each: self._render(replace(dialogue, messages=each)))
        notes = self._excuse(lost, messages) if lost else Counter()
        runs = [list(run) for _, run in groupby(parts, lambda part: part.message)]
        spans, at, is_open = [], 0, False
        for run, following in zip(runs, [*runs[1:], None], strict=True):
            first, last = run[0], run[-1]
            if messages[first.message]["role"] != "assistant":
                at, is_open = last.stop, False
                continue
            start = self._start(text, at, first, is_open)
            stop = self._stop.search(text, last.stop, following[0].start if following else len(text))
            at, is_open = stop.end() if stop else last.stop, not stop
            if is_open and not following:
                notes["replies_without_stop"] += 1
                at = len(text.rstrip()) if last.kind == "tool call" else at
            elif is_open and last.kind == "tool call":
                raise Malformed("template_mismatch", "the template does not end a tool call")
            spans.append((first.message, start, at))
        return text, spans, notes

    def _start(self, text: str, at: int, first: TurnPart, is_open: bool) -> int:
        for opening in self._openings:
            if (found := text.find(opening, at, first.start)) >= 0:
                return found + len(opening)
        if is_open:  # The template joins this reply to the one before.
            return at
        if first.kind == "tool call":
            raise Malformed("template_mismatch", "the template does not open a tool call")
        return first.start

    def _excuse(self, lost: list[TurnPart], messages: list[Message]) -> Counter[str]:
        """A template may leave reasoning out, and the text beside a call if it takes that for reasoning."""
        notes: Counter[str] = Counter()
        last = max(
            number for number, each in enumerate([_REPLY, *messages], -1) if each["role"] == "assistant"
        )
        for part in lost:
            message = messages[part.message]
            is_aside = part.kind == "content" and self._keeps_asides and message.get("tool_calls")
            if part.kind != "reasoning" and not is_aside:
                which = f"message {part.message + 1} ({message['role']})"
                raise Malformed("template_mismatch", f"the template leaves out the {part.kind} of {which}")
            notes["last_reasoning_left_out" if part.message == last else "older_reasoning_left_out"] += 1
        return notes

    def _render(self, dialogue: Dialogue) -> str:
        given = {"documents": None} | self._names | dialogue.variables
        given |= {"tools": dialogue.tools, "add_generation_prompt": dialogue.prompt}
        try:
            return str(
                self._template.render(given | {"messages": list(map(self.form.of, dialogue.messages))})
            )
        except Exception as error:  # A template can raise anything that Python can.
            raise Malformed("template_error", str(error) or type(error).__name__) from None

    def _probe(self, messages: Sequence[Any], prompt: bool = False) -> str:
        return self._render(Dialogue(list(messages), self._tools, prompt))

    def _gaps(self, messages: Sequence[Any], prompt: bool = False) -> list[str]:
        """The template's own text around made-up messages."""
        gaps = self._probe(messages, prompt).split(_SAID)
        if len(gaps) != len(messages) + 1:
            raise Malformed("template_mismatch", "it does not show each message once")
        return gaps

    def _choose_form(self) -> None:
        """The first form in which the template prints a call well, or else a plain reply."""
        tries = [
            (_CALL, Form()),
            (_CALL, Form(text_arguments=True)),
            (_REPLY, Form()),
            (_REPLY, Form(parts=True)),
        ]
        for reply, form in tries:
            self.form = form
            with suppress(Malformed):
                if not self._gaps([_ASK, reply])[1].endswith("{'key': '"):  # Python's spelling, not JSON.
                    return
        self.form = Form()

    def _learn_openings(self, before: list[Any]) -> list[str]:
        """What may stand between these messages and the model's first token, the likeliest first.

        That is the generation prompt. A reply that does not go on from it was not prompted so: it may lack
        the `<think>` that the prompt opens. It starts where a plain reply would, or else after the bare header.
        """
        place = len(before)
        prompt, closing = self._gaps(before, prompt=True)[-1], self._gaps(before)[-1]
        plain = [self._gaps([*before, _REPLY, *rest])[place] for rest in ([], [_ASK, _REPLY])]
        others = []
        for reply in (_CALL, _REPLY | dict.fromkeys(REASONING, _SAID)):
            with suppress(Malformed):
                others += self._probe([*before, reply]).split(_SAID)[place : place + 1]
        prompts = [prompt] if self._prompted else []
        openings = [*prompts, *sorted(plain, key=len, reverse=True), self._shared(*prompts, *plain, *others)]
        # The message before may close in another way, as a system message does, or with a call's id.
        closing = self._shared(closing, *openings)
        token = "".join(self._added.findall(closing)[-1:])
        kept = closing[closing.rfind(token) :] if token else closing
        headers = [opening[len(closing) :] for opening in openings]
        return [each if each.strip() else (kept + each).lstrip() or kept + each for each in headers]

    def _learn_stops(self, between: str, tail: str) -> list[str]:
        """Given what follows a reply in the middle of a conversation, and at its end."""
        shared = self._added.findall(self._shared(between, tail))
        if shared and self._prompted:  # Otherwise the tail may go on to open another reply.
            eos = self._names.get("eos_token", "")
            return [eos if eos in shared else shared[-1]]
        # Where nothing closes a reply, the model stops by writing the token that opens the next turn.
        stops = self._added.findall(tail)[:1] or [tail.strip()]
        if following := self._added.match(between.lstrip()):
            stops.append(following[0])
        return list(filter(None, stops))

    def _learn_call_stops(self, stops: list[str], open_ended: bool) -> list[str]:
        """The token that stops a tool call, if it is not a reply's."""
        tail = self._gaps([_ASK, _CALL])[-1]
        if any(stop in tail for stop in stops):
            return []
        if open_ended:
            between = self._gaps([_ASK, _CALL, _RESULT])[2]
            return self._added.findall(between.removeprefix(tail))[:1]
        return self._added.findall(tail)[-1:]

    def _shared(self, *texts: str) -> str:
        """The start that these have in common, in whole tokens and words."""
        columns = zip(*map(self._pieces.findall, texts), strict=False)
        return "".join(column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns))


def any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


# Noncharacters, which Unicode sets aside for a program's own use. A template may print them escaped.
_MARK = re.compile(r"(?:\ufdd0|\\ufdd0)(\d+)(?:\ufdd1|\\ufdd1)")


@dataclass(slots=True)
class TurnPart:
    """A message's `content`, its `reasoning`, or the name of a `tool call`."""

    message: int
    kind: str
    before: str  # Its text up to the mark,
    after: str  # and from there on.
    start: int = -1
    stop: int = -1


def locate(
    messages: list[Message], render: Callable[[list[Message]], str]
) -> tuple[str, list[TurnPart], list[TurnPart]]:
    """Find where a template prints each part of each message, by rendering it again with numbered marks.

    It gives the text, the parts that it holds in their order there, and the parts that it lacks.

    >>> render = lambda messages: "".join(f"<{m['role']}>{m['content'].strip()}" for m in messages)
    >>> text, found, lost = locate([{"role": "user", "content": "Hi "}], render)
    >>> text, [text[part.start : part.stop] for part in found], lost
    ('<user>Hi', ['Hi'], [])
    """
    text = render(messages)
    for wary in (False, True):
        parts: list[TurnPart] = []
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
            part.start = at - len(before) if piece.endswith(before) else at
            part.stop = at + len(part.after) if text.startswith(part.after, at) else at
            found.append(part)
    return text, found, [part for part in parts if part.stop < 0 and part.before]


def _marked(message: Message, number: int, parts: list[TurnPart], wary: bool) -> Message:
    """Marks go inside white space, which templates trim. `wary` is for those that read a prompt's ending."""

    def mark(text: str, kind: str, at: int | None = None) -> str:
        at = len(text.rstrip()) if at is None else at
        parts.append(TurnPart(number, kind, text[:at], text[at:]))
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
