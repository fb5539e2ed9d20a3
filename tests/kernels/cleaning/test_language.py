import sys

import pyarrow as pa
import pytest

from sparkprep.errors import ParameterError, SparkPrepError
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.cleaning.language import DetectLanguage, FilterLanguage, _detector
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


pytest.importorskip("py3langid", minversion="0.4")


def test_each_text_gets_its_standard_code():
    for column in layouts(list(TEXTS), pa.string()):
        assert run(DetectLanguage(input_col="text", output_col="out"), text=column)["out"] == list(
            TEXTS.values()
        )


@pytest.mark.parametrize("keep_unknown", [True, False])
def test_the_filter_keeps_its_languages_and_counts_the_unknown(keep_unknown):
    kernel = FilterLanguage(input_col="text", languages=["EN", "iw"], keep_unknown=keep_unknown)
    result = kernel.run(Batch({"text": pa.array(list(TEXTS))}, len(TEXTS)))
    assert result.repeats.tolist() == [1, 0, 1, 0] + [keep_unknown] * 3
    assert result.dropped["language"].tolist() == (result.repeats == 0).tolist()
    assert (result.notes, result.details[1]) == ({"language_unknown": 3}, "detected: de")


def test_messages_and_other_columns_are_read_as_one_text():
    kernel = DetectLanguage(input_col="a", other_cols=["b"], output_col="out", in_json=True)
    chat = '[{"role": "the user who is writing this", "content": "Wo ist meine neue Karte geblieben?"}]'
    assert run(kernel, a=[chat, "?"], b=["?", chat])["out"] == ["de", "de"]


@pytest.mark.parametrize("page", ["ⴰⵣⵓⵍ ⴼⵍⵍⴰⵡⵏ ⵎⴰⵏⵉⴽ ", "ᏣᎳᎩ ᎦᏬᏂᎯᏍᏗ ", "ߒߞߏ ߞߊ߲ ", "𞤀𞤣𞤤𞤢𞤥 𞤆𞤵𞤤𞤢𞤪 "])
def test_a_page_in_a_script_without_a_language_is_dropped(page):
    texts = ["Home | About us\n" + page * 200, f"The sign over the door of the school said {page}"]
    result = FilterLanguage(input_col="text", languages=["en"]).run(Batch({"text": pa.array(texts)}, 2))
    assert (result.repeats.tolist(), result.details) == ([0, 1], {0: "detected: mis"})


def test_a_header_does_not_decide():
    page = "Please accept our cookies. " * 40 + "Wo ist meine neue Karte geblieben? " * 400
    assert run(DetectLanguage(input_col="text", output_col="out"), text=[page])["out"] == ["de"]


@pytest.mark.parametrize("wrong", ["english", "pt-BR", "jp", "und", ""])
def test_a_wrong_code_is_refused_with_the_right_ones(wrong):
    with pytest.raises(ParameterError, match=r"The codes are .* en, .* ja, "):
        FilterLanguage(input_col="text", languages=["en", wrong]).describe({"text": Column(pa.string())})


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "py3langid", None)
    _detector.cache_clear()
    with pytest.raises(SparkPrepError, match="pip install py3langid"):
        run(FilterLanguage(input_col="text", languages=["en"]), text=["Hello"])
