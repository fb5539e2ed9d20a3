"""Detect each text's language with py3langid, and filter rows by language."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import to_numpy
from sparkprep.errors import SparkPrepError, import_extra, shorten
from sparkprep.kernels.base import Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.text_steps import TextReader, count_true, each, matches
from sparkprep.options import setting

UNKNOWN = "und"  # ISO 639's code for "undetermined",
UNCODED = "mis"  # and for a language that has no code here.

_ALIASES = {"iw": "he", "jw": "jv", "in": "id", "mo": "ro", "nb": "no", "fil": "tl", "zh-hant": "zh"}
_RENAMED = {"gug": "gn", "kik": "ki", "zxx": UNKNOWN}
# The model mistakes ordinary English, Chinese, Arabic, Hebrew and Greek for these close relatives.
_LEFT_OUT = {"pcm", "wuu", "yue", "ary", "arz", "hbo", "grc"}
_SCRIPTS = """Common Latin Greek Cyrillic Armenian Georgian Hebrew Arabic Ethiopic Devanagari Bengali Gurmukhi Gujarati
Oriya Tamil Telugu Kannada Malayalam Sinhala Thai Lao Tibetan Myanmar Khmer Hangul Han Hiragana Katakana"""
_OTHER_LETTER = r"[^\PL" + "".join(rf"\p{{{script}}}" for script in _SCRIPTS.split()) + "]"
_NO_WORD = r"https?://[!-~]*|[\w.]*@[\w.]+"
_LEAST_CONFIDENCE = 0.3
_PIECES, _PIECE = 8, 100


@cache
def _detector() -> Any:
    langid = import_extra("py3langid", "", "Language detection needs the py3langid package").langid
    if not hasattr(langid.LanguageIdentifier, "labels"):  # Older releases have another model.
        raise SparkPrepError(
            "Language detection needs py3langid 0.4, and so numpy 2: pip install -U py3langid"
        )
    detector = langid.LanguageIdentifier.from_model_file(
        langid.MODEL_FILE, norm_probs=True, min_confidence=_LEAST_CONFIDENCE
    )
    detector.set_languages(set(detector.labels) - _LEFT_OUT)
    return detector


def _standard(code: str) -> str:
    return _ALIASES.get(code.lower(), code.lower())


def _sample(text: str) -> str:
    """Pieces from all over a long text, so that its header does not decide."""
    if len(text) <= _PIECES * _PIECE:
        return text
    starts = (len(text) * piece // _PIECES for piece in range(_PIECES))
    return " ".join(text[start : start + _PIECE] for start in starts)


def _language(text: str) -> str:
    code: str = _detector().classify(text)[0]
    return _RENAMED.get(code, code)


def _languages(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring_regex(each(_sample)(texts), _NO_WORD, "")
    codes = each(_language)(texts)
    if not count_true(matches(texts, _OTHER_LETTER)):
        return codes
    others, letters = (pc.count_substring_regex(texts, pattern) for pattern in (_OTHER_LETTER, r"\pL"))
    return pc.if_else(pc.greater(pc.multiply(others, 2), letters), UNCODED, codes)


def _notes(unknown: pa.Array) -> dict[str, int]:
    return {"language_unknown": count} if (count := count_true(unknown)) else {}


@dataclass(frozen=True, kw_only=True)
class DetectLanguage(TextReader):
    name = "LanguageDetector"
    is_costly = True

    output_col: str = setting(
        "Output column of language codes, such as `en`. It is `und` if no language is detected, "
        "and `mis` for an unknown script."
    )

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect_text(columns)
        return {self.output_col: Column(pa.string())}

    def run(self, batch: Batch) -> Result:
        codes = _languages(self.text(batch))
        made = pc.if_else(batch[self.input_col].is_valid(), codes, None)
        return Result({self.output_col: made}, [], notes=_notes(pc.equal(made, UNKNOWN)))


@dataclass(frozen=True, kw_only=True)
class FilterLanguage(TextReader):
    name = "LanguageFilter"
    is_costly = True
    training_only = True
    changes_rows = True

    languages: Sequence[str] = setting("ISO 639-1 codes of the languages to keep, such as `en`.")
    keep_unknown: bool = setting("Whether to keep a text whose language cannot be detected.", True)

    def describe(self, columns: Schema) -> dict[str, Column]:
        if not self.languages:
            self.refuse("languages is empty. Give at least one code, such as 'en'.")
        known = {_RENAMED.get(code, code) for code in _detector().labels} - {UNKNOWN}
        for code in self.languages:
            if _standard(code) not in known:
                self.refuse(
                    f"{shorten(code)} is not the code of a language that it can detect. "
                    f"The codes are {', '.join(sorted(known))}."
                )
        self.expect_text(columns)
        return {}

    def run(self, batch: Batch) -> Result:
        codes = _languages(self.text(batch))
        wanted = [_standard(code) for code in self.languages]
        if self.keep_unknown:
            wanted.append(UNKNOWN)
        other = ~to_numpy(pc.is_in(codes, pa.array(wanted, pa.string())))
        rows = np.flatnonzero(other)
        details = {
            row: f"detected: {code}"
            for row, code in zip(rows.tolist(), codes.take(rows).to_pylist(), strict=True)
        }
        notes = _notes(pc.equal(codes, UNKNOWN))
        return Result({}, [], repeats=1 - other, dropped={"language": other}, notes=notes, details=details)
