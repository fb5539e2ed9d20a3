"""A model's chat templates: render a conversation, and keep what its messages spell from being control tokens."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.ragged import Bools, Ints, Ragged, ranges, to_numpy
from sparkprep.errors import ParameterError, shorten
from sparkprep.tokenizers.conversations import Malformed, Message
from sparkprep.tokenizers.encoder import Encoder, extra
from sparkprep.tokenizers.turns import GUARD, Turns, any_of

# Noncharacters: Unicode sets them aside for a program's own use.
_ALIAS = "\ufdd3"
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
        names = {f"{role}_token": token for role, token in facts["roles"].items()}
        environment = _environment(facts["date"])
        sources = {False: facts["chat_template"], True: facts.get("tool_template")}
        self._reads_tools = bool(re.search(r"\btools\b", sources[True] or sources[False]))
        self._turns: dict[bool, Turns] = {}  # By whether it is the template for conversations with tools.
        for for_tools, source in sources.items():
            try:
                if source:
                    self._turns[for_tools] = Turns(
                        environment.from_string(source), names, facts["added"], for_tools
                    )
            except Exception as error:  # Jinja's, or a `Malformed`.
                self._problem = str(error.detail if isinstance(error, Malformed) else error)
                if not for_tools:
                    raise ParameterError(
                        f"ChatFormatter: the chat template cannot render a plain conversation "
                        f"({shorten(self._problem, 120)}). Give another to read_tokenizer (--chat-template)."
                    ) from None
        self._has_tool_template = bool(sources[True])
        self._learn_controls()

    def render(self, messages: list[Message], tools: Any = None, prompt: bool = False) -> Rendered:
        """With `prompt`, the text ends by opening the assistant's next turn."""
        if (turns := self._turns.get(bool(tools) and self._has_tool_template)) is None:
            raise Malformed("template_error", self._problem)
        # Arguments are decoded first, since JSON's escapes can spell a control token.
        messages = list(map(turns.form.with_arguments, messages))
        spelled = "\n".join(_strings([messages, tools]))
        if _UNUSABLE.search(spelled):
            raise Malformed("invalid_character")
        if aliased := bool(self._spelled.search(spelled)):
            messages, tools = self._guarded([messages, tools])
        text, spans, notes = turns.find(messages, tools, prompt)
        if tools and not self._reads_tools:
            notes["tools_left_out"] += 1
        # OpenAI's format marks a turn that is not to be learnt with a weight of 0.
        edges = [edge for number, *span in spans if messages[number].get("weight") != 0 for edge in span]
        if aliased:
            text, edges = self._with_aliases(text, edges)
        controls = [found.start() for found in self._anchors[aliased].finditer(text)]
        return Rendered(text, edges, controls, aliased, notes)

    def encode(self, texts: pa.Array, aliased: bool) -> Ragged:
        """The ids of rendered texts."""
        if not aliased:
            return self._encode(texts)
        rows = self._alias_encoder(texts)
        return rows.with_values(self._meanings[to_numpy(rows.values)])

    def _learn_controls(self) -> None:
        boundaries = [token for turns in self._turns.values() for token in turns.boundaries]
        controls = sorted({*self._vocabulary.special_tokens, *boundaries})
        self._aliases = {token: f"{_ALIAS}{number}{_ALIAS}" for number, token in enumerate(controls)}
        self._spelled = re.compile(any_of(controls))
        self._before_spelled = re.compile(f"(?={any_of(controls)})")
        # Any text can give the unknown id, so its token marks no place.
        placing = [token for token in controls if self._vocabulary[token] != self._vocabulary.unknown_id]
        self.control_ids = np.array([self._vocabulary[token] for token in placing], np.int32)
        self._anchors = re.compile(any_of(placing)), re.compile(any_of(self._aliases[t] for t in placing))
        self._unguarded = re.compile(f"(?<!{GUARD})(?:{any_of(controls)})")

    def _guarded(self, value: Any) -> Any:
        """With a guard before each control token that a message spells."""
        if isinstance(value, str):
            return self._before_spelled.sub(GUARD, value)
        if isinstance(value, dict):
            return {self._guarded(key): self._guarded(each) for key, each in value.items()}
        return [self._guarded(each) for each in value] if isinstance(value, list) else value

    def _with_aliases(self, text: str, edges: list[int]) -> tuple[str, list[int]]:
        parts = [
            self._unguarded.sub(lambda found: self._aliases[found[0]], text[part]).replace(GUARD, "")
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


def _strings(value: Any) -> Iterable[str]:
    pending = [value]
    for each in pending:
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict):
            pending += (*each, *each.values())
        elif isinstance(each, list):
            pending += each


