"""The languages that can be told apart. They are listed here so that checking a code needs no library.

>>> standard("EN"), standard("iw"), standard("zh-Hant"), standard("english"), nearest("english")
('en', 'he', 'zh', None, 'en')
"""

from __future__ import annotations

import re
from difflib import get_close_matches

UNKNOWN = "und"  # ISO 639's code for "undetermined".

# ISO 639-1, or three letters for a language that has no code there.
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
