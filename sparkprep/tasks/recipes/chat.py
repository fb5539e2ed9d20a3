"""The tasks that read conversations: chat and preference."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

import sparkprep
from sparkprep.choices import LossOn, TooLongChat
from sparkprep.errors import ParameterError
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, changed, named, setting, switch
from sparkprep.tasks.recipe import Content, Recipe, Sized
from sparkprep.tasks.recipes.shared import EncodesTexts, WithModel

if TYPE_CHECKING:
    from sparkprep.reading.request import Reader
    from sparkprep.reading.source import RowSource


MESSAGES = ("messages", "conversations", "conversation")
PROMPTS = ("prompt", "instruction", "question")
COMPLETIONS = ("completion", "output", "response", "answer")
CONTEXTS = ("input", "context")
CHOSEN = ("chosen", "chosen_response", "response_chosen")
REJECTED = ("rejected", "rejected_response", "response_rejected")
_PROMPTS = (*PROMPTS, "conversations", "query")
HISTORY = "history"
KWARGS = "chat_template_kwargs"
_EXTRAS = {"tools": "toolsCol", KWARGS: "templateKwargsCol"}  # Found by name alone, and read as JSON text.
_LIKE_MESSAGES = r"""^\[?\s*\{\s*['"](role|from|content)['"]\s*:"""


@dataclass(frozen=True, kw_only=True)
class Conversations(Sized, WithModel):
    """A task that reads messages, and renders them with a model's chat template."""

    labels_are_text = True  # Replies and a history are.
    content: ClassVar[Content] = "messages"

    context_col: str | None = named(
        COLUMNS, "Column of text to append to the prompt, such as Alpaca's input."
    )
    history_col: str | None = named(COLUMNS, "Column of the earlier turns, which come before the prompt.")
    system_col: str | None = named(COLUMNS, "Column of system messages.")
    chat_template: str | None = setting(
        PIPELINE, "Jinja chat template to use instead of the model's own.", None, "FILE"
    )

    def json_columns(self) -> dict[str, str]:
        """The types to read lists of messages as. They vary in shape, and a struct would hold only the first."""
        raise NotImplementedError

    def prompted(self, header: Header, prompt: str, replies: list[str | None]) -> Inputs:
        """A prompt with the columns that go with it. Like a reply, a history is optional in each input."""
        alpaca = prompt.lower() == "instruction"
        context = header.optional(self.context_col, [n for n in CONTEXTS if alpaca and n not in replies])
        has_turns = alpaca and header.types.get(HISTORY, "array").startswith("array")
        history = header.optional(self.history_col, [HISTORY] if has_turns else [])
        for name in filter(None, [prompt, *replies]):
            is_open = not header.original and not self.has("prompt_col")
            if is_open and header.types.get(name) == "string" and header.share(name, _LIKE_MESSAGES) >= 0.5:
                raise ParameterError(
                    f"{header.source}: the texts in {name!r} spell messages. If they are messages, store them "
                    f"as lists in JSON Lines or Parquet. If each is one turn's text, pass --prompt-col {prompt}."
                )
        return self.with_extras(header, [prompt, *context], [*replies, *history])

    def with_extras(self, header: Header, text: list[str], labels: list[str | None]) -> Inputs:
        extras = header.optional(self.system_col, ["system"])
        extras += [name for usual in _EXTRAS for name in header.optional(None, [usual])]
        return header.inputs(text, labels, [name for name in extras if name not in (*text, *labels)])

    def extra_columns(self, inputs: Inputs) -> dict[str, Any]:
        """As a formatter's parameters."""
        return {_EXTRAS.get(name.lower(), "systemCol"): name for name in inputs.other}

    def read(self, reader: Reader, path: Any, split: str) -> RowSource:
        from sparkprep.formats.jsonl import JsonLines

        source = super().read(reader, path, split)
        is_json = any(isinstance(head.parser, JsonLines) for head in source.heads.values())
        if not is_json or source.read is None or any(option.startswith("schema=") for option in self.option):
            return source
        # A struct would change nested values, such as a tool's arguments, so those are kept as JSON text.
        deep = {f.name.lower() for f in source.schema if f.dataType.simpleString().count("<") > 2}
        if (flat := [name for name in self.keep_col if name.lower() not in deep]) != list(self.keep_col):
            return replace(self, keep_col=flat).read(reader, path, split)
        types = {name.lower(): type_ for name, type_ in self.json_columns().items()}
        types |= dict.fromkeys(_EXTRAS, "string")
        kept = {
            name.lower() for name in (*self.keep_col, *reader.also)
        }  # A function takes lists, as in serving.
        schema = ", ".join(
            f"`{f.name}` {types[f.name.lower()]}"
            for f in source.schema
            if f.name.lower() in types.keys() - kept
            and (f.dataType.typeName() == "array" or f.name.lower() == KWARGS)
            and f.name not in (self.where or "")
        )
        exact = replace(self, option=[*self.option, f"schema={schema}"])
        return Recipe.read(exact, reader, path, split) if schema else source

    def text_columns(self, inputs: Inputs) -> list[str]:
        system = [name for name in inputs.other if name.lower() not in _EXTRAS]
        return [*super().text_columns(inputs), *system]

    @cached_property
    def model(self) -> Any:
        assert self.tokenizer
        try:
            template = Path(self.chat_template).read_text("utf-8") if self.chat_template else None
        except (OSError, ValueError) as error:
            raise ParameterError(f"--chat-template cannot be read ({error}). Name a Jinja file.") from None
        return sparkprep.read_tokenizer(self.tokenizer, template)


@dataclass(frozen=True, kw_only=True)
class ChatTask(Conversations):
    """Prepare conversations for fine-tuning a chat model.

    Each sample has input_ids, length, and labels on the assistant's replies. --pack makes blocks instead.
    """

    name = "chat"
    example = "sparkprep chat chats.jsonl out --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct"

    messages_col: str | None = named(COLUMNS, "Column of conversations, each a list of messages.")
    prompt_col: str | None = named(COLUMNS, "Column of prompts or instructions.")
    completion_col: str | None = named(COLUMNS, "Column of replies to the prompts.")
    length: int | str = changed(Sized, "length", 2048)
    too_long: TooLongChat = setting(
        PIPELINE,
        "What to do with a conversation longer than --length: keep its start, keep its end, keep the whole "
        "turns that fit, drop it, or stop with an error.",
        "keep-head",
    )
    loss_on: LossOn | None = setting(
        PIPELINE,
        "Which tokens the loss is computed on: every assistant reply, only the last reply (or the "
        "completion), or all tokens. By default, last if the prompts are lists of messages, and otherwise replies.",
    )
    pack: bool = switch(
        PIPELINE, "Pack several conversations into each block of --length tokens. No conversation is split."
    )

    def fetch(self) -> None:
        if self.model.facts["chat_template"] or self.messages_col:  # A prompt and completion need none.
            _ = self.model.chat

    def json_columns(self) -> dict[str, str]:
        # A prompt stays a list, of each message's JSON, since text there is the user's own words.
        given = (self.prompt_col, self.completion_col, self.history_col)
        wanted = dict.fromkeys([*PROMPTS, *COMPLETIONS, HISTORY, *filter(None, given)], "array<string>")
        return wanted | dict.fromkeys([*MESSAGES, *filter(None, [self.messages_col])], "string")

    def inputs(self, header: Header) -> Inputs:
        names = {name.lower() for name in header.types}
        prompted = self.prompt_col or self.completion_col or self.context_col or self.history_col
        if self.messages_col or not (prompted or (names & {*PROMPTS} and not names & {*MESSAGES})):
            return self.with_extras(header, [header.find("messages_col", self.messages_col, MESSAGES)], [])
        prompt = header.find("prompt_col", self.prompt_col, PROMPTS)
        return self.prompted(
            header, prompt, [header.label("completion_col", self.completion_col, COMPLETIONS)]
        )

    def stages(self, inputs: Inputs) -> list[Any]:
        if not self.pack:
            return [self.formatter(inputs, lengthCol="length")]
        return [
            self.formatter(inputs, outputCol="_ids", labelOutputCol="_labels", padSide="none"),
            sparkprep.SequencePacker(
                inputCol="_ids", labelCol="_labels", length=cast(int, self.length), seed=self.seed
            ),
        ]

    def stored(self, inputs: Inputs) -> list[str]:
        return ["input_ids", "labels", "seq_lengths" if self.pack else "length"]

    def formatter(self, inputs: Inputs, **options: Any) -> Any:
        columns: dict[str, Any] = dict(zip(("inputCol", "contextCol"), inputs.text, strict=False))
        columns |= self.extra_columns(inputs)
        columns |= dict(zip(("completionCol", "historyCol"), inputs.labels, strict=False))
        holds_turns = len(inputs.labels) == 1 and inputs.types[inputs.text[0]] != "string"
        loss_on: LossOn = self.loss_on or ("last" if holds_turns else "replies")
        return sparkprep.ChatFormatter(tokenizer=self.model, lossOn=loss_on, **columns | self.shape | options)


@dataclass(frozen=True, kw_only=True)
class PreferenceTask(Conversations, EncodesTexts):
    """Prepare chosen and rejected replies for DPO or a reward model.

    Each sample has chosen_ids, rejected_ids, their lengths, and prompt_length.
    """

    name = "preference"
    many_answers = True
    from_the_loader = ("chosen_mask", "rejected_mask", "prompt_ids")
    example = "sparkprep preference pairs.jsonl out --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct"

    prompt_col: str | None = named(
        COLUMNS, "Column of prompts. It is not needed if the chosen and rejected columns include the prompt."
    )
    chosen_col: str | None = named(COLUMNS, "Column of preferred replies.")
    rejected_col: str | None = named(COLUMNS, "Column of rejected replies.")
    as_turns: bool = switch(
        PIPELINE, "Apply the chat template to plain text too. It is always applied to messages."
    )
    length: int | str = changed(Sized, "length", 1024)
    too_long: str = setting(
        PIPELINE,
        "What to do if the prompt plus either reply is longer than --length: drop the pair, keep its start, "
        "or stop with an error.",
        "drop",
        one_of=("drop", "keep-head", "error"),
    )

    @property
    def special_tokens(self) -> set[str]:
        return set() if self.as_turns else super().special_tokens  # In messages, they are always text.

    def fetch(self) -> None:
        if self.model.facts["chat_template"] or self.as_turns:
            _ = self.model.chat

    def json_columns(self) -> dict[str, str]:
        given = filter(None, (self.prompt_col, self.chosen_col, self.rejected_col, self.history_col))
        usual = [*_PROMPTS, *MESSAGES, "input", HISTORY, *CHOSEN, *REJECTED]
        return dict.fromkeys([*usual, *given], "array<string>")

    def inputs(self, header: Header) -> Inputs:
        """The prompt alone is the text, so that all its pairs fall in one split."""
        chosen = header.find("chosen_col", self.chosen_col, CHOSEN)
        rejected = header.find("rejected_col", self.rejected_col, REJECTED)
        has_usual = any(name.lower() in _PROMPTS for name in header.types)
        usual = (
            _PROMPTS if has_usual else [name.lower() for name in header.optional(None, ["input", *MESSAGES])]
        )
        if not (self.prompt_col or usual):
            return self.with_extras(header, [chosen], [rejected])
        return self.prompted(header, header.find("prompt_col", self.prompt_col, usual), [chosen, rejected])

    def stages(self, inputs: Inputs) -> list[Any]:
        columns = self.extra_columns(inputs)
        if len(inputs.labels) == 1:
            columns |= {"chosenCol": inputs.text[0], "rejectedCol": inputs.labels[0]}
        else:
            columns |= dict(zip(("promptCol", "contextCol"), inputs.text, strict=False))
            columns |= dict(zip(("chosenCol", "rejectedCol", "historyCol"), inputs.labels, strict=False))
        # This is saved, since a request to serve may lack the columns that show it.
        alpaca = inputs.text[0].lower() == "instruction" and bool(self.model.facts["chat_template"])
        turns = (
            self.as_turns or alpaca or any("<" in inputs.types[name] for name in self.text_columns(inputs))
        )
        return [sparkprep.PreferenceFormatter(asTurns=turns, **self.encoding_options | columns | self.shape)]

    def stored(self, inputs: Inputs) -> list[str]:
        return ["chosen_ids", "rejected_ids", "chosen_length", "rejected_length", "prompt_length"]
