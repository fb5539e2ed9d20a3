"""Mask what is stored or shown beside the text: kept columns, dropped rows, file names and messages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.nested_text import Edit, edited
from sparkprep.kernels.base import ANYTHING, Kernel, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.cleaning.clean import Clean
from sparkprep.kernels.cleaning.mask import Mask
from sparkprep.kernels.column import Column
from sparkprep.kernels.text_steps import where


def hidden(steps: Iterable[Kernel], column: pa.Array) -> pa.Array:
    """A column of any type, less what these steps take out of the samples for privacy."""
    named = {step.name: step for step in steps}
    for step in named.values():
        if hides(step):
            column = edited(column, partial(_hide, step, step.hidden, named.get(Clean.name)), in_json=True)
    return column


def hides(step: Kernel) -> bool:
    return type(step).hidden is not Kernel.hidden


def hidden_texts(steps: Iterable[Kernel], texts: Iterable[str]) -> list[str]:
    return hidden(steps, pa.array([text.encode(errors="replace") for text in texts], pa.string())).to_pylist()


@dataclass(frozen=True, kw_only=True)
class MaskKept(Mask):
    """For a kept column, which may have any type. It is no part of a saved pipeline."""

    training_only = True
    texts = ()

    cleaner: Kernel | None = None

    def describe(self, columns: Schema) -> dict[str, Column]:
        return {self.output_col: self.expect(columns, self.input_col, ANYTHING)}

    def run(self, batch: Batch) -> Result:
        notes: Counter[str] = Counter()
        hide = partial(_hide, self, partial(self.edit, notes=notes), self.cleaner)
        made = edited(batch[self.input_col], hide, in_json=True)
        return Result({self.output_col: made}, [], notes=dict(notes))


def _hide(step: Kernel, mask: Edit, cleaner: Kernel | None, texts: pa.Array) -> pa.Array:
    """The masker saw the text as it was cleaned. Texts in which it finds nothing stay uncleaned."""
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        texts = step.hidden(texts)  # It mends the UTF-8.
    if not isinstance(cleaner, Clean):
        return mask(texts)
    texts = texts.cast(pa.string())
    cleaned = cleaner.edit(texts, Counter())
    masked = mask(cleaned)
    found = pc.not_equal(masked, cleaned).fill_null(False)
    unseen = pc.and_not(pc.not_equal(texts, cleaned).fill_null(False), found)
    return pc.if_else(found, masked, where(texts, unseen, mask))
