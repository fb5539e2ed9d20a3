import random
import subprocess
import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from sparkprep.analysis.wording import REASONS
from sparkprep.errors import ParameterError
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.quality import filter as measures
from sparkprep.kernels.quality import text as parts
from sparkprep.kernels.quality.counts import first_places
from sparkprep.kernels.quality.filter import Quality
from sparkprep.quality_rules import RULE_SETS, THRESHOLDS, checked
from tests.kernels.quality.plain_quality import measured
from tests.kernels.support import layouts, run

ALL = ["fineweb", "c4", "gopher"]
SHORT = (
    'the the, (of and The cat sat. ran! Mr. é naïve 12 3.5 # a#b ... so.... … - • _ { [1] [edit] x[] [a] "'
)
ODD = ["said.”", "你好", "的。", "は", "e.g.", "w" * 12, "\0"]
PIECES = [*SHORT.split(), *ODD, "JavaScript", "Lorem Ipsum", "uses cookies", "Terms of Use"]
GAPS = (
    [" "] * 12
    + ["\n"] * 3
    + ["", "  ", "\r\n", "\n\n", " \n \n", "\t", "\xa0", "\u3000", "\x1c", "\x85", "\r"]
)
GOOD = (
    "The river rose through the night, and by morning it had covered the lower meadow.\n"
    "Farmers moved their sheep to higher ground before anyone thought of breakfast.\n"
    "A neighbour arrived with two boats that had not touched water for years.\n"
    "Nobody was hurt, although several fences will have to be rebuilt in spring.\n"
    "Engineers say a new embankment could prevent most of this damage next time."
)


def documents(draw):
    def document():
        pieces = draw.sample(PIECES, draw.choice([1, 2, 5, len(PIECES)]))
        runs = [
            "".join(draw.choice(pieces) + draw.choice(GAPS) for _ in range(draw.randrange(14)))
            for _ in range(4)
        ]
        return draw.choice(["", "", "\n", " "]) + "".join(draw.choices(runs, k=draw.randrange(7)))

    return draw.choices([document() for _ in range(8)], k=draw.randrange(1, 10))


def step_of(draw):
    rules = draw.choice([ALL, draw.sample(RULE_SETS, draw.randrange(1, 3))])
    thresholds = [f"{name}=off" for name in checked(rules) if draw.random() < 0.4]
    thresholds += ["max_word_length=11"] * ("c4" in rules)
    stop_words = draw.choice([None, ["the", "é", "你好", "的", "the"]]) if "gopher" in rules else None
    return Quality(input_col="text", rules=rules, thresholds=thresholds, stop_words=stop_words)


def result_of(texts, rules=ALL, **options):
    step = Quality(input_col="text", rules=rules, **options)
    return step.run(Batch({"text": pa.array(texts, pa.string())}, len(texts)))


def reason_of(text, rules=ALL, **options):
    return next(iter(result_of([text], rules, **options).dropped), None)


@pytest.mark.parametrize("seed", range(4))
def test_measures_reasons_text_and_notes_are_those_of_a_plain_loop(seed, monkeypatch):
    monkeypatch.setattr(measures, "_GROUP_BYTES", 400 if seed % 2 else 1 << 20)
    draw = random.Random(seed)
    for _ in range(40):
        texts, step = documents(draw), step_of(draw)
        survey = step.survey
        counts, _ = survey.of(pa.array(texts))
        result = step.run(Batch({"text": pa.array(texts)}, len(texts)))
        left, notes = [], Counter()
        for row, text in enumerate(texts):
            found, edited, removed = measured(text, survey.rule_sets, survey.limits, survey.stop_words)
            np.testing.assert_equal({n: measures.measure(n, counts)[row] for n in found}, found, repr(text))
            fired = [
                each.reason
                for each in THRESHOLDS
                if each.reason and (limit := survey.limits.get(each.name)) is not None
                if (found[each.name] < limit if each.name[:3] == "min" else found[each.name] > limit)
            ]
            assert [reason for reason, rows in result.dropped.items() if rows[row]] == fired[:1]
            if not fired:
                left.append(edited)
                notes += removed
        assert result.notes == notes
        assert "c4" not in step.rules or result.columns["text"].to_pylist() == left


def test_any_layout_gives_the_same_rows():
    texts = [GOOD, None, "", "Menu\r\n" + GOOD.replace("\n", " \r\n"), "Too short."]
    for column in layouts(texts, pa.string()):
        made = run(Quality(input_col="text", rules=ALL, output_col="left"), text=column)
        assert made == {"text": [texts[0], texts[3]], "left": [GOOD, GOOD]}
    assert result_of([]).columns["text"].to_pylist() == []


def test_a_later_rule_set_sees_what_c4_left():
    text = "Home\n" * 40 + GOOD
    assert reason_of(text, ["fineweb"]) == "fineweb_few_punctuated_lines"
    assert reason_of(text, ["fineweb", "c4"]) is None
    assert reason_of(text) == "gopher_duplicate_lines"


def test_an_ngram_seen_once_is_no_repetition():
    assert reason_of("Where is my card?", ["gopher_repetition"]) is None
    assert reason_of("my card, my card, my card", ["gopher_repetition"]) == "gopher_top_2gram"


