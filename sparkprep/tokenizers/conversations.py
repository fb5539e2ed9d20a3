"""Chat records of the usual shapes, as the messages that chat templates take.

>>> conversation([{"from": "human", "value": "Hi"}], completion="Hello")
[{'role': 'user', 'content': 'Hi'}, {'role': 'assistant', 'content': 'Hello'}]
"""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

Message = dict[str, Any]

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response"), "tool"),
}
_SHAREGPT = {"from": "role", "value": "content"}
_LEARNT = ("weight", "loss", "loss_scale", "train", "training")  # Each trainer has its own key for it.
REASONING = ("reasoning_content", "thinking", "reasoning")  # Each template reads one of these names.


class Malformed(Exception):
    """A conversation that makes no sample. `reason` is the ledger's, and `detail` goes with its example."""

    def __init__(self, reason: str, detail: str | None = None) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


@dataclass(frozen=True)
class Dialogue:
    """All that a template is given."""

    messages: list[Message]
    tools: Any = None
    prompt: bool = False  # The text ends by opening the assistant's next turn.
    continued: bool = False  # The text ends inside the last message, a reply that the model will go on with.
    variables: dict[str, Any] = field(default_factory=dict)  # The template's own, such as `enable_thinking`.


def conversation(
    given: Any,
    completion: Any = None,
    context: str | None = None,
    system: str | None = None,
    history: Any = None,
) -> list[Message]:
    """`given` and `completion` are each a list of messages, or the text of one turn. `history` comes first."""
    if isinstance(given, str):
        given = [{"role": "user", "content": "\n\n".join(filter(None, [given, context]))}]
    if isinstance(completion, str):
        completion = [{"role": "assistant", "content": completion}]
    if not given:
        raise Malformed("no_messages")
    messages = [_message(each) for each in [*given, *(completion or ())]]
    start = int(messages[0]["role"] == "system")
    messages[start:start] = [_message(each) for item in history or () for each in _exchange(item)]
    if system and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    return messages


def only_last(messages: list[Message], completion: Any = None) -> list[Message]:
    """With no weight on the replies before a completion's messages, or else before the last reply."""
    first = max((number for number, each in enumerate(messages) if each["role"] == "assistant"), default=0)
    if completion and isinstance(completion, list):
        first = len(messages) - len(completion)
    return [each | {"weight": 0} for each in messages[:first]] + messages[first:]


def decoded(value: Any, kind: type = list) -> Any:
    """A column's list or dict, which may be JSON text."""
    try:
        value = json.loads(value or "null") if isinstance(value, str) else _without_nulls(value)
    except (ValueError, RecursionError):
        raise Malformed("broken_json") from None
    if value is not None and not isinstance(value, kind):
        raise Malformed("broken_json")
    return value


def turns_of(value: Any) -> list[Any] | None:
    """A column's messages or tools: one, a list whose items may each be JSON text, or the JSON of a list."""
    if not isinstance(value, list):
        return decoded([value] if isinstance(value, dict) else value)
    try:
        return [json.loads(item) if isinstance(item, str) else _without_nulls(item) for item in value]
    except ValueError:
        raise Malformed("broken_json") from None


def function_of(call: Any) -> dict[str, Any]:
    """A tool call's name and arguments. OpenAI's format nests them, and others do not."""
    function = call.get("function", call) if isinstance(call, dict) else None
    return function if isinstance(function, dict) else {}


def with_function(call: dict[str, Any], **changes: Any) -> dict[str, Any]:
    return call | ({"function": call["function"] | changes} if "function" in call else changes)


def _exchange(item: Any) -> list[Any]:
    """An item of a history: a message, or Alpaca's pair of a prompt and its reply."""
    if isinstance(item, dict):
        return [item]
    if not isinstance(item, list) or len(item) != 2:
        raise Malformed("broken_history")
    return [{"role": "user", "content": item[0]}, {"role": "assistant", "content": item[1]}]


def _message(given: Any) -> Message:
    if not isinstance(given, dict):
        raise Malformed("no_content")
    message: Message = {_SHAREGPT.get(key) or key: value for key, value in given.items() if value is not None}
    named = str(message.get("role")).strip().lower()
    role = message["role"] = _ROLES.get(named)
    if role is None:
        raise Malformed("unknown_role", f"the role is {named!r}" if given.keys() & {"role", "from"} else None)
    if any(str(message.get(key)).lower() in ("false", "0", "0.0") for key in _LEARNT):
        message["weight"] = 0
    if named == "function_call":  # ShareGPT's turn, whose text is the call.
        message["tool_calls"] = _calls(message.pop("content", None))
    elif "function_call" in message and not message.get("tool_calls"):  # OpenAI's older key.
        message["tool_calls"] = _calls(message.pop("function_call"))
    if calls := message.get("tool_calls"):
        message["tool_calls"] = decoded(calls) if isinstance(calls, str) else calls
        if not isinstance(message["tool_calls"], list):
            raise Malformed("broken_json", "tool_calls is not a list")
    if (reasoning := next((message[key] for key in REASONING if key in message), None)) is not None:
        message = dict.fromkeys(REASONING, reasoning) | message
    content = message.get("content", "" if message.get("tool_calls") else None)
    if isinstance(content, list):  # OpenAI's parts.
        texts = [part.get("text") if isinstance(part, dict) else part for part in content]
        if not all(isinstance(text, str) for text in texts):
            raise Malformed("not_text")
        content = "".join(map(str, texts))
    if content is None or isinstance(content, dict):
        raise Malformed("no_content")
    message["content"] = content if isinstance(content, str) else json.dumps(content)
    return message


def _calls(given: Any) -> list[Any]:
    """One function's name and arguments, or a list of them, or either as JSON text."""
    with suppress(ValueError):
        given = json.loads(given) if isinstance(given, str) else given
    functions = given if isinstance(given, list) else [given]
    if not all(isinstance(each, dict) and "name" in each for each in functions):
        raise Malformed("broken_json", "a function_call is not a JSON object with a name")
    return [{"type": "function", "function": each} for each in functions]


def _without_nulls(value: Any) -> Any:
    """A struct has every key that any row has. Templates ask whether a key is there."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
