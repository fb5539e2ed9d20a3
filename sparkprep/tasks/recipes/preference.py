from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import sparkprep
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.options import COLUMNS, PIPELINE, changed, setting
from sparkprep.tasks.recipe import Sized
from sparkprep.tasks.recipes.chat import HISTORY, MESSAGES, PROMPTS, Conversations
from sparkprep.tasks.recipes.shared.subwords import EncodesTexts

CHOSEN = ("chosen", "chosen_response", "response_chosen")
REJECTED = ("rejected", "rejected_response", "response_rejected")
_PROMPTS = (*PROMPTS, "conversations", "query")


@dataclass(frozen=True, kw_only=True)
class PreferenceTask(Conversations, EncodesTexts):
    """Prepare chosen and rejected replies for DPO or a reward model.

    Each sample has chosen_ids, rejected_ids, their lengths, and prompt_length.
    """

    name = "preference"
    many_answers = True
    example = "sparkprep preference pairs.jsonl out --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct"

    prompt_col: str | None = setting(
        COLUMNS,
        "Column of prompts. It is not needed if the chosen and rejected columns include the prompt.",
        None,
        "NAME",
    )
    chosen_col: str | None = setting(COLUMNS, "Column of preferred replies.", None, "NAME")
    rejected_col: str | None = setting(COLUMNS, "Column of rejected replies.", None, "NAME")
    as_turns: bool = setting(
        PIPELINE, "Apply the chat template to plain text too. It is always applied to messages.", False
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
        if self._model.facts["chat_template"] or self.as_turns:
            _ = self._model.chat

    def json_columns(self) -> dict[str, str]:
        named = filter(None, (self.prompt_col, self.chosen_col, self.rejected_col, self.history_col))
        usual = [*_PROMPTS, *MESSAGES, "input", HISTORY, *CHOSEN, *REJECTED]
        return dict.fromkeys([*usual, *named], "array<string>")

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
        alpaca = inputs.text[0].lower() == "instruction" and bool(self._model.facts["chat_template"])
        turns = (
            self.as_turns or alpaca or any("<" in inputs.types[name] for name in self.text_columns(inputs))
        )
        shape: dict[str, Any] = {"length": self.length, "tooLong": self.too_long}
        return [sparkprep.PreferenceFormatter(asTurns=turns, **self.encoding_options, **columns, **shape)]

    def stored(self, inputs: Inputs) -> list[str]:
        return ["chosen_ids", "rejected_ids", "chosen_length", "rejected_length", "prompt_length"]

    def batch_columns(self, inputs: Inputs) -> list[str]:
        return [*self.stored(inputs), "chosen_mask", "rejected_mask", "prompt_ids"]