def test_chinese_passes_with_its_own_stop_words():
    text = (
        "河水在夜里上涨了。\n到了早晨低处的草地已经被淹没。\n农民们在早饭之前把羊群赶往山坡。\n"
        "一位邻居带来两条多年没有下水的小船。\n虽然无人受伤但是几道篱笆需要等春天重新修建。"
    )
    assert reason_of(text, ["gopher", "c4"]) == "gopher_few_stop_words"
    assert reason_of(text, ["gopher", "c4"], stop_words=["的", "没有"]) is None


def test_other_columns_and_messages_are_further_lines():
    head, _, rest = GOOD.partition("\n")
    assert run(Quality(input_col="a", other_cols=["b"]), a=[head, head], b=[rest, None])["b"] == [rest]
    chats = [[{"role": "user", "content": head}, {"role": "assistant", "content": rest}], []]
    assert run(Quality(input_col="chat"), chat=chats)["chat"] == chats[:1]


def test_the_saved_step_edits_the_text_and_drops_no_row():
    assert Quality(input_col="text").saved() is None
    thresholds = ["min_words=9", "final_punctuation=off", "min_line_words=2", "min_sentences=7"]
    saved = Quality(input_col="text", rules=ALL, thresholds=thresholds).saved()
    assert saved.saved() == saved and not saved.changes_rows
    assert run(saved, text=["Menu\nlorem ipsum {[2]", "", None]) == {"text": ["lorem ipsum {", "", None]}


@pytest.mark.parametrize("text", [GOOD + "\n\n" + GOOD, GOOD.replace("\n", " [1] "), "é" * 99 + "\nthe end"])
def test_a_long_document_is_counted_and_edited_in_parts(text, monkeypatch):
    survey = Quality(input_col="text", rules=ALL, thresholds=["final_punctuation=off"]).survey
    texts = pa.array(["", text, "A short one.", text])
    whole, edited = survey.of(texts)
    monkeypatch.setattr(parts, "PART_BYTES", 101)
    monkeypatch.setattr(measures, "_GROUP_BYTES", 50)
    counts, in_parts = survey.of(texts)
    assert in_parts == edited
    for name in (
        "spaced_word_chars",
        "lines",
        "left_chars",
        "punctuated_lines",
        "removed_characters_citation",
    ):
        assert counts[name].tolist() == whole[name].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("unit", [GOOD + "\n", "a ", "a\n", "河水", "x", "[1]"], ids=range(6))
def test_memory_is_a_few_times_a_long_document(unit):
    text = pa.array([unit * (20_000_000 // len(unit.encode()))])
    tracemalloc.start()
    try:
        assert Quality(input_col="text", rules=ALL).run(Batch({"text": text}, 1)).dropped
        assert tracemalloc.get_traced_memory()[1] < 350e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": ["Gofer"]}, "no quality rule set 'Gofer'. Did you mean gopher?"),
        ({"rules": []}, "no quality rules are chosen"),
        ({"thresholds": ["min_word=3"]}, "Did you mean min_words?"),
        ({"thresholds": ["gopher_few_words=3"]}, "Did you mean min_words?"),
        ({"thresholds": ["min_words"]}, "For example: min_words=50"),
        ({"thresholds": ["min_words=nan"]}, "a number of at least 0, or off, not 'nan'"),
        ({"thresholds": ["max_bullet_lines=90"]}, "a share from 0 to 1"),
        ({"thresholds": ["max_words=10"]}, "min_words is above max_words"),
        ({"thresholds": ["policy=off"]}, "belongs to the rule set c4"),
        ({"rules": ["c4"], "thresholds": ["policy=0"]}, "must be on or off"),
        ({"stop_words": ["der"]}, "needs 2 different stop words, but the list has 1"),
        ({"stop_words": ["der", ""]}, "one word without spaces"),
        ({"rules": ["c4"], "stop_words": ["a", "b"]}, "only the rule set gopher_quality"),
        ({"output_col": "out"}, "only the rule set c4"),
        ({"rules": ["c4"], "other_cols": ["words"]}, "one column of plain text"),
        ({"rules": ["c4"], "input_col": "words"}, "one column of plain text"),
        ({"rules": ["c4"], "in_json": True}, "one column of plain text"),
    ],
)
def test_a_wrong_option_is_refused_with_the_way_out(options, message):
    with pytest.raises(ParameterError, match=r"^QualityFilter: ") as caught:
        run(Quality(**{"input_col": "text"} | options), text=["a"], words=[["a"]])
    assert message in str(caught.value)


def test_the_table_of_rules_loads_nothing_heavy():
    code = "import sys, sparkprep.quality_rules; sys.exit(bool({'numpy', 'pyarrow'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[3])


def test_each_reason_has_plain_words():
    assert {each.reason for each in THRESHOLDS} - {None} <= set(REASONS)


@pytest.mark.parametrize("distinct", [1, 300, 10**5, 2**62])
def test_first_places_are_those_of_a_dict(distinct):
    keys, seen = np.random.default_rng(0).integers(0, distinct, 30_000), {}
    assert first_places(keys).tolist() == [seen.setdefault(key, at) for at, key in enumerate(keys.tolist())]
