"""Repair text: mojibake, HTML entities, line endings, control characters, Unicode form and whitespace.

>>> Clean(input_col="text", output_col="text").edit(pa.array(["One\\x00  two \\r\\n  three"]), Counter())[0].as_py()
'One two\\n  three'
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.nested_text import Edit
from sparkprep.columnar.ragged import Bools, Ints, Ragged, ranges, string_bytes, to_numpy
from sparkprep.kernels.text_steps import (
    TextEditor,
    count_true,
    each,
    library,
    matches,
    on_lines,
    on_rows,
    where,
)
from sparkprep.options import setting

Form = Literal["NFC", "NFKC", "NFD", "NFKD"]

_ROUNDS = 8
_LONG_LINE = 1 << 16
_FENCE = "```"
_ENTITY = r"&#?[0-9A-Za-z]{1,24};"
_LINE_END = r"\r\n?|[\v\f\x1c-\x1e\x{85}\x{2028}\x{2029}]"
# A terminal's colour codes, controls, the soft hyphen, the word joiner, the byte order mark and two non-characters.
_CONTROL = r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0e-\x1b\x7f-\x{84}\x{86}-\x{9f}\x{ad}\x{2060}\x{feff}\x{fffe}\x{ffff}]"
# In Thai, Lao, Burmese and Khmer, a zero-width space separates words.
_ZERO_WIDTH = r"(^|[^\x{e00}-\x{eff}\x{1000}-\x{109f}\x{1780}-\x{17ff}\x{200b}])\x{200b}+"
_INVISIBLE = rf"{_CONTROL}|\x{{200b}}"
_ODD_SPACE = r"[\x1f\x{a0}\x{2000}-\x{200a}\x{205f}]"
_SPACING = rf"{_ODD_SPACE}|[ \t]\n|[^ \t\n][ \t]{{2}}|\n\n\n|^[ \t\n]|[ \t\n]$"


class Repair(NamedTuple):
    note: str
    sign: str  # A pattern that finds every text which `edit` would change.
    edit: Edit


@dataclass(frozen=True, kw_only=True)
class Clean(TextEditor):
    name = "TextCleaner"

    mojibake: bool = setting("Whether to repair text that was decoded with the wrong encoding.", True)
    entities: bool = setting("Whether to decode HTML entities, such as `&amp;`.", True)
    line_ends: bool = setting("Whether to turn every kind of line end into a line feed.", True)
    controls: bool = setting(
        "Whether to remove control characters and invisible characters. Zero-width joiners are kept.", True
    )
    unicode_form: Form | None = setting(
        "Unicode normalization form to apply. None skips normalization.", "NFC"
    )
    spaces: bool = setting("Whether to collapse repeated spaces and blank lines. Indentation is kept.", True)
    keep_code: bool = setting(
        "Whether to leave entities and spaces unchanged inside Markdown code fences.", True
    )

    def edit(self, texts: pa.Array, notes: Counter[str]) -> pa.Array:
        texts = texts.cast(pa.string())
        changed: dict[str, Bools] = defaultdict(lambda: np.zeros(len(texts), bool))
        made = self._clean(texts, np.arange(len(texts)), changed, _ROUNDS)
        notes.update({note: int(rows.sum()) for note, rows in changed.items()})
        return made

    def _clean(self, texts: pa.Array, rows: Ints, changed: dict[str, Bools], rounds: int) -> pa.Array:
        """One repair may uncover work for another, so the texts that changed are cleaned again."""
        repairs = self._repairs(only_ascii=string_bytes(texts)[0].max(initial=0) < 128)
        if not repairs or not rounds:
            return texts
        dirty = matches(texts, "|".join(repair.sign for repair in repairs))
        rows = rows[to_numpy(dirty)]

        def repaired(some: pa.Array) -> pa.Array:
            again = np.zeros(len(some), bool)
            for note, _, edit in repairs:
                before, some = some, edit(some)
                if some is not before and (differs := to_numpy(pc.not_equal(some, before))).any():
                    changed[note][rows[differs]] = True
                    again |= differs
            return where(
                some, pa.array(again), lambda left: self._clean(left, rows[again], changed, rounds - 1)
            )

        return where(texts, dirty, repaired)

    def _repairs(self, only_ascii: bool) -> list[Repair]:
        """The repairs, in order. Mojibake is first, because decoding it needs its control characters and spaces."""
        prose = _outside_code if self.keep_code else lambda edit: edit
        repairs = []
        if self.mojibake and not only_ascii:
            repairs.append(_by_line("cleaned_mojibake", _mojibake_sign(), _fix_encoding))
        if self.entities:
            decode = prose(_by_line("", _ENTITY, _decode_entities).edit)
            repairs.append(
                Repair("cleaned_entities", _ENTITY, partial(on_rows, pattern=_ENTITY, edit=decode))
            )
        if self.line_ends:
            repairs.append(Repair("cleaned_line_ends", _LINE_END, _line_feeds))
        if self.controls:
            repairs.append(Repair("cleaned_controls", _INVISIBLE, _without_controls))
        if self.unicode_form and not only_ascii:
            normalize = partial(unicodedata.normalize, self.unicode_form)
            repairs.append(_by_line("cleaned_unicode", _unnormalized_sign(self.unicode_form), normalize))
        if self.spaces:
            shorten = prose(_short_spaces)
            edit = partial(on_rows, pattern=_SPACING, edit=lambda texts: _trimmed(shorten(texts)))
            repairs.append(Repair("cleaned_spaces", _SPACING, edit))
        return repairs


def _by_line(note: str, sign: str, function: Callable[[str], str]) -> Repair:
    """A repair that calls `function` only on the lines that match `sign`. Very long lines go by sentence."""

    def by_sentence(lines: pa.Array) -> pa.Array:
        parts = Ragged.of(pc.split_pattern(lines, ". "))
        return pc.binary_join(parts.with_values(on_rows(parts.values, sign, each(function))).to_arrow(), ". ")

    def edit(lines: pa.Array) -> pa.Array:
        long = pc.greater(pc.binary_length(lines), _LONG_LINE)
        return where(where(lines, pc.invert(long), each(function)), long, by_sentence)

    return Repair(note, sign, partial(on_lines, pattern=sign, edit=edit))


def _fix_encoding(line: str) -> str:
    return str(library("ftfy", Clean.name).fix_encoding(line))


def _decode_entities(line: str) -> str:
    # Undo repeated escaping, such as &amp;amp;lt;, in one step.
    return str(library("ftfy", Clean.name).fixes.unescape_html(re.sub("&(?:amp;)+", "&", line)))


def _line_feeds(texts: pa.Array) -> pa.Array:
    def replace(some: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(pc.replace_substring(some, "\r\n", "\n"), _LINE_END, "\n")

    return on_rows(texts, _LINE_END, replace)


def _without_controls(texts: pa.Array) -> pa.Array:
    def remove(some: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(pc.replace_substring_regex(some, _CONTROL, ""), _ZERO_WIDTH, r"\1")

    return on_rows(texts, _INVISIBLE, remove)


def _short_spaces(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring_regex(texts, _ODD_SPACE, " ")
    texts = pc.replace_substring_regex(texts, r"[ \t]+\n", "\n")
    texts = pc.replace_substring_regex(texts, r"([^ \t\n])[ \t]{2,}", r"\1 ")
    return pc.replace_substring_regex(texts, r"\n\n\n+", "\n\n")


def _trimmed(texts: pa.Array) -> pa.Array:
    """Space before the first line is indentation only if there are more lines."""
    texts = pc.ascii_ltrim(pc.ascii_rtrim(texts, " \t\n"), "\n")
    return on_rows(texts, r"^[ \t][^\n]*$", lambda lines: pc.ascii_ltrim(lines, " \t"))


def _outside_code(edit: Edit) -> Edit:
    def around_fences(texts: pa.Array) -> pa.Array:
        if not count_true(matches(texts, _FENCE)):
            return edit(texts)
        parts = Ragged.of(pc.split_pattern(texts, _FENCE))
        is_prose = pa.array(ranges(0, parts.lengths) % 2 == 0)
        return pc.binary_join(parts.with_values(where(parts.values, is_prose, edit)).to_arrow(), _FENCE)

    return around_fences


@cache
def _mojibake_sign() -> str:
    """What a character's UTF-8 bytes look like in the encodings that are most often mistaken for it."""

    def seen(codes: Iterable[int], *encodings: str) -> str:
        characters = "".join(bytes(codes).decode(encoding, "replace") for encoding in encodings)
        return _one_of(map(ord, characters))

    rest = seen(range(0x80, 0xC0), "cp1252", "latin-1")
    # The last byte of "à" and of a no-break space has often become a space, and that of a quote is lost.
    signs = [rf"[Â-ß]{rest}|[à-ô]{rest}{{2}}|[ÂÃ] |â€|[\x{{80}}-\x{{9f}}]"]
    for encoding in ("cp1250", "cp1251", "mac-roman", "cp437"):
        rest = seen(range(0x80, 0xC0), encoding)
        signs.append(f"{seen([0xC2, 0xC3, 0xC4, 0xC5, 0xD0, 0xD1], encoding)}{rest}")
        signs.append(f"{seen([0xE2], encoding)}{rest}{{2}}")
    return "|".join(signs)


@cache
def _unnormalized_sign(form: Form) -> str:
    """The characters that this form changes, or may join to the one before. Past U+FFFF, all but emoji."""
    unstable = (
        code
        for code in range(0x80, 0x10000)
        if unicodedata.category(chr(code))[0] == "M" or not unicodedata.is_normalized(form, chr(code))
    )
    return _one_of(unstable) + r"|[\x{1160}-\x{11ff}\x{10000}-\x{1f2ff}\x{1fb00}-\x{10ffff}]"


def _one_of(codes: Iterable[int]) -> str:
    """
    >>> print(_one_of([0xE9, 0xE8, 0x100]))
    [\\x{e8}-\\x{e9}\\x{100}-\\x{100}]
    """
    known = set(codes)
    firsts = sorted(code for code in known if code - 1 not in known)
    lasts = sorted(code for code in known if code + 1 not in known)
    return "[" + "".join(rf"\x{{{a:x}}}-\x{{{b:x}}}" for a, b in zip(firsts, lasts, strict=True)) + "]"
