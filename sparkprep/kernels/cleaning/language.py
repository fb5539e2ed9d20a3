"""Detect each text's language with CLD2, and filter rows by language."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import to_numpy
from sparkprep.errors import shorten
from sparkprep.kernels.base import Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.cleaning.language_codes import NAMES, UNKNOWN, nearest, standard
from sparkprep.kernels.cleaning.libraries import library
from sparkprep.kernels.cleaning.narrowing import count_true, on_rows, where
from sparkprep.kernels.column import Column
from sparkprep.kernels.text_steps import TextReader
from sparkprep.options import setting

MOST_CHARACTERS = 1_000_000
# CLD2 raises on control characters and non-characters.
_NON_CHARACTERS = "".join(rf"\x{{{plane:x}fffe}}\x{{{plane:x}ffff}}" for plane in range(17))
_REFUSED = rf"[\x00-\x08\x0b\x0e-\x1f\x7f-\x{{9f}}\x{{fdd0}}-\x{{fdef}}{_NON_CHARACTERS}]"


@dataclass(frozen=True, kw_only=True)
class _Detecting(TextReader):
    def detect(self, batch: Batch) -> pa.Array:
        texts = self.text(batch)
        if not len(texts):
            return texts
        long = pc.greater(pc.binary_length(texts), MOST_CHARACTERS)
        texts = where(texts, long, lambda some: pc.utf8_slice_codeunits(some, 0, MOST_CHARACTERS))
        texts = on_rows(texts, _REFUSED, lambda some: pc.replace_substring_regex(some, _REFUSED, " "))
        detect = library("pycld2", self.name).detect
        found = [
            _code(detect(text, isPlainText=True)[2][0][1]) for text in texts.cast(pa.binary()).to_pylist()
        ]
        return pa.array(found, pa.string())


@cache
def _code(detected: str) -> str:
    return standard(detected) or UNKNOWN


def _notes(unknown: pa.Array) -> dict[str, int]:
    return {"language_unknown": count} if (count := count_true(unknown)) else {}


@dataclass(frozen=True, kw_only=True)
class DetectLanguage(_Detecting):
    name = "LanguageDetector"

    output_col: str = setting(
        "Output column of language codes, such as `en`. It is `und` if no language is detected."
    )

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect_text(columns)
        return {self.output_col: Column(pa.string())}

    def run(self, batch: Batch) -> Result:
        codes = self.detect(batch)
        made = pc.if_else(batch[self.input_col].is_valid(), codes, None)
        return Result({self.output_col: made}, [], notes=_notes(pc.equal(made, UNKNOWN)))


@dataclass(frozen=True, kw_only=True)
class FilterLanguage(_Detecting):
    name = "LanguageFilter"
    training_only = True

    languages: Sequence[str] = setting("ISO 639-1 codes of the languages to keep, such as `en`.")
    keep_unknown: bool = setting("Whether to keep a text whose language cannot be detected.", True)

    @property
    def changes_rows(self) -> bool:
        return True

    def describe(self, columns: Schema) -> dict[str, Column]:
        if not self.languages:
            self.refuse("languages is empty. Give at least one code, such as 'en'.")
        for code in self.languages:
            if not standard(code):
                near = nearest(code)
                self.refuse(
                    f"{shorten(code)} is not the code of a language that it can detect. "
                    f"The nearest is {near!r} ({NAMES[near]})."
                )
        self.expect_text(columns)
        return {}

    def run(self, batch: Batch) -> Result:
        codes = self.detect(batch)
        wanted = [*map(standard, self.languages), *[UNKNOWN] * self.keep_unknown]
        other = ~to_numpy(pc.is_in(codes, pa.array(wanted, pa.string())))
        rows = np.flatnonzero(other)
        details = {
            row: f"detected: {code}"
            for row, code in zip(rows.tolist(), codes.take(rows).to_pylist(), strict=True)
        }
        notes = _notes(pc.equal(codes, UNKNOWN))
        return Result({}, [], repeats=1 - other, dropped={"language": other}, notes=notes, details=details)
