"""A model's chat templates: render a conversation, and keep what its messages spell from being control tokens."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    Ragged,
    offsets_of,
    ranges,
    string_bytes,
    strings_from,
    to_numpy,
)
from sparkprep.errors import ParameterError, shorten
from sparkprep.tokenizers.conversations import Dialogue, Malformed, Message
from sparkprep.tokenizers.encoder import Encoder, extra
from sparkprep.tokenizers.turns import GUARD, Turns, any_of

# Noncharacters: Unicode sets them aside for a program's own use.
_ALIAS = "\ufdd3"
_GO_ON = "QzxGoOn "  # Follows the start of a reply. If its space goes, the template trims that reply's too.
_RESERVED = ("messages", "add_generation_prompt", "continue_final_message", "chat_template")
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
        # By whether it is the template for conversations with tools.
        self._sources = {False: facts["chat_template"], True: facts.get("tool_template")}
        self._reads_tools = bool(re.search(r"\btools\b", self._sources[True] or self._sources[False]))
        self._environment = _environment(facts["date"])
        self._compiled = lru_cache(self._environment.from_string)
        self._turns = lru_cache(64)(self._learn_turns)
        try:
            boundaries = list(self._turns(False).boundaries)
        except Malformed as error:
            raise ParameterError(
                f"ChatFormatter: the chat template cannot render a plain conversation "
                f"({shorten(error.detail, 120)}). Give another to read_tokenizer (--chat-template)."
            ) from None
        with suppress(Malformed):  # The rows that need this template get its error.
            boundaries += self._turns(True).boundaries if self._sources[True] else []
        self._learn_controls(boundaries)

    @property
    def strings(self) -> set[str]:
        """Those that the template's code spells."""
        constants = self._environment.parse(self._sources[False]).find_all(extra("jinja2.nodes").Const)
        return {each.value for each in constants if isinstance(each.value, str)}

    def render(self, dialogue: Dialogue) -> Rendered:
        if taken := sorted(dialogue.variables.keys() & {*_RESERVED, *self._names}):
            raise Malformed("template_error", f"a row cannot set the template's {taken[0]!r}")
        # A switch such as `enable_thinking` changes how the template opens a reply.
        switches = [each for each in dialogue.variables.items() if isinstance(each[1], bool)]
        turns = self._turns(bool(dialogue.tools and self._sources[True]), *sorted(switches))
        # Arguments are decoded first, since JSON's escapes can spell a control token.
        messages, stops = _without_stops(list(map(turns.form.with_arguments, dialogue.messages)), turns)
        if dialogue.continued:
            if messages[-1].get("tool_calls"):
                raise Malformed("template_mismatch", "a reply with a tool call cannot be continued")
            messages[-1] = messages[-1] | {"content": messages[-1]["content"] + _GO_ON}
        if any(
            m["role"] == "assistant" and not (m["content"].strip() or m.get("tool_calls")) for m in messages
        ):
            raise Malformed("empty_reply")
        given: list[Any] = [messages, dialogue.tools, dialogue.variables]
        spelled = "\n".join(_strings(given))
        if _UNUSABLE.search(spelled):
            raise Malformed("invalid_character")
        aliased = bool(self.spelled.search(spelled))
        messages, tools, variables = self._guarded(given) if aliased else given
        text, spans, notes = turns.find(
            replace(dialogue, messages=messages, tools=tools, variables=variables)
        )
        if tools and not self._reads_tools:
            notes["tools_left_out"] += 1
        if dialogue.continued:
            text, stops = _left_open(text), {}

        parts, at = [], 0  # What carries no loss and what does, in turn.
        for number, start, stop in spans:
            reply = text[start:stop]
            if number in stops and not reply.endswith(tuple(turns.stop_tokens)):  # The template writes none.
                reply += stops[number]
            # OpenAI's format marks a turn that is not to be learnt with a weight of 0.
            is_learnt = messages[number].get("weight") != 0
            parts += [text[at:start], reply] if is_learnt else [text[at:start] + reply, ""]
            at = stop
        parts.append(text[at:])
        if aliased:
            parts = [self._unguarded.sub(lambda token: self._aliases[token[0]], part) for part in parts]
            parts = [part.replace(GUARD, "") for part in parts]
        text, edges = "".join(parts), list(accumulate(len(part.encode()) for part in parts[:-1]))
        controls = [found.start() for found in self._anchors[aliased].finditer(text.encode())]
        return Rendered(dialogue, text, edges, controls, aliased, notes)

    def encode(self, chats: pa.RecordBatch, aliased: bool = False) -> tuple[Ragged, Bools, Bools]:
        """Encode the conversations of a `table_of`, and find the tokens of their replies.

        `tokenizers` 1.x gives no offsets. But the n-th control token of the text is the n-th among its ids, and
        no token reaches across one. So only the text from the last control token up to a reply's edge is
        encoded again:

            …<|im_start|>assistant\\nHello<|im_end|>    `<|im_start|>assistant\\n` is 4 ids, so the reply starts 4 on.

        It gives the ids; which of them hold any of a reply; and the rows where a message made a control token.
        That can happen despite the aliases: a SentencePiece vocabulary holds control tokens as plain pieces too.
        """
        encode = self._encode_aliased if aliased else self._encode
        ids, (data, offsets) = encode(chats["text"]), string_bytes(chats["text"])
        values = to_numpy(ids.values)
        controls = np.flatnonzero(self._is_control[values])
        first = np.searchsorted(controls, ids.offsets)
        spelled, edges = Ragged.of(chats["controls"]), Ragged.of(chats["edges"])
        forged = np.diff(first) != spelled.lengths

        row = np.repeat(np.arange(len(ids)), edges.lengths)
        row, ends = row[~forged[row]], places(edges, offsets)[~forged[row]]
        written = places(spelled, offsets)
        anchor = np.searchsorted(written, ends) - spelled.offsets[row]  # The control tokens before each edge.
        begins = np.where(anchor > 0, np.append(0, written)[spelled.offsets[row] + anchor], offsets[row])
        origin = np.where(anchor > 0, np.append(0, controls)[first[row] + anchor], ids.offsets[row])
        seen = strings_from(
            data[ranges(begins, ends - begins)], offsets_of(ends - begins)
        ).dictionary_encode()
        leads, which = encode(seen.dictionary), to_numpy(seen.indices)
        found = np.minimum(origin + leads.lengths[which], ids.offsets[row + 1])
        origin, which, starts, stops = origin[::2], which[::2], found[::2], found[1::2]
        stops[ends[::2] == ends[1::2]] = 0  # An empty reply has no token.

        # The space before a reply can merge with its first word. That token is then the reply's.
        before = ranges(origin, sizes := starts - origin)
        differs = values[before] != to_numpy(leads.values)[ranges(leads.offsets[which], sizes)]
        np.minimum.at(starts, np.repeat(np.arange(len(starts)), sizes)[differs], before[differs])
        labelled = np.zeros(len(values), bool)
        labelled[ranges(starts, np.maximum(stops - starts, 0))] = True
        return ids, labelled, forged

    def _encode_aliased(self, texts: pa.Array) -> Ragged:
        rows = self._alias_encoder(texts)
        return rows.with_values(self._meanings[to_numpy(rows.values)])

    def _learn_turns(self, for_tools: bool, *switches: tuple[str, bool]) -> Turns:
        try:
            template = self._compiled(self._sources[for_tools])
        except Exception as error:  # Jinja's, or Python's for the code that Jinja makes.
            raise Malformed("template_error", str(error)) from None
        return Turns(template, self._names | dict(switches), self._vocabulary.facts["added"], for_tools)

    def _learn_controls(self, boundaries: list[str]) -> None:
        controls = sorted({*self._vocabulary.special_tokens, *boundaries})
        self._aliases = {token: f"{_ALIAS}{number}{_ALIAS}" for number, token in enumerate(controls)}
        self.spelled = re.compile(any_of(controls))
        self._before_spelled = re.compile(f"(?={any_of(controls)})")
        self._unguarded = re.compile(f"(?<!{GUARD})(?:{any_of(controls)})")
        # Any text can give the unknown id, so its token marks no place.
        placing = [token for token in controls if self._vocabulary[token] != self._vocabulary.unknown_id]
        self._is_control = np.isin(np.arange(len(self._vocabulary)), [self._vocabulary[t] for t in placing])
        self._anchors = [
            re.compile(any_of(each).encode()) for each in (placing, [self._aliases[t] for t in placing])
        ]

    def _guarded(self, value: Any) -> Any:
        """With a guard before each control token that a message spells."""
        if isinstance(value, str):
            return self._before_spelled.sub(GUARD, value)
        if isinstance(value, dict):
            return {self._guarded(key): self._guarded(each) for key, each in value.items()}
        return [self._guarded(each) for each in value] if isinstance(value, list) else value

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


