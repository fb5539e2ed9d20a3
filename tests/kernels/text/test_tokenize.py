import re
import sys
import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep.columnar.characters import MARK, SPACE, SYMBOL, WORD, classes
from sparkprep.errors import InputError, ParameterError
from sparkprep.kernels.text import tokenize
from sparkprep.kernels.text.tokenize import Tokenize
from tests.kernels.support import layouts, run

ASCII = "abZ9_  \t\n\x1c\0'.@[`{"
ALPHABETS = [ASCII, ASCII + "éß×÷«’\xa0\x85\u2028", ASCII + "ÉЖकि\u0301\u0301中。\u3000😀\U0001f3fd\u200d"]


def kind(character):
    category = unicodedata.category(character)
    if character.isspace():
        return SPACE
    if category[0] == "M" or character in "\xad\u200c\u200d" or "\U0001f3fb" <= character <= "\U0001f3ff":
        return MARK
    return SYMBOL if character != "_" and (category[0] in "PS" or category in ("Cc", "Cf")) else WORD


def split_at_punctuation(text, alone=""):
    tokens = []
    for chunk in text.split():
        last = None
        for character in chunk:
            this = SYMBOL if character in alone else kind(character)
            if last is not None and (this == MARK or this == last == WORD):
                tokens[-1] += character
            else:
                tokens.append(character)
                last = SYMBOL if this == SYMBOL else WORD
    return tokens


LOOPS = {"whitespace": str.split, "punctuation": split_at_punctuation, "char": list}
LOOPS["unspaced"] = lambda text: split_at_punctuation(text, alone="中")


def tokens(text, **options):
    return run(Tokenize(input_col="text", output_col="words", **options), text=text)["words"]


@pytest.mark.parametrize("mode", LOOPS)
@pytest.mark.parametrize("lowercase", [False, True])
@given(texts=st.sampled_from(ALPHABETS).flatmap(lambda a: st.lists(st.text(a, max_size=14), min_size=12)))
def test_tokens_equal_a_loop(mode, lowercase, texts):
    expected = [LOOPS[mode](text.lower() if lowercase else text) for text in texts]
    for array in layouts([None, *texts], pa.string()):
        assert tokens(array, mode=mode, lowercase=lowercase) == [None, *expected]


@pytest.mark.parametrize("mode", LOOPS)
@given(texts=st.lists(st.text(ALPHABETS[2], min_size=20, max_size=40), min_size=1, max_size=4))
def test_a_huge_row_gives_the_same_tokens(mode, monkeypatch, texts):
    monkeypatch.setattr(tokenize, "_HUGE", 7)
    assert tokens(texts, mode=mode) == [LOOPS[mode](text) for text in texts]


def test_whitespace_is_what_python_splits_on_and_gives_no_empty_token():
    spaces = [chr(code) for code in range(sys.maxunicode + 1) if chr(code).isspace()]
    assert [chr(code) for code in (classes() == SPACE).nonzero()[0]] == spaces
    assert tokens([f"{space}a{space}{space}b{space}" for space in spaces]) == [["a", "b"]] * len(spaces)


def test_the_table_of_characters_agrees_with_unicode():
    # Later versions of Unicode add characters, so only those that the oldest one had are compared.
    known = [chr(code) for code in range(0x10000) if unicodedata.ucd_3_2_0.category(chr(code)) != "Cn"]
    table = classes()
    assert [character for character in known if table[ord(character)] != kind(character)] == []


def test_combining_marks_stay_in_their_word():
    assert tokens(["हिन्दी भाषा।", "น้ำดื่ม, ที่นี่"], mode="punctuation") == [
        ["हिन्दी", "भाषा", "।"],
        ["น้ำดื่ม", ",", "ที่นี่"],
    ]


def test_lowercasing_is_arrows_whatever_else_is_in_the_batch():
    assert tokens(["ΟΔΟΣ İ"], lowercase=True) == [["οδοσ", "i"]]
    text = "".join(map(chr, [*range(0xC0), *range(0xE0, 0x100), *range(0x2000, 0x2100)]))
    assert tokens([text], lowercase=True) == tokens([text, "Ж"], lowercase=True)[:1]


