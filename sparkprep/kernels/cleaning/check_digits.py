"""Recognize card numbers and IBANs by their check digits.

>>> is_card("4111111111111111"), is_card("4111111111111112"), is_iban("GB82WEST12345698765432")
(True, False, True)
"""

from __future__ import annotations

import re
from collections.abc import Callable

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
