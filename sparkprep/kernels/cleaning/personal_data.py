"""What personal data looks like. The patterns are RE2's, which never backtracks."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from sparkprep.kernels.cleaning.check_digits import IBAN_LENGTHS, is_card, is_iban


class Shape(NamedTuple):
    """`pattern` finds candidates. RE2 has no lookaround, so the other fields accept or reject each one."""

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
    Shape("email", _EMAIL, unless=r"(?i)^git@|\.(?:png|jpe?g|gif|svg|webp|avif|ico|pdf|css|js|json|html?)$"),
    Shape(
        "iban",
        rf"\b(?i:{'|'.join(IBAN_LENGTHS)})\d\d(?:{_GAP}?[A-Za-z\d]{{4}}){{2}}(?:{_GAP}?[A-Za-z\d]{{1,4}})+\b",
        check=is_iban,
    ),
    Shape(
        "card",
        rf"\b(?:\d{{4}}(?:(?:{_GAP}\d{{4}}){{2,}}{_GAP}\d{{3,4}}|{_GAP}\d{{6}}{_GAP}\d{{4,5}})|[2-6]\d{{13,18}})\b",
        not_after=rf"{_DIGIT}\.|\+",
        check=is_card,
    ),
    Shape("ip", _IPV6),
    Shape(
        "ip",
        r"\b\d+(?:\.\d+){3,}\b",
        only=rf"^{_OCTET}(?:\.{_OCTET}){{3}}$",
        not_after=rf"{_DIGIT}\.|{_VERSION}",
    ),
    Shape(
        "phone",
        f"{_INTERNATIONAL}|{_AMERICAN}|{_NATIONAL}",
        only=r"(?:\d\D*){9}",
        unless=r"^\+(?:[2-9]\d*|1\d+)\.\d+$|^\+\d{4}-\d\d-\d\d\b",  # A decimal, or a date in a diff.
        not_after=rf"{_DIGIT}[.-]?",
        not_before=rf"[.-]{_DIGIT}",
    ),
    Shape(
        "phone",
        rf"\b\d(?:{_GAP}?\d){{6,14}}\b",
        unless=r"^(?:\d{4}-\d\d-\d\d|\d\d-\d\d-\d{4})\b",
        after=_LABEL,
        not_before=rf"[.-]{_DIGIT}",
    ),
)