@pytest.mark.parametrize("mode", LOOPS)
def test_null_and_empty_texts_keep_their_rows(mode):
    assert tokens(pa.array([None, ""], pa.string()), mode=mode) == [None, []]


@pytest.mark.parametrize("raw", [[b"ok", b"caf\xe9"], [b"", b"\xc3", b"\xa9"], [None, b"\xed\xa0\x80"]])
def test_invalid_utf8_names_its_row(raw):
    with pytest.raises(InputError, match="row 1: WordTokenizer: the text is not valid UTF-8"):
        tokens(pa.array(raw).view(pa.string()))


def test_each_character_of_an_unspaced_script_is_a_word():
    assert tokens(["我用iPhone 15。カード", "น้ำ ๑๒ 한국어"], mode="unspaced") == [
        ["我", "用", "iPhone", "15", "。", "カ", "ー", "ド"],
        ["น้", "ำ", "๑๒", "한국어"],
    ]


@pytest.mark.parametrize("pattern", [r"(?u)\b\w\w+\b", r"(a|é)(b)?|\d*", r"(?<=\.)\S|^."])
@given(texts=st.lists(st.text(ALPHABETS[2], max_size=14), min_size=6), lowercase=st.booleans())
def test_the_regex_mode_gives_each_whole_match_that_is_not_empty(pattern, texts, lowercase):
    expected = [[m[0] for m in re.finditer(pattern, t.lower() if lowercase else t) if m[0]] for t in texts]
    for array in layouts([None, *texts], pa.string()):
        assert tokens(array, mode="regex", pattern=pattern, lowercase=lowercase) == [None, *expected]


def split_around_whole_tokens(text, whole, split):
    def in_a_word(at):
        return 0 < at < len(text) and all(kind(c) == WORD and c != "中" for c in text[at - 1 : at + 1])

    found, done = [], 0
    for match in re.finditer("|".join(map(re.escape, sorted(whole, key=len, reverse=True))), text):
        if not in_a_word(match.start()) and not in_a_word(match.end()):
            found += [*split(text[done : match.start()]), match[0]]
            done = match.end()
    return found + split(text[done:])


@pytest.mark.parametrize("mode", [*LOOPS, "regex"])
@given(st.lists(st.lists(st.sampled_from(["<unk>", "c++", "é.", "a", "a b", " ", ".", "中"])).map("".join)))
def test_whole_tokens_equal_a_loop(mode, texts):
    whole = ["<unk>", "c++", "é.", "a", "a b"]
    pattern, split = (r"\w+", re.compile(r"\w+").findall) if mode == "regex" else (None, LOOPS[mode])
    expected = [split_around_whole_tokens(text, whole, split) for text in texts]
    for array in layouts([None, *texts], pa.string()):
        assert tokens(array, mode=mode, pattern=pattern, whole_tokens=whole) == [None, *expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See (https://a.org/B_(c)?d=1).", "see ( https://a.org/b_(c)?d=1 ) ."),
        ("WWW.a.org, ana.b+c@mail.a.org.", "www.a.org , ana.b+c@mail.a.org ."),
        ("$1,000.50, 1.5kg or v1.2", "$ 1,000.50 , 1.5kg or v1 . 2"),
        ("价3.5元http://a.cn/x好", "价 3.5 元 http://a.cn/x 好"),
        ("A<unk>,<UNK>", "a <UNK> , <UNK>"),
    ],
)
def test_urls_addresses_and_numbers_stay_whole_and_a_whole_token_keeps_its_spelling(text, expected):
    whole = {"whole_tokens": ["<UNK>"], "whole_kinds": ["number", "url", "email"]}
    assert tokens([text], mode="unspaced", lowercase=True, **whole) == [expected.split()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "regex"}, "needs a pattern"),
        ({"pattern": "a"}, "Set mode='regex'"),
        ({"mode": "regex", "pattern": "("}, "is not a regular expression"),
        ({"whole_tokens": [""]}, "an empty string"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(ParameterError, match=message):
        tokens(["a"], **options)
