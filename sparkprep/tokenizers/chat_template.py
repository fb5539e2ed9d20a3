"""A model's chat template: render a conversation, and find the assistant's turns in the text.

The turns are found by rendering twice, once with a mark in place of each reply. What stands between the
marks is not the assistant's, so a template needs no `{% generation %}` marks of its own.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cached_property
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.ragged import Ragged, to_numpy
from sparkprep.errors import ParameterError, shorten
from sparkprep.tokenizers.conversations import Malformed, Message
from sparkprep.tokenizers.encoder import Encoder, extra
from sparkprep.tokenizers.replies import Rendered

# Noncharacters: Unicode sets them aside for a program's own use.
_REPLY, _ASK, _GUARD, _ALIAS = "\ufdd0", "\ufdd1", "\ufdd2", "\ufdd3"
_UNUSABLE = re.compile("[\ufdd0-\ufdd3\ud800-\udfff]")


class ChatTemplate:
    def __init__(self, vocabulary: Vocabulary, definition: str, encode: Callable[[pa.Array], Ragged]) -> None:
        """The arguments are those of one `PretrainedTokenizer`: itself, its JSON and its `encode`."""
        self._vocabulary, self._definition, self._encode = vocabulary, definition, encode
        facts = vocabulary.facts
        if not facts["chat_template"]:
            raise ParameterError(
                "ChatFormatter: this tokenizer has no chat template. Name an instruction-tuned model, such "
                "as HuggingFaceTB/SmolLM2-135M-Instruct, or give one to read_tokenizer (--chat-template)."
            )
        self._names = {f"{role}_token": token for role, token in facts["roles"].items()}
        environment = _environment(facts["date"])
        self._added = re.compile(_any_of(facts["added"]))
        try:
            self._template = environment.from_string(facts["chat_template"])
            self._learn()
        except Exception as error:  # A template can raise anything that Python can.
            raise ParameterError(
                f"ChatFormatter: the chat template cannot render a plain conversation "
                f"({shorten(str(error), 120)}). Give another to read_tokenizer (--chat-template)."
            ) from None

    def render(self, messages: list[Message], tools: Any = None, prompt: bool = False) -> Rendered:
        """With `prompt`, the text ends by opening the assistant's next turn."""
        spelled = "\n".join(_strings([messages, tools]))
        if _UNUSABLE.search(spelled):
            raise Malformed("invalid_character")
        if aliased := bool(self._spelled.search(spelled)):
            messages, tools = self._guarded([messages, tools])
        replies = [message for message in messages if message["role"] == "assistant"]
        blank = {"role": "assistant", "content": _REPLY}
        marked = [blank if message["role"] == "assistant" else message for message in messages]
        try:
            text, outline = self._render(messages, tools, prompt), self._render(marked, tools, prompt)
        except Exception:
            raise Malformed("template_error") from None
        spans = self._find(text, outline.split(_REPLY), [reply["content"] for reply in replies])
        # OpenAI's format marks a turn that is not to be learnt with a weight of 0.
        spans = [span for span, reply in zip(spans, replies, strict=True) if reply.get("weight") != 0]
        edges = [edge for span in spans for edge in span]
        if aliased:
            text, edges = self._with_aliases(text, edges)
        controls = [found.start() for found in self._anchors[aliased].finditer(text)]
        return Rendered(text, edges, controls, aliased)

    def encode(self, texts: pa.Array, aliased: bool) -> Ragged:
        """The ids of rendered texts."""
        if not aliased:
            return self._encode(texts)
        rows = self._alias_encoder(texts)
        return rows.with_values(self._meanings[to_numpy(rows.values)])

    def _render(self, messages: list[Message], tools: Any = None, prompt: bool = False) -> str:
        given = {"messages": messages, "tools": tools, "documents": None, "add_generation_prompt": prompt}
        return str(self._template.render(**given, **self._names))

    def _learn(self) -> None:
        """See how the template opens and ends a turn."""
        ask, reply = {"role": "user", "content": _ASK}, {"role": "assistant", "content": _REPLY}
        parts = re.split(f"[{_ASK}{_REPLY}]", self._render([ask, reply] * 2))
        if len(parts) != 5:
            raise ValueError("it does not show each message once")
        head, opening, between, last_opening, tail = parts
        # What the model itself writes before the reply, as Qwen3 does an empty <think> block.
        self._header = self._render([ask], prompt=True).rpartition(_ASK)[2]
        is_prompted = self._header != self._render([ask]).rpartition(_ASK)[2]
        leads = is_prompted and last_opening.startswith(self._header)
        self._lead = last_opening[len(self._header) :] if leads else ""

        added, eos = self._added.pattern, self._names.get("eos_token")
        opens_ask = set(self._added.findall(head)[-1:]) - {eos}
        ends = [self._through_added(tail) or tail.rstrip()]
        if (first := re.match(rf"\s*({added})", between)) and first[1] not in opens_ask:
            ends.append(first[0])
        self._end = re.compile(_any_of(filter(None, ends)))

        # Some models do not mark the tokens between turns as special.
        boundaries = [*self._added.findall(between), *self._added.findall(opening)[:1]]
        controls = sorted({*self._vocabulary.special_tokens, *boundaries})
        self._aliases = {token: f"{_ALIAS}{number}{_ALIAS}" for number, token in enumerate(controls)}
        self._spelled = re.compile(_any_of(controls))
        self._before_spelled = re.compile(f"(?={_any_of(controls)})")
        # Any text can give the unknown id, so its token marks no place.
        placing = [token for token in controls if self._vocabulary[token] != self._vocabulary.unknown_id]
        self.control_ids = np.array([self._vocabulary[token] for token in placing], np.int32)
        self._anchors = re.compile(_any_of(placing)), re.compile(_any_of(self._aliases[t] for t in placing))
        self._unguarded = re.compile(f"(?<!{_GUARD})(?:{_any_of(controls)})")

    def _through_added(self, text: str) -> str:
        found = self._added.search(text)
        return text[: found.end()] if found else ""

    def _find(self, text: str, fixed: list[str], contents: list[str]) -> list[tuple[int, int]]:
        """Match the text against the `fixed` parts around its replies."""
        if self._lead:
            opened = self._header + self._lead
            fixed = [part.removesuffix(self._lead) if part.endswith(opened) else part for part in fixed]
        if len(fixed) != len(contents) + 1 or not text.startswith(fixed[0]):
            raise Malformed("template_mismatch")
        spans, start = [], len(fixed[0])
        for number, (content, after) in enumerate(zip(contents, fixed[1:], strict=True), 1):
            if number == len(contents):
                stop = len(text) - len(after) if text.endswith(after) else -1
            else:  # Looking past the content keeps a reply that quotes the next turn whole.
                known = next(
                    (each for each in (content, content.strip()) if text.startswith(each, start)), ""
                )
                stop = text.find(after, start + len(known))
            if stop < start:
                raise Malformed("template_mismatch")
            end = self._end.match(after)
            spans.append((start, stop + (end.end() if end else 0)))
            start = stop + len(after)
        return spans

    def _guarded(self, value: Any) -> Any:
        """With a guard before each control token that a message spells."""
        if isinstance(value, str):
            return self._before_spelled.sub(_GUARD, value)
        if isinstance(value, dict):
            return {self._guarded(key): self._guarded(each) for key, each in value.items()}
        return [self._guarded(each) for each in value] if isinstance(value, list) else value

    def _with_aliases(self, text: str, edges: list[int]) -> tuple[str, list[int]]:
        parts = [
            self._unguarded.sub(lambda found: self._aliases[found[0]], text[part]).replace(_GUARD, "")
            for part in map(slice, [0, *edges], [*edges, None])
        ]
        return "".join(parts), list(accumulate(map(len, parts[:-1])))

    @cached_property
    def _meanings(self) -> Any:
        """The model's id for each of the alias encoder's."""
        stand_ins = list(map(self._alias_encoder.library.tokenizer.token_to_id, self._aliases.values()))
        meanings = np.arange(max(len(self._vocabulary), *stand_ins, 0) + 1, dtype=np.int32)
        meanings[stand_ins] = [self._vocabulary[token] for token in self._aliases]
        return meanings

    @cached_property
    def _alias_encoder(self) -> Encoder:
        """It reads control tokens as text, and their aliases as tokens."""
        flags = self._vocabulary.facts["added"]
        added = {alias: flags[token] for token, alias in self._aliases.items()}
        return Encoder(self._definition, list(self._aliases), added)


def _environment(day: str | None) -> Any:
    """Jinja's sandbox, with what `transformers` gives to templates."""

    class Generation(extra("jinja2.ext").Extension):  # type: ignore[misc]
        tags = frozenset({"generation"})

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    def fail(message: str) -> NoReturn:
        raise ValueError(message)

    def to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
        known = {name: options[name] for name in ("separators", "sort_keys") if name in options}
        return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **known)

    environment = extra("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, "jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = to_json
    environment.globals["raise_exception"] = fail
    environment.globals["strftime_now"] = lambda form: datetime.fromisoformat(day or "").strftime(form)
    return environment


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _strings(value: Any) -> Iterable[str]:
    pending = [value]
    for each in pending:
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict):
            pending += (*each, *each.values())
        elif isinstance(each, list):
            pending += each
