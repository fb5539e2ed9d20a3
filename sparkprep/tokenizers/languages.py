"""Where a multilingual translation model wants its language codes.

A `tokenizer.json` holds the special tokens of one side in one language. The rest is in transformers' classes.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import pyarrow.compute as pc

from sparkprep.errors import ParameterError, shorten
from sparkprep.tokenizers.pretrained import PretrainedTokenizer


class Family(NamedTuple):
    spelling: str  # Of its codes, as a regular expression.
    source: str  # The order of a side's parts.
    target: str
    usual: str  # The code of English, as an example.
    wraps: bool = False  # Whether the decoder starts with the target's last token, whatever the config says.


_FIRST, _LAST = "code text eos", "text eos code"
_MBART, _NLLB = r"[a-z]{2}_[A-Z]{2}", r"[a-z]{3}_[A-Z][a-z]{3}"
_FAMILIES = {
    "mbart50": Family(_MBART, _FIRST, _FIRST, "en_XX", wraps=True),
    "mbart": Family(_MBART, _LAST, _LAST, "en_XX", wraps=True),
    "nllb": Family(_NLLB, _FIRST, _FIRST, "eng_Latn"),
    "nllblegacy": Family(_NLLB, _LAST, _LAST, "eng_Latn"),
    "m2m100": Family(r"__[a-z]{2,3}__", _FIRST, _FIRST, "en"),
    "seamlessm4t": Family(r"__[a-z]{3}(_[A-Z][a-z]{3})?__", _FIRST, "eos code text eos", "eng"),
}


def may_have_codes(tokenizer: PretrainedTokenizer) -> bool:
    return bool(_codes(tokenizer, "|".join(family.spelling for family in _FAMILIES.values())))


@dataclass(frozen=True)
class Languages:
    family: Family
    codes: dict[str, int]  # Without the underscores that some models put around them.
    eos_id: int
    start_id: int | None  # The config's.
    saved: dict[str, str | None]  # The language that the tokenizer's files give each side.

    @classmethod
    def of(cls, tokenizer: PretrainedTokenizer, settings: Mapping[str, Any]) -> Languages | None:
        """`settings` are those of the files beside the `tokenizer.json`. None if the model takes no codes."""
        family, framed = _named_family(settings), None
        if family is None:
            family, framed = _framed_family(tokenizer)
        if family is None or tokenizer.eos_id is None or not (codes := _codes(tokenizer, family.spelling)):
            return None
        saved = {"source": settings.get("src_lang", framed), "target": settings.get("tgt_lang")}
        return cls(family, codes, tokenizer.eos_id, tokenizer.facts["start_id"], saved)

    def code(self, language: str, option: str) -> int:
        """The id of a language's code, or an error that blames `option` and names the nearest codes."""
        if (name := language.strip("_")) in self.codes:
            return self.codes[name]
        wanted = name.lower().replace("-", "_")
        stem = wanted.partition("_")[0]

        def likeness(code: str) -> tuple[bool, bool, float]:
            ratio = SequenceMatcher(None, wanted, code.lower()).ratio()
            return code.startswith(stem), code.startswith(stem[:2]), ratio

        nearest = ", ".join(sorted(self.codes, key=likeness, reverse=True)[:3])
        raise ParameterError(
            f"{option} {shorten(language)} is not one of the tokenizer's {len(self.codes)} language codes. "
            f"The nearest are {nearest}."
        )

    def marks(self, side: str, code: int) -> tuple[list[int], list[int]]:
        """The ids before and after a text of the "source" or "target" side."""
        ids = {"code": code, "eos": self.eos_id}
        before, after = (
            [ids[part] for part in half.split()] for half in getattr(self.family, side).split("text")
        )
        return before, after

    def decoder_start(self, code: int) -> int:
        if self.family.wraps:
            return self.marks("target", code)[1][-1]
        return self.eos_id if self.start_id is None else self.start_id


def _named_family(settings: Mapping[str, Any]) -> Family | None:
    """By the class that AutoTokenizer would load. NLLB's models are of M2M100's type, so that tells nothing."""
    by_type = {
        "mbart": "mbart",
        "nllb-moe": "nllb",
        "seamless_m4t": "seamlessm4t",
        "seamless_m4t_v2": "seamlessm4t",
    }
    name = str(settings.get("tokenizer_class", by_type.get(str(settings.get("model_type")), "")))
    name = re.sub("tokenizer(fast)?$", "", name.lower())
    return _FAMILIES.get("nllblegacy" if name == "nllb" and settings.get("legacy_behaviour") else name)


def _framed_family(tokenizer: PretrainedTokenizer) -> tuple[Family | None, str | None]:
    """By the code that the `tokenizer.json` puts beside a text. Gives that code too, if it is a source's."""
    before, after = tokenizer.frame().ids
    fitting = []
    for family in _FAMILIES.values():
        codes = _codes(tokenizer, family.spelling)
        names = {id_: name for name, id_ in codes.items()}
        parts = dict.fromkeys(names, "code") | {tokenizer.eos_id: "eos"}
        order = " ".join(
            [*(parts.get(id_, "?") for id_ in before), "text", *(parts.get(id_, "?") for id_ in after)]
        )
        if order in (family.source, family.target):
            code = next(names[id_] for id_ in (*before, *after) if id_ in names)
            fitting.append((family.usual in codes, family, code if order == family.source else None))
    return max(fitting, key=lambda each: each[0], default=(False, None, None))[1:]


def _codes(tokenizer: PretrainedTokenizer, spelling: str) -> dict[str, int]:
    words = tokenizer.table["token"]
    ordinary = words.filter(pc.match_substring_regex(words, f"^({spelling})$")).to_pylist()
    special = [token for token in tokenizer.facts["specials"] if re.fullmatch(spelling, token)]
    return {token.strip("_"): tokenizer[token] for token in sorted([*ordinary, *special])}