@dataclass
class Rendered:
    text: str
    edges: list[int]  # Where each reply starts and, after its end token, stops.
    controls: list[int]  # Where each control token starts.
    aliased: bool  # A message spells a control token, so the template's own are written as aliases.
    notes: Counter[str]  # Counts for the findings, such as of what the template left out.

    @cached_property
    def anchors(self) -> list[int]:
        """For each edge, how many control tokens start before it."""
        return [bisect_left(self.controls, edge) for edge in self.edges]

    @cached_property
    def leads(self) -> list[slice]:
        """For each edge, the text since the last control token."""
        starts = [0, *self.controls]
        return [slice(starts[anchor], edge) for anchor, edge in zip(self.anchors, self.edges, strict=True)]

    @property
    def size(self) -> int:
        """The characters to encode."""
        return len(self.text) + sum(lead.stop - lead.start for lead in self.leads)


def find_replies(
    chats: Sequence[Rendered], encode: Callable[[pa.Array], Ragged], control_ids: Ints
) -> tuple[Ragged, Bools, Bools]:
    """Find the tokens of the assistant's replies, given where those stand in a conversation's text.

    `tokenizers` 1.x gives no offsets. But the n-th control token of the text is the n-th among its ids, and no
    token reaches across one. So only the text from the last control token up to a reply's edge is encoded again:

        …<|im_start|>assistant\\nHello<|im_end|>    `<|im_start|>assistant\\n` is 4 ids, so the reply starts 4 on.

    It gives the ids; which of them hold any of a reply; and the rows where a message made a control token.
    That can happen despite the aliases: a SentencePiece vocabulary holds control tokens as plain pieces too.
    """
    ids = encode(pa.array([chat.text for chat in chats], pa.string()))
    values = to_numpy(ids.values)
    controls = np.flatnonzero(np.isin(values, control_ids))
    first = np.searchsorted(controls, ids.offsets)
    forged = np.diff(first) != [len(chat.controls) for chat in chats]
    sound = np.flatnonzero(~forged)
    chats = [chats[row] for row in sound.tolist()]

    row = np.repeat(sound, [len(chat.edges) for chat in chats])
    anchor = np.array([anchor for chat in chats for anchor in chat.anchors], np.int64)
    origin = np.where(anchor > 0, np.append(0, controls)[first[row] + anchor], ids.offsets[row])
    seen = pa.array(
        [chat.text[lead] for chat in chats for lead in chat.leads], pa.string()
    ).dictionary_encode()
    leads, which = encode(seen.dictionary), to_numpy(seen.indices)
    edges = np.minimum(origin + leads.lengths[which], ids.offsets[row + 1])
    origin, which, starts, stops = origin[::2], which[::2], edges[::2], edges[1::2]

    # The space before a reply can merge with its first word. That token is then the reply's.
    places = ranges(origin, sizes := starts - origin)
    differs = values[places] != to_numpy(leads.values)[ranges(leads.offsets[which], sizes)]
    np.minimum.at(starts, np.repeat(np.arange(len(starts)), sizes)[differs], places[differs])
    labelled = np.zeros(len(values), bool)
    labelled[ranges(starts, np.maximum(stops - starts, 0))] = True
    return ids, labelled, forged
