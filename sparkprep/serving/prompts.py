"""A pipeline's steps for prompts, which a language model is to continue.

Training frames a whole text, and cuts its end. A prompt keeps its latest tokens, and nothing comes after them:

    training   BOS  once  upon  a     time  EOS   PAD
    a prompt   PAD  PAD   BOS   once  upon  a     time
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from sparkprep.choices import PadSide
from sparkprep.columnar.ragged import whole
from sparkprep.engine.plan import Plan
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.column import Column
from sparkprep.kernels.packing.sequences import PackOptions
from sparkprep.kernels.shaping import NextWord, Shape
from sparkprep.kernels.text.chat import Chat
from sparkprep.kernels.text.subword import Subword


def holds_prompts(steps: Sequence[Kernel], task: str | None, request: pa.RecordBatch) -> bool:
    """Whether the request is for generation, if the caller does not say."""
    given = {field.name: Column(field.type) for field in request.schema}
    for step in steps:
        if isinstance(step, Chat) and isinstance(chat := step.bind(given, unlabelled=True), Chat):
            return chat.asks(Batch({name: whole(request[name]) for name in given}, len(request)))
    return task == "lm" or any(isinstance(step, NextWord) for step in steps)


def for_prompts(plan: Plan) -> Iterator[Kernel]:
    side: PadSide
    for step, made in zip(plan.steps, plan.made, strict=True):
        if isinstance(step, Chat):
            yield step.for_generation()
        elif isinstance(step, NextWord):  # With no end token, a row's last token would be a target alone.
            yield replace(step, eos_id=step.eos_id or 0)
        elif isinstance(step, PackOptions):
            shape = {name: getattr(step, name) for name in ("input_col", "output_col", "length", "bos_id")}
            pad = made[step.output_col].pad_id or 0
            yield _Prompt(**shape, too_long="keep-tail", pad_side="none", pad_id=pad)
        elif isinstance(step, Shape):
            side = "none" if step.pad_side == "none" else "left"
            prompt = replace(step, too_long="keep-tail", stride=0, pad_side=side, eos_id=None, after_eos=None)
            yield _Prompt(**vars(prompt))
        elif isinstance(step, Subword) and step.length:
            side = "none" if step.pad_side == "none" else "left"
            yield replace(step, too_long="keep-tail", stride=0, pad_side=side)
        else:
            yield step


class _Prompt(Shape):
    """Rows that are stored without padding get theirs on the left too."""

    def describe(self, columns: Schema) -> dict[str, Column]:
        return {
            name: replace(c, pad_side=c.pad_side and "left") for name, c in super().describe(columns).items()
        }
