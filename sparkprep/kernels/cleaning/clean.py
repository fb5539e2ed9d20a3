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
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.nested_text import Edit
from sparkprep.columnar.ragged import Bools, Ints, string_bytes, to_numpy
from sparkprep.errors import import_extra
from sparkprep.kernels.cleaning import code
from sparkprep.kernels.text_steps import TextEditor, each, matches, on_lines, on_rows, where
from sparkprep.options import setting

Form = Literal["NFC", "NFKC", "NFD", "NFKD"]

_ROUNDS = 8
_LONG_LINE = 1 << 16
_MARKS = re.compile(r"(?:[^\w\s]|[\uff9e\uff9f]){32,}")  # No combining mark is a word character.
_ENTITY = r"&#?[0-9A-Za-z]{1,24};"
_BREAK = r"[\v\f\x1c-\x1e\x{85}\x{2028}\x{2029}]"
# A terminal's colour codes, controls, the soft hyphen, the word joiner, the byte order mark and two non-characters.
_CONTROL = r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0e-\x1b\x7f-\x{84}\x{86}-\x{9f}\x{ad}\x{2060}\x{feff}\x{fffe}\x{ffff}]"
# In Thai, Lao, Burmese and Khmer, a zero-width space separates words.
_ZERO_WIDTH = r"(^|[^\x{e00}-\x{eff}\x{1000}-\x{109f}\x{1780}-\x{17ff}\x{200b}])\x{200b}+"
_INVISIBLE = rf"{_CONTROL}|\x{{200b}}"
_ODD_SPACE = r"[\x1f\x{a0}\x{2000}-\x{200a}\x{205f}]"
_NOT_PLAIN = r"[^\t\n\r -%'-~‘’“”\x{2013}\x{2014}]|\r[^\n]|\r$"
_LINE_FEEDS = {rf"\r\n?|{_BREAK}": "\n"}
_REMOVED = {_CONTROL: "", _ZERO_WIDTH: r"\1"}
_SHORTER = {_ODD_SPACE: " ", r"[ \t]+\n": "\n", r"([^ \t\n])[ \t]{2,}": r"\1 ", r"\n\n\n+": "\n\n"}
_SPACING = rf"{_ODD_SPACE}|[ \t]\n|[^ \t\n][ \t]{{2}}|\n\n\n|^[ \t\n]|[ \t\n]$"


class Repair(NamedTuple):
    note: str
    sign: str  # A pattern that finds every text which `edit` would change.
    edit: Edit
    is_rare: bool = True  # Only a text that matches `_NOT_PLAIN` may need it.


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
    keep_code: bool = setting("Whether to leave entities and spaces unchanged in code.", True)
    find_code: bool = False  # What a saved plan means if it has no such option. The stage's default is True.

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
            odd = matches(some, _NOT_PLAIN)
            for note, _, edit, is_rare in repairs:
                before, some = some, where(some, odd, edit) if is_rare else edit(some)
                if some is not before and (differs := to_numpy(pc.not_equal(some, before))).any():
                    changed[note][rows[differs]] = True
                    again |= differs
            return where(
                some, pa.array(again), lambda left: self._clean(left, rows[again], changed, rounds - 1)
            )

        return where(texts, dirty, repaired)

    def _repairs(self, only_ascii: bool) -> list[Repair]:
        """The repairs, in order. Mojibake is first, because decoding it needs its control characters and spaces."""
        repairs = []
        if self.mojibake and not only_ascii:
            repairs.append(_by_line("cleaned_mojibake", _mojibake_sign(), _fix_encoding))
        if self.entities:
            repairs.append(self._in_prose(_by_line("cleaned_entities", _ENTITY, _decode_entities)))
        if self.line_ends:
            repairs.append(Repair("cleaned_line_ends", "\r\n", _without_crlf, is_rare=False))
            repairs.append(Repair("cleaned_line_ends", rf"\r[^\n]|\r$|{_BREAK}", _replacing(_LINE_FEEDS)))
        if self.controls:
            repairs.append(Repair("cleaned_controls", _INVISIBLE, _replacing(_REMOVED)))
        if self.unicode_form and not only_ascii:
            normalize = partial(_normalized, form=self.unicode_form)
            repair = _by_line("cleaned_unicode", _unnormalized_sign(self.unicode_form), normalize)
            repairs.append(self._in_prose(repair) if self.find_code else repair)
        if self.spaces:
            repairs.append(
                self._in_prose(
                    Repair("cleaned_spaces", _SPACING, _replacing(_SHORTER), is_rare=False), then=_trimmed
                )
            )
        return repairs

    def _in_prose(self, repair: Repair, then: Edit = lambda texts: texts) -> Repair:
        """The repair for prose only. `then` gets the whole of each text that is not a file of code."""

        def mixed(texts: pa.Array) -> pa.Array:
            if not self.find_code:
                return then(code.outside(code.FENCE, repair.edit)(texts))
            between = code.outside(code.SPAN, repair.edit, stand_in="`")
            return where(texts, pc.invert(code.is_code(texts)), lambda some: then(between(some)))

        def edit(texts: pa.Array) -> pa.Array:
            has_code = matches(texts, code.SIGN) if self.keep_code else pa.repeat(False, len(texts))
            texts = where(texts, pc.invert(has_code), lambda some: then(repair.edit(some)))
            return where(texts, has_code, mixed)

        return repair._replace(edit=partial(on_rows, pattern=repair.sign, edit=edit))


