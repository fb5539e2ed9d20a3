"""Replace personal data with fixed placeholders.

>>> Mask(input_col="text", output_col="text").hidden(pa.array(["josé@example.fr, +44 20 7946 0958"]))[0].as_py()
'[EMAIL], [PHONE]'
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.nested_text import edited, joined_with, split_at_matches
from sparkprep.columnar.ragged import to_numpy
from sparkprep.kernels.cleaning.check_digits import masked_groups
from sparkprep.kernels.cleaning.narrowing import each, matches, on_lines, on_rows, where
from sparkprep.kernels.cleaning.personal_data import SHAPES, SIGN, Shape
from sparkprep.kernels.text_steps import TextEditor
from sparkprep.options import setting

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


def _masked(texts: pa.Array, shape: Shape, notes: Counter[str]) -> pa.Array:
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
