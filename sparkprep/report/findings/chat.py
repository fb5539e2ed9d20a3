"""Findings on conversations."""

from __future__ import annotations

from collections.abc import Iterator

from sparkprep.dataset.manifest import Manifest
from sparkprep.report.findings.finding import Finding
from sparkprep.report.lengths import total_ledger
from sparkprep.report.wording import counted, setting

# By the kernel's note: whether it is serious, what it counts, the fact and the mend.
_NOTES = {
    "texts_like_messages": (
        True,
        "text",
        "{} in the prompts or replies spelled a list of messages, but each was read as the plain text of "
        "one turn.",
        "If they are messages, store them as lists in JSON or Parquet, and give them no `schema`.",
    ),
    "prompts_with_replies": (
        True,
        "prompt",
        "The assistant's turns within {} count towards the loss, as the completions do.",
        "{last} computes the loss on the completion only.",
    ),
    "last_reasoning_left_out": (
        True,
        "conversation",
        "The chat template left out the reasoning of the last reply in {}, so it is not learnt.",
        "To learn it, give a `--chat-template` that prints it.",
    ),
    "older_reasoning_left_out": (
        False,
        "earlier turn",
        "The chat template left out the reasoning of {}, as it does when the model runs.",
        "To learn it, also end a conversation at each such turn, and pass {last}.",
    ),
    "tools_left_out": (
        True,
        "conversation",
        "The chat template does not print the tools on offer in {}.",
        "Describe them in the system message, or give a `--chat-template` that prints them.",
    ),
    "replies_without_stop": (
        True,
        "conversation",
        "The chat template writes no stop token after the last reply of {}, so that reply does not teach the "
        "model to stop.",
        "Give a `--chat-template` that ends a reply. For GLM models, TRL's training templates do.",
    ),
    "pairs_without_template": (
        False,
        "pair",
        "The plain texts of {} were joined as they are, though the tokenizer has a chat template.",
        "To make them the user's and the assistant's turns, pass {turns}.",
    ),
    "rows_without_template": (
        False,
        "row",
        "The tokenizer has no chat template, so in {} the completion follows the prompt with nothing between.",
        "Put any separator in the text, or give a `--chat-template`.",
    ),
}


def of_chat(manifest: Manifest) -> Iterator[Finding]:
    ledger = total_ledger(manifest)
    for note, (serious, unit, fact, mend) in _NOTES.items():
        if amount := ledger.noted(note):
            last = setting(manifest, "loss_on", "last")
            turns = "`--as-turns`" if manifest.task else "`asTurns=True`"
            if manifest.task == "preference":  # All of a reply carries loss there.
                mend = mend.replace(", and pass {last}", "")
            yield Finding(serious, fact.format(counted(amount, unit)), mend.format(last=last, turns=turns))
