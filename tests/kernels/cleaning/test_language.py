import sys

import pyarrow as pa
import pytest

from sparkprep.errors import ParameterError, SparkPrepError
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.cleaning.language import NAMES, DetectLanguage, FilterLanguage, standard
from sparkprep.kernels.column import Column
from tests.kernels.support import layouts, run

TEXTS = {
    "I am still waiting for my new card to arrive.": "en",
    "Wo ist\0meine neue\x85Karte\uffffgeblieben?\U0010ffff": "de",
    "אני עדיין מחכה לכרטיס החדש שלי שיגיע בדואר": "he",
    "我還在等我的新卡，請問什麼時候會寄到？": "zh",
    "12:30": "und",
    "": "und",
    None: None,
}


@pytest.fixture
def cld2():
    return pytest.importorskip("pycld2")


def test_each_text_gets_its_standard_code(cld2):
    for column in layouts(list(TEXTS), pa.string()):
        assert run(DetectLanguage(input_col="text", output_col="out"), text=column)["out"] == list(
            TEXTS.values()
        )


@pytest.mark.parametrize("keep_unknown", [True, False])
def test_the_filter_keeps_its_languages_and_counts_the_unknown(cld2, keep_unknown):
    kernel = FilterLanguage(input_col="text", languages=["EN", "iw"], keep_unknown=keep_unknown)
    result = kernel.run(Batch({"text": pa.array(list(TEXTS))}, len(TEXTS)))
    assert result.repeats.tolist() == [1, 0, 1, 0] + [keep_unknown] * 3
    assert result.dropped["language"].tolist() == (result.repeats == 0).tolist()
    assert (result.notes, result.details[1]) == ({"language_unknown": 3}, "detected: de")


def test_messages_and_other_columns_are_read_as_one_text(cld2):
    kernel = DetectLanguage(input_col="a", other_cols=["b"], output_col="out", in_json=True)
    chat = '[{"role": "the user who is writing this", "content": "Wo ist meine neue Karte geblieben?"}]'
    assert run(kernel, a=[chat, "?"], b=["?", chat])["out"] == ["de", "de"]


def test_the_codes_are_the_librarys(cld2):
    codes = dict(cld2.LANGUAGES)
    assert {standard(codes[name]) for name in cld2.DETECTED_LANGUAGES} - {None} == set(NAMES)


@pytest.mark.parametrize(
    ("wrong", "near"),
    [("english", "en"), ("eng", "en"), ("pt-BR", "pt"), ("jp", "ja"), ("germn", "de"), ("", "..")],
)
def test_a_wrong_code_is_refused_with_the_nearest(wrong, near):
    with pytest.raises(ParameterError, match=f"The nearest is '{near}"):
        FilterLanguage(input_col="text", languages=["en", wrong]).describe({"text": Column(pa.string())})


def test_only_a_row_asks_for_the_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycld2", None)
    kernel = FilterLanguage(input_col="text", languages=["en"])
    assert kernel.describe({"text": Column(pa.string())}) == {}
    with pytest.raises(SparkPrepError, match="pip install pycld2"):
        run(kernel, text=["Hello"])
