"""Findings on conversations."""

from __future__ import annotations

from collections.abc import Iterator

from sparkprep.analysis.measures import total_ledger
from sparkprep.analysis.wording import counted, setting
from sparkprep.dataset.manifest import Manifest
from sparkprep.finding import Finding

# Each code is also the name of a kernel's note. Beside each finding is what that note counts.
_CHAT_NOTES = {
    Finding(
        "last_reasoning_left_out",
        "serious",
        "The chat template left out the reasoning of the last reply in {}, so it is not learnt.",
        "To learn it, give a `--chat-template` that prints it.",
    ): "conversation",
    Finding(
        "older_reasoning_left_out",
        "note",
        "The chat template left out the reasoning of {}, as it does when the model runs.",
        "To learn it, also end a conversation at each such turn, and pass {last}.",
    ): "earlier turn",
    Finding(
        "tools_left_out",
        "serious",
        "The chat template does not print the tools on offer in {}.",
        "Describe them in the system message, or give a `--chat-template` that prints them.",
    ): "conversation",
    Finding(
        "replies_without_stop",
        "serious",
        "The chat template writes no stop token after the last reply of {}, so that reply does not teach the "
        "model to stop.",
        "Give a `--chat-template` that ends a reply. For GLM models, TRL's training templates do.",
    ): "conversation",
    Finding(
        "pairs_without_template",
        "note",
        "The plain texts of {} were joined as they are, though the tokenizer has a chat template.",
        "To make them the user's and the assistant's turns, pass {turns}.",
    ): "pair",
    Finding(
        "rows_without_template",
        "note",
        "The tokenizer has no chat template, so in {} the completion follows the prompt with nothing between.",
        "Put any separator in the text, or give a `--chat-template`.",
    ): "row",
}


def of_chat(manifest: Manifest) -> Iterator[Finding]:
    ledger = total_ledger(manifest)
    last = setting(manifest, "loss_on", "last")
    turns = "`--as-turns`" if manifest.task else "`asTurns=True`"
    for (code, severity, message, remedy, _), unit in _CHAT_NOTES.items():
        if amount := ledger.noted(code):
            if manifest.task == "preference":  # All of a reply carries loss there.
                remedy = remedy.replace(", and pass {last}", "")
            message, remedy = message.format(counted(amount, unit)), remedy.format(last=last, turns=turns)
            yield Finding(code, severity, message, remedy, amount)
