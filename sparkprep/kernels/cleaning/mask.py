"""Replace personal data with fixed placeholders.

>>> Mask(input_col="text", output_col="text").hidden(pa.array(["josé@example.fr, +44 20 7946 0958"]))[0].as_py()
'[EMAIL], [PHONE]'
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from configparser import ConfigParser
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.nested_text import edited, joined_with, split_at_matches
from sparkprep.columnar.ragged import holding
from sparkprep.kernels.text_steps import TextEditor, each, on_lines, on_rows, where
from sparkprep.options import setting

# Visa; Mastercard and Mir; American Express; Diners Club; JCB; Discover, UnionPay and Maestro.
_CARD = re.compile(
    r"4\d{15}(\d{3})?|(5\d|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}(\d\d)?|35\d{14}|6\d{15}(\d{3})?"
)
_DOUBLED = str.maketrans("0123456789", "0246813579")

_COUNTRIES = """
AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BI27 BR29 BY28 CH21 CR22 CY28 CZ24 DE22 DJ27 DK18 DO28 EE20 EG29
ES24 FI18 FK18 FO18 FR27 GB22 GE22 GI23 GL18 GR27 GT28 HN28 HR21 HU28 IE22 IL23 IQ23 IS26 IT27 JO30 KW30 KZ20
LB28 LC32 LI21 LT20 LU20 LV21 LY25 MC27 MD24 ME22 MK19 MN20 MR27 MT31 MU30 NI28 NL18 NO15 OM23 PK24 PL28 PS29
PT25 QA29 RO24 RS22 RU33 SA24 SC31 SD18 SE24 SI19 SK24 SM27 SO23 ST25 SV28 TL23 TN24 TR26 UA29 VA22 VG24 XK20
YE30
"""
IBAN_LENGTHS = {country[:2]: int(country[2:]) for country in _COUNTRIES.split()}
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
    line: str | None = None  # Its line must match this,
    not_line: str | None = None  # and not this.


def _section(name: str, keys: Sequence[str]) -> dict[str, str]:
    return {key: _FILE[name][key].replace("\n", "") for key in keys if key in _FILE[name]}


_FILE = ConfigParser()
_FILE.read_string((files(__package__) / "shapes.ini").read_text("utf-8"))
_PRIVATE_KEY, *_SHAPES = (
    PersonalShape(name.split()[0], **_section(name, PersonalShape._fields)) for name in _FILE.sections()[1:]
)
_SIGNS = _section("signs", [shape.kind for shape in _SHAPES])
_SIGN = "|".join(_SIGNS.values())
_CHECKS = {"card": is_card, "iban": is_iban}  # For a candidate that is a run of groups.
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
    secret: bool = setting("Whether API keys, tokens and private keys become `[SECRET]`.", True)

    def edit(self, texts: pa.Array, notes: Counter[str]) -> pa.Array:
        def mask(some: pa.Array) -> pa.Array:
            if self.secret:
                some = on_rows(some, "-----BEGIN", partial(_masked, shape=_PRIVATE_KEY, notes=notes))
            return on_lines(some, _SIGN, partial(self._mask, notes=notes, rounds=_ROUNDS))

        return on_rows(texts.cast(pa.string()), _SIGN, mask)

    def hidden(self, texts: pa.Array) -> pa.Array:
        """Bytes that are not UTF-8 become U+FFFD. A text may be a raw line of JSON, whole or broken."""
        mask = partial(self.edit, notes=Counter())
        made = edited(_valid(texts), mask, in_json=True)
        # Mask again as plain text, to reach JSON keys and numbers. The "n" of \n must not join the next word.
        made = mask(pc.replace_substring_regex(made, _ESCAPE, "\\0\n"))
        return pc.replace_substring_regex(made, f"({_ESCAPE})\n", r"\1").cast(texts.type)

    def _mask(self, lines: pa.Array, notes: Counter[str], rounds: int) -> pa.Array:
        made = lines
        for shape in _SHAPES:
            if getattr(self, shape.kind):
                made = on_rows(made, _SIGNS[shape.kind], partial(_masked, shape=shape, notes=notes))
        if rounds == 1:
            return made
        # A rejected candidate may have hidden a real match, which is found once its neighbour is masked.
        again = partial(on_rows, pattern=_SIGN, edit=partial(self._mask, notes=notes, rounds=rounds - 1))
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
        if pattern and len(places):
            places = places[holding(parts.take(places + step), pattern) == wanted]
    for pattern, wanted in ((shape.line, True), (shape.not_line, False)):
        if pattern and len(places):
            lines = np.searchsorted(rows.offsets, places, side="right") - 1
            places = places[holding(texts, pattern)[lines] == wanted]
    if not len(places):
        return texts
    placeholder = f"[{shape.kind.upper()}]"
    if check := _CHECKS.get(shape.kind):
        new = each(partial(masked_groups, is_valid=check, placeholder=placeholder))(parts.take(places))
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
