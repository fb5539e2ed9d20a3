import re

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep.kernels.text.whole_texts import SplitSentences
from tests.kernels.support import layouts, run

STEP = SplitSentences(input_col="text", output_col="sentence")
STOPS = {"end.", "What?", 'Go!"', "I.", "No.", "3."}
OTHERS = ["The", "cat", "and,", "Mr.", "(Dr.", "J.", "U.S.", "5", '"so', "Élan", "élan"]


def sentences(text):
    found = []
    for paragraph in re.split(r"\n\s*\n", text):
        previous = None
        for word in paragraph.split():
            goes_on = word.lstrip('"(')[0].islower() or (previous == "No." and word[0].isdigit())
            if previous is None or (previous in STOPS and not goes_on):
                found.append(word)
            else:
                found[-1] += " " + word
            previous = word
    return found


GAPS = st.sampled_from([" "] * 6 + ["\n", "\r\n", "\n\n", "\r\n \r\n"])
SPACED_WORDS = st.tuples(GAPS, st.sampled_from([*sorted(STOPS), *OTHERS])).map("".join)
TEXTS = st.tuples(st.lists(SPACED_WORDS, max_size=12).map("".join), GAPS).map("".join)


@given(st.lists(TEXTS, min_size=8, max_size=8))
def test_sentences_equal_a_loop(texts):
    expected = [(row, sentence) for row, text in enumerate(texts, 1) for sentence in sentences(text)]
    for array in layouts([None, *texts], pa.string()):
        output = run(STEP, row=range(9), text=array)
        assert list(zip(output["row"], output["sentence"], strict=True)) == expected


@pytest.mark.parametrize(
    "expected",
    [
        ["It cost 3.50 on Jan. 5, e.g. in St. Louis.", "Then it rose."],
        ["“Stop!” she said.", "“Why?”", "Nobody knew…", "Yes."],
        ["今日は晴れ。", "「本当？」", "はい"],
        ["यह घर है।", "वह नदी है।"],
    ],
)
def test_prose_is_split_where_a_reader_would(expected):
    assert run(STEP, text=[" ".join(expected)])["sentence"] == expected


def test_chinese_needs_no_space_and_abbreviations_can_be_given():
    assert run(STEP, text=["你好。再见！"])["sentence"] == ["你好。", "再见！"]
    step = SplitSentences(input_col="text", output_col="sentence", abbreviations=["Hr."])
    assert run(step, text=["Hr. Meier kam. Er ging."])["sentence"] == ["Hr. Meier kam.", "Er ging."]


def test_texts_with_no_words_give_no_sentence():
    assert run(STEP, text=["", " \n\n ", None])["sentence"] == []