def _strings(value: Any) -> Iterable[str]:
    pending = [value]
    for each in pending:
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict):
            pending += (*each, *each.values())
        elif isinstance(each, list):
            pending += each


def _without_stops(messages: list[Message], turns: Turns) -> tuple[list[Message], dict[int, str]]:
    """The template ends each reply, so a stop token that the data put there is taken off. It gives those too."""
    stops = {}
    for number, message in enumerate(messages):
        content = message["content"]
        while message["role"] == "assistant" and (
            found := [*filter(content.rstrip().endswith, turns.stop_tokens)]
        ):
            content, stops[number] = content.rstrip().removesuffix(found[0]), found[0]
            messages[number] = message | {"content": content}
    return messages, stops


def _left_open(text: str) -> str:
    start, found, rest = text.rpartition(_GO_ON.strip())
    if not found:
        raise Malformed("template_mismatch", "the template leaves out the reply to continue")
    return start if rest.startswith(" ") else start.rstrip()


@dataclass
class Rendered:
    """Places are counted in bytes."""

    dialogue: Dialogue
    text: str
    edges: list[int]  # Where each reply starts and, after its end token, stops.
    controls: list[int]  # Where each control token starts.
    aliased: bool  # A message spells a control token, so the template's own are written as aliases.
    notes: Counter[str]  # Counts for the findings, such as of what the template left out.

    @property
    def size(self) -> int:
        """About how much text there is to encode: all of it, and each edge's since the last control token."""
        starts = [0, *self.controls]
        return len(self.text) + sum(edge - starts[bisect_left(self.controls, edge)] for edge in self.edges)


def table_of(chats: Sequence[Rendered]) -> pa.RecordBatch:
    types = {"text": pa.string(), "edges": pa.list_(pa.int64()), "controls": pa.list_(pa.int64())}
    columns = [pa.array([getattr(chat, name) for chat in chats], type_) for name, type_ in types.items()]
    return pa.record_batch(columns, list(types))


def places(within: Ragged, offsets: Ints) -> Ints:
    """Places in each row's text, as places in all the texts end to end."""
    return to_numpy(within.values) + np.repeat(offsets[:-1], within.lengths)
