"""Replace personal data with fixed placeholders.

>>> Mask(input_col="text", output_col="text").hidden(pa.array(["josé@example.fr, +44 20 7946 0958"]))[0].as_py()
'[EMAIL], [PHONE]'
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.nested_text import edited, joined_with, split_at_matches
from sparkprep.columnar.ragged import to_numpy
from sparkprep.kernels.text_steps import TextEditor, each, matches, on_lines, on_rows, where
from sparkprep.options import setting

# Visa; Mastercard and Mir; American Express; Diners Club; JCB; Discover, UnionPay and Maestro.
_CARD = re.compile(
    r"4\d{15}(\d{3})?|(5\d|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}(\d\d)?|35\d{14}|6\d{15}(\d{3})?"
)
_DOUBLED = str.maketrans("0123456789", "0246813579")

_COUNTRIES_BY_LENGTH = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
IBAN_LENGTHS = {code: length for length, codes in _COUNTRIES_BY_LENGTH.items() for code in codes.split()}
_MOST_GROUPS = 9


def is_card(digits: str) -> bool:
    """
    >>> is_card("4111111111111111"), is_card("4111111111111112"), is_iban("GB82WEST12345698765432")
    (True, False, True)
    """
    if not _CARD.fullmatch(digits):
        return False
    return sum(map(int, digits[-1::-2] + digits[-2::-2].translate(_DOUBLED))) % 10 == 0


def is_iban(code: str) -> bool:
    if IBAN_LENGTHS.get(code[:2].upper()) != len(code) or not code[2:4].isdigit():
        return False
    return int("".join(str(int(character, 36)) for character in code[4:] + code[:4])) % 97 == 1


def masked_groups(run: str, is_valid: Callable[[str], bool], placeholder: str) -> str:
    """Mask each valid number in a run of groups, which may hold other numbers before and after it.

    >>> masked_groups("2024 4111 1111 1111 1111 123", is_card, "[CARD]")
    '2024 [CARD] 123'
    """
    parts = re.split(r"(\W)", run)  # Groups are at the even places.
    made, start = [], 0
    while start < len(parts):
        number, last = "", None
        for place in range(start, min(start + 2 * _MOST_GROUPS, len(parts)), 2):
            number += parts[place]
            if is_valid(number):
                last = place
                break
        made.append(parts[start] if last is None else placeholder)
        start = (start if last is None else last) + 2
        made += parts[start - 1 : start]
    return "".join(made)


class PersonalShape(NamedTuple):
    """`pattern` finds candidates. RE2 never backtracks and has no lookaround, so the other fields judge them."""

    kind: str
    pattern: str
    only: str | None = None  # The candidate must match this,
    unless: str | None = None  # and not this.
    after: str | None = None  # The text before it must end with this,
    not_after: str | None = None  # and not with this.
    not_before: str | None = None  # The text after it must not start with this.
    check: Callable[[str], bool] | None = None  # For a candidate that is a run of groups.


# Latin, Greek and Cyrillic. In a script without spaces, nothing would tell where the address starts.
_LETTER = r"A-Za-zÀ-ÖØ-öø-\x{24f}\x{300}-\x{52f}\x{1e00}-\x{1eff}\x{fffd}"
_EMAIL = rf"[{_LETTER}\d_][{_LETTER}\d_.%+'-]*@(?:[{_LETTER}\d][{_LETTER}\d-]*\.)+(?:xn--[a-z\d]+|[{_LETTER}]{{2,}})"
_SPACE = r" \x{a0}\x{2009}\x{202f}"
_DASH = r"\x{2010}-\x{2013}\-"
_GAP = f"[{_SPACE}{_DASH}]"
_BREAK = f"[{_SPACE}{_DASH}.]"

_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HEX = "[0-9a-fA-F]"
_GROUP = f"{_HEX}{{1,4}}"
# A short form must start as addresses in use do, since `a::b` and `x[100::2]` are code.
_IPV6 = (
    rf"\b(?:{_HEX}{{4}}(?::{_GROUP}){{7}}\b|(?:[23]{_HEX}{{3}}:{_GROUP}|(?i:fe80|f[cd]{_HEX}{{2}}|ff0{_HEX}))"
    rf"(?::{_GROUP}){{0,5}}::(?:{_GROUP}(?::{_GROUP}){{0,5}}\b)?)"
)
_VERSION = (
    r"(?i:\b(?:v|ver|versions?|release|build|firmware|section|clause|chapter)\b[.:=\x22' ]{0,4}|§ ?|[=<>~]=)"
)

_NEXT_DIGIT = rf"(?:{_BREAK}?\(?|\){_GAP}?|/)\d"
_INTERNATIONAL = rf"(?:\(\+|\+)(?:1(?:{_NEXT_DIGIT}){{10}}|[2-9](?:{_NEXT_DIGIT}){{8,14}})\b"
_AMERICAN = (
    rf"(?:\b1{_BREAK})?(?:\(\d{{3}}\){_GAP}?\d{{3}}{_BREAK}|\b\d{{3}}[{_DASH}./]\d{{3}}[{_DASH}.]"
    rf"|\b[2-9]\d\d[{_SPACE}]\d{{3}}{_GAP})\d{{4}}\b"
)
_NATIONAL = (
    rf"(?:\(0[1-9]\d{{0,3}}\){_GAP}?|\b0[1-9]\d{{0,3}}[{_SPACE}{_DASH}/])(?:\d{{3,4}}{_GAP}\d{{3,4}}|\d{{6,8}})\b"
    rf"|\b0[1-9](?:[{_SPACE}.]\d\d){{4}}\b"
)
_LABEL = (
    r"(?i:\b(?:tel|telephone|phone|mobile|cell|fax|whatsapp|call(?: me| us)?)"
    r"(?: (?:number|no|is|at|on)){0,2}[.:# ]{1,4})"
)
# A placeholder counts as the digits that it stands for, so masking again finds nothing new beside it.
_DIGIT = r"(?:\d|\[(?:PHONE|IP|CARD|IBAN)\])"

# A fast first test: every candidate of every shape contains a match of this.
SIGN = rf"@|\d{{3}}|\d(?:\D{{1,2}}\d\d?){{3}}|::|(?::{_GROUP}){{7}}|\d\d{_GAP}?[A-Za-z]{{4}}{_GAP}?[A-Za-z\d]{{4}}"

SHAPES = (
    PersonalShape(
        "email", _EMAIL, unless=r"(?i)^git@|\.(?:png|jpe?g|gif|svg|webp|avif|ico|pdf|css|js|json|html?)$"
    ),
    PersonalShape(
        "iban",
        rf"\b(?i:{'|'.join(IBAN_LENGTHS)})\d\d(?:{_GAP}?[A-Za-z\d]{{4}}){{2}}(?:{_GAP}?[A-Za-z\d]{{1,4}})+\b",
        check=is_iban,
    ),
    PersonalShape(
        "card",
        rf"\b(?:\d{{4}}(?:(?:{_GAP}\d{{4}}){{2,}}{_GAP}\d{{3,4}}|{_GAP}\d{{6}}{_GAP}\d{{4,5}})|[2-6]\d{{13,18}})\b",
        not_after=rf"{_DIGIT}\.|\+",
        check=is_card,
    ),
    PersonalShape("ip", _IPV6),
    PersonalShape(
        "ip",
        r"\b\d+(?:\.\d+){3,}\b",
        only=rf"^{_OCTET}(?:\.{_OCTET}){{3}}$",
        not_after=rf"{_DIGIT}\.|{_VERSION}",
    ),
    PersonalShape(
        "phone",
        f"{_INTERNATIONAL}|{_AMERICAN}|{_NATIONAL}",
        only=r"(?:\d\D*){9}",
        unless=r"^\+(?:[2-9]\d*|1\d+)\.\d+$|^\+\d{4}-\d\d-\d\d\b",  # A decimal, or a date in a diff.
        not_after=rf"{_DIGIT}[.-]?",
        not_before=rf"[.-]{_DIGIT}",
    ),
    PersonalShape(
        "phone",
        rf"\b\d(?:{_GAP}?\d){{6,14}}\b",
        unless=r"^(?:\d{4}-\d\d-\d\d|\d\d-\d\d-\d{4})\b",
        after=_LABEL,
        not_before=rf"[.-]{_DIGIT}",
    ),
)


_ESCAPE = r"\\[nrt]"
_ROUNDS = 4


@dataclass(frozen=True, kw_only=True)
class Mask(TextEditor):
    name = "PiiMasker"

    email: bool = setting("Whether e-mail addresses become `[EMAIL]`.", True)
    phone: bool = setting("Whether phone numbers become `[PHONE]`.", True)
    ip: bool = setting("Whether IP addresses become `[IP]`.", True)
    card: bool = setting("Whether payment card numbers become `[CARD]`.", True)
    iban: bool = setting("Whether IBANs become `[IBAN]`.", True)

    def edit(self, texts: pa.Array, notes: Counter[str]) -> pa.Array:
        return on_lines(texts.cast(pa.string()), SIGN, partial(self._mask, notes=notes, rounds=_ROUNDS))

    def hidden(self, texts: pa.Array) -> pa.Array:
        """Bytes that are not UTF-8 become U+FFFD. A text may be a raw line of JSON, whole or broken."""
        mask = partial(self.edit, notes=Counter())
        made = edited(_valid(texts), mask, in_json=True)
        # Mask again as plain text, to reach JSON keys and numbers. The "n" of \n must not join the next word.
        made = mask(pc.replace_substring_regex(made, _ESCAPE, "\\0\n"))
        return pc.replace_substring_regex(made, f"({_ESCAPE})\n", r"\1").cast(texts.type)

    def _mask(self, lines: pa.Array, notes: Counter[str], rounds: int) -> pa.Array:
        made = lines
        for shape in SHAPES:
            if getattr(self, shape.kind):
                made = on_rows(made, shape.pattern, partial(_masked, shape=shape, notes=notes))
        if rounds == 1:
            return made
        # A rejected candidate may have hidden a real match, which is found once its neighbour is masked.
        again = partial(on_rows, pattern=SIGN, edit=partial(self._mask, notes=notes, rounds=rounds - 1))
        return where(made, pc.not_equal(made, lines), again)


def _masked(texts: pa.Array, shape: PersonalShape, notes: Counter[str]) -> pa.Array:
    rows, places = split_at_matches(texts, shape.pattern)
    parts = rows.values
    for pattern, wanted, step in (
        (shape.only, True, 0),
        (shape.unless, False, 0),
        (shape.after and f"(?:{shape.after})$", True, -1),
        (shape.not_after and f"(?:{shape.not_after})$", False, -1),
        (shape.not_before and f"^(?:{shape.not_before})", False, 1),
    ):
        if pattern:
            places = places[to_numpy(matches(parts.take(places + step), pattern)) == wanted]
    if not len(places):
        return texts
    placeholder = f"[{shape.kind.upper()}]"
    if shape.check:
        new = each(partial(masked_groups, is_valid=shape.check, placeholder=placeholder))(parts.take(places))
    else:
        new = pa.repeat(placeholder, len(places))
    if count := pc.sum(pc.count_substring(new, placeholder)).as_py():
        notes[f"masked_{shape.kind}"] += count
    return joined_with(rows, places, new)


def _valid(texts: pa.Array) -> pa.Array:
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        raw = texts.cast(pa.large_binary()).to_pylist()
        return pa.array(
            [None if text is None else text.decode(errors="replace") for text in raw], pa.string()
        )
    return texts
