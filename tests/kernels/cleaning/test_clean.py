import html
import re
import sys
import time
import unicodedata
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkprep.errors import InputError, SparkPrepError
from sparkprep.kernels.cleaning.clean import Clean
from tests.kernels.support import layouts, run

PIECES = [
    *"ae \t\n\r\0\x0c\x1f\x7f\xa0\xad\u0301\u200b\u200d\u2028\ufeff\u212bก한ﬁ",
    "  ",
    "\n\n",
    "\u1112\u1161",
]


def texts_of(pieces):
    return st.lists(
        st.none() | st.lists(st.sampled_from(pieces), max_size=12).map("".join), min_size=1, max_size=12
    )


def clean(texts, notes=None, **options):
    kernel = Clean(input_col="text", output_col="text", **{"find_code": True} | options)
    return kernel.edit(pa.array(texts, pa.string()), Counter() if notes is None else notes).to_pylist()


def plain(text, form):
    while text is not None:
        before = text
        text = re.sub("\r\n|[\r\x0c\u2028]", "\n", text)
        text = re.sub("(?<![ก\u200b])\u200b+", "", re.sub("[\0\x7f\xad\ufeff]", "", text))
        text = unicodedata.normalize(form, text).replace("\xa0", " ").replace("\x1f", " ")
        lines = [re.sub(r"(?<=[^ \t])[ \t]{2,}", " ", line.rstrip(" \t")) for line in text.split("\n")]
        text = re.sub("\n{3,}", "\n\n", "\n".join(lines)).strip("\n")
        text = text if "\n" in text else text.lstrip(" \t")
        if text == before:
            break
    return text


@given(texts_of(PIECES), st.sampled_from(["NFC", "NFKC", "NFD"]))
def test_equals_a_plain_loop(texts, form):
    kernel = Clean(input_col="text", output_col="out", mojibake=False, unicode_form=form)
    for column in layouts(texts, pa.string()):
        assert run(kernel, text=column)["out"] == [plain(text, form) for text in texts]


@settings(max_examples=100)
@given(
    texts_of(
        [
            *PIECES,
            "&",
            "amp;",
            "lt;",
            "&#13;",
            "&nbsp;",
            "Ã",
            "©",
            "Â",
            "â€",
            "™",
            "\x85",
            "```",
            "`",
            "x=1",
            "</p>",
        ]
    )
)
def test_cleaning_again_changes_nothing(texts):
    once, notes = clean(texts), Counter()
    assert (clean(once, notes), notes) == (once, {})


@pytest.mark.parametrize(
    ("option", "note", "dirty", "cleaned"),
    [
        ("mojibake", "mojibake", "fine é\nIt’s a cafÃ©", "fine é\nIt’s a café"),
        ("entities", "entities", "R&amp;amp;D &#233; ?a=1&copy=2", "R&D é ?a=1&copy=2"),
        ("line_ends", "line_ends", "a\r\nb\rc\u2028d", "a\nb\nc\nd"),
        ("controls", "controls", "\ufeff\x1b[31mre\xadd\x1b[0m\0", "red"),
        ("unicode_form", "unicode", "e\u0301 x²", "é x²"),
        ("spaces", "spaces", "\n  a  b \n\n\n\n\tc\xa0d\n", "  a b\n\n\tc d"),
    ],
)
def test_each_kind_is_counted_and_can_be_switched_off(option, note, dirty, cleaned):
    notes = Counter()
    assert clean([dirty, "fine", None, dirty], notes) == [cleaned, "fine", None, cleaned]
    assert notes == {f"cleaned_{note}": 2}
    assert clean([dirty], **{option: None if option == "unicode_form" else False}) == [dirty]


@pytest.mark.parametrize(
    "text",
    [
        "👨\u200d👩\u200d👧 ❤\ufe0f",
        "می\u200cخواهم \u200fשלום",
        "ភាសា\u200bខ្មែរ",
        "\u3000日本語（ＡＢＣ）",
        "“L’été” — NÃO, її «ещё»",
        "def f():\n    if x:\n\t\treturn 1\ta",
        'Try:\n```python\nx = "  &lt;"  # two\n\n\ny = 1\n```\nDone.',
    ],
)
def test_good_text_stays(text):
    assert clean([text]) == [text]