def _by_line(note: str, sign: str, function: Callable[[str], str]) -> Repair:
    """A repair that calls `function` only on the lines that match `sign`. Very long lines go by sentence."""

    def edit(line: str) -> str:
        return ". ".join(map(function, line.split(". "))) if len(line) > _LONG_LINE else function(line)

    return Repair(note, sign, partial(on_lines, pattern=sign, edit=each(edit)))


def _without_crlf(texts: pa.Array) -> pa.Array:
    return on_rows(texts, "\r\n", lambda some: pc.replace_substring(some, "\r\n", "\n"))


def _replacing(replacements: dict[str, str]) -> Edit:
    def replace(lines: pa.Array) -> pa.Array:
        for pattern, replacement in replacements.items():
            lines = pc.replace_substring_regex(lines, pattern, replacement)
        return lines

    return partial(on_lines, pattern="|".join(replacements), edit=replace)


_ftfy = partial(import_extra, "ftfy", "", "TextCleaner needs the ftfy package")


def _fix_encoding(line: str) -> str:
    return str(_ftfy().fix_encoding(line))


def _decode_entities(line: str) -> str:
    # Undo repeated escaping, such as &amp;amp;lt;, in one step.
    return str(_ftfy().fixes.unescape_html(re.sub("&(?:amp;)+", "&", line)))


def _normalized(line: str, form: Form) -> str:
    """`normalize` takes quadratic time to put a long run of combining marks in order, so they are sorted first."""

    def in_order(run: re.Match[str]) -> str:
        parts = "".join(map(partial(unicodedata.normalize, "NFKD" if "K" in form else "NFD"), run[0]))
        groups = groupby(parts, lambda character: unicodedata.combining(character) > 0)
        return "".join("".join(sorted(group, key=unicodedata.combining)) for _, group in groups)

    return unicodedata.normalize(form, _MARKS.sub(in_order, line) if len(line) > 1000 else line)


def _trimmed(texts: pa.Array) -> pa.Array:
    """Space before the first line is indentation only if there are more lines."""
    texts = pc.ascii_ltrim(pc.ascii_rtrim(texts, " \t\n"), "\n")
    return on_rows(texts, r"^[ \t][^\n]*$", lambda lines: pc.ascii_ltrim(lines, " \t"))


@cache
def _mojibake_sign() -> str:
    """What a character's UTF-8 bytes look like in the encodings that are most often mistaken for it."""

    def seen(codes: Iterable[int], *encodings: str) -> str:
        return _one_of("".join(bytes(codes).decode(encoding, "replace") for encoding in encodings))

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
    every = map(chr, range(0x80, 0x10000))
    unstable = (
        c for c in every if unicodedata.category(c)[0] == "M" or not unicodedata.is_normalized(form, c)
    )
    return _one_of(unstable) + r"|[\x{1160}-\x{11ff}\x{10000}-\x{1f2ff}\x{1fb00}-\x{10ffff}]"


def _one_of(characters: Iterable[str]) -> str:
    """A pattern for any of these characters, written as ranges."""
    known = set(map(ord, characters))
    firsts = sorted(point for point in known if point - 1 not in known)
    lasts = sorted(point for point in known if point + 1 not in known)
    return "[" + "".join(rf"\x{{{a:x}}}-\x{{{b:x}}}" for a, b in zip(firsts, lasts, strict=True)) + "]"
