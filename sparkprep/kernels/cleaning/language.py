"""Detect each text's language with CLD2, and filter rows by language."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import to_numpy
from sparkprep.errors import shorten
from sparkprep.kernels.base import Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.text_steps import TextReader, count_true, library, on_rows, where
from sparkprep.options import setting

UNKNOWN = "und"  # ISO 639's code for "undetermined".

# ISO 639-1, or three letters for a language that has no code there. With this list, a check needs no library.
_TABLE = """
aa:Afar ab:Abkhazian af:Afrikaans ak:Akan am:Amharic ar:Arabic as:Assamese ay:Aymara az:Azerbaijani
ba:Bashkir be:Belarusian bg:Bulgarian bh:Bihari bi:Bislama bn:Bengali bo:Tibetan br:Breton bs:Bosnian
ca:Catalan ceb:Cebuano chr:Cherokee co:Corsican crs:Seselwa cs:Czech cy:Welsh da:Danish de:German dv:Dhivehi
dz:Dzongkha el:Greek en:English eo:Esperanto es:Spanish et:Estonian eu:Basque fa:Persian fi:Finnish
fj:Fijian fo:Faroese fr:French fy:Frisian ga:Irish gd:Scots_Gaelic gl:Galician gn:Guarani gu:Gujarati
gv:Manx ha:Hausa haw:Hawaiian he:Hebrew hi:Hindi hmn:Hmong hr:Croatian ht:Haitian_Creole hu:Hungarian
hy:Armenian ia:Interlingua id:Indonesian ie:Interlingue ig:Igbo ik:Inupiak is:Icelandic it:Italian
iu:Inuktitut ja:Japanese jv:Javanese ka:Georgian kha:Khasi kk:Kazakh kl:Greenlandic km:Khmer kn:Kannada
ko:Korean ks:Kashmiri ku:Kurdish ky:Kyrgyz la:Latin lb:Luxembourgish lg:Ganda lif:Limbu ln:Lingala
lo:Laothian lt:Lithuanian lv:Latvian mfe:Mauritian_Creole mg:Malagasy mi:Maori mk:Macedonian ml:Malayalam
mn:Mongolian mr:Marathi ms:Malay mt:Maltese my:Burmese na:Nauru ne:Nepali nl:Dutch nn:Norwegian_N
no:Norwegian nr:Ndebele nso:Pedi ny:Nyanja oc:Occitan om:Oromo or:Oriya pa:Punjabi pl:Polish ps:Pashto
pt:Portuguese qu:Quechua rm:Rhaeto_Romance rn:Rundi ro:Romanian ru:Russian rw:Kinyarwanda sa:Sanskrit
sco:Scots sd:Sindhi sg:Sango si:Sinhalese sk:Slovak sl:Slovenian sm:Samoan sn:Shona so:Somali sq:Albanian
sr:Serbian ss:Siswant st:Sesotho su:Sundanese sv:Swedish sw:Swahili syr:Syriac ta:Tamil te:Telugu tg:Tajik
th:Thai ti:Tigrinya tk:Turkmen tl:Tagalog tlh:X_Klingon tn:Tswana to:Tonga tr:Turkish ts:Tsonga tt:Tatar
ug:Uighur uk:Ukrainian ur:Urdu uz:Uzbek ve:Venda vi:Vietnamese vo:Volapuk war:Waray_Philippines wo:Wolof
xh:Xhosa yi:Yiddish yo:Yoruba za:Zhuang zh:Chinese zu:Zulu
"""
NAMES = {code: name.replace("_", " ") for code, name in re.findall(r"(\w+):(\w+)", _TABLE)}

# Older codes, and those of languages that the detector does not tell from another.
_ALIASES = {
    "iw": "he",
    "jw": "jv",
    "in": "id",
    "ji": "yi",
    "mo": "ro",
    "nb": "no",
    "tw": "ak",
    "fil": "tl",
    "zh-hant": "zh",
}
# Country codes and three-letter codes for which the closest spelling would be the wrong suggestion.
_MISTAKEN = """
jp:ja cn:zh kr:ko gr:el cz:cs dk:da se:sv ua:uk vn:vi us:en gb:en
jpn:ja zho:zh deu:de fra:fr nld:nl ces:cs
"""
_MISTAKES = dict(re.findall(r"(\w+):(\w+)", _MISTAKEN))


def standard(code: str) -> str | None:
    """
    >>> standard("EN"), standard("iw"), standard("zh-Hant"), standard("english"), nearest("english")
    ('en', 'he', 'zh', None, 'en')
    """
    code = _ALIASES.get(code.lower(), code.lower())
    return code if code in NAMES else None


def nearest(wrong: str) -> str:
    word = re.split("[-_]", wrong.strip().lower())[0]
    if known := standard(word) or _MISTAKES.get(word):
        return known
    codes = {name.lower(): code for code, name in NAMES.items()}
    begun = [name for name in codes if len(word) > 2 and name.startswith(word)]
    codes |= {code: code for code in NAMES}
    return codes[(begun or get_close_matches(word, codes, 1, 0))[0]]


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
    changes_rows = True

    languages: Sequence[str] = setting("ISO 639-1 codes of the languages to keep, such as `en`.")
    keep_unknown: bool = setting("Whether to keep a text whose language cannot be detected.", True)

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
        wanted = [standard(code) for code in self.languages]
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