@pytest.mark.parametrize(
    "text",
    [
        'def quote(s):\n    return s.replace("<", "&lt;")\n\n\nGAP = "a    b"\n',
        'const gap = "a   e\u0301";\nconsole.log(`&amp;  ${gap}`);\n',
        '#include <stdio.h>\n\n/* Two  spaces. */\nint main() {\n  puts("&gt;");\n}\n',
        "#!/bin/sh\nls  -l\n",
        "SELECT a,  b FROM t\nWHERE c = '&amp;'\n",
        '{"a":"b  &amp; c"}',
        "steps:\n  - name: a  b\n    run: echo &amp;\n",
        "<p>Write &lt;b&gt;  for bold.</p>\n",
        '<?xml version="1.0"?>\n<a b="&quot;"/>',
        "Write `&lt;` or ``a ` &gt;  b``.",
        "~~~\na  &lt;\n~~~",
        "Why does &amp; show up in my HTML?",
        "| a   | b |\n|-----|---|",
    ],
)
def test_code_and_markup_stay(text):
    assert clean([text, "a  b"]) == [text, "a b"]


@pytest.mark.parametrize(
    "code", ["`a  &lt;`", "\n```html\n<p>a  &lt;</p>\n```\n", '\nx = "a  &lt;"\n', "\n| a  | &lt; |\n"]
)
def test_the_prose_around_code_is_cleaned(code):
    gap = "" if "\n" in code else "  "
    text = f"Fish  &amp; chips;\nsee (below){gap}{code}{gap}R&amp;D  too.<br />  \n"
    assert clean([text]) == [f"Fish & chips;\nsee (below){gap[:1]}{code}{gap[:1]}R&D too.<br />"]


def test_a_plan_without_find_code_keeps_only_fenced_code():
    kernel = Clean(input_col="text", output_col="text")
    assert run(kernel, text=["`&lt;` ```&lt;```  a"])["text"] == ["`<` ```&lt;```  a"]


@pytest.mark.parametrize("form", ["NFC", "NFKC", "NFD"])
@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73\u0f71", "\uff9e\u0301\u0316", "\u0344!\u0323"])
def test_a_long_run_of_marks_is_normalized_in_linear_time(marks, form):
    text = f"a{marks * 600} e{marks}"
    assert clean([text], unicode_form=form) == [unicodedata.normalize(form, text)]
    start = time.process_time()
    clean(["a" + marks * 60_000], unicode_form=form)
    assert time.process_time() - start < 3


def test_a_row_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("sparkprep.kernels.text_steps.MAX_ROW_BYTES", 1 << 20)
    with pytest.raises(InputError, match=r"row 1: .* over 1 MiB"):
        run(Clean(input_col="text", output_col="text"), text=["a", "word " * 300_000])


def test_fenced_code_is_cleaned_on_request():
    assert clean(["a  b```c  &lt;```"], keep_code=False) == ["a b```c <```"]


@pytest.mark.parametrize(
    "encoding", ["latin-1", "sloppy-cp1252", "sloppy-cp1250", "sloppy-cp1251", "macroman", "cp437"]
)
def test_the_quick_test_finds_what_ftfy_repairs(encoding):
    ftfy = pytest.importorskip("ftfy")
    texts = ["It’s “fine”", "Grüße aus Köln", "déjà vu", "Привет, мир"]
    broken = [text.encode().decode(encoding) for text in texts]
    assert clean(broken) == clean([ftfy.fix_encoding(text) for text in broken]) != broken


def test_a_very_long_line_is_repaired_too():
    assert clean(["Yes. " * 20_000 + "A cafÃ©. R&amp;D"]) == ["Yes. " * 20_000 + "A café. R&D"]


def test_entities_are_those_of_html():
    text = "&lt;p&gt; &eacute;&#x1F600;&mdash;&quot;"
    assert clean([text]) == [html.unescape(text)]


def test_only_a_row_that_needs_ftfy_asks_for_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ftfy", None)
    assert clean(["“déjà”  vu & 日本語 Привет"]) == ["“déjà” vu & 日本語 Привет"]
    with pytest.raises(SparkPrepError, match="pip install ftfy"):
        clean(["cafÃ©"])
