import re
import shlex
from dataclasses import replace
from itertools import product

import pytest

from sparkprep import Finding
from sparkprep.analysis.findings import findings
from sparkprep.analysis.measures import Figures
from sparkprep.analysis.wording import REASONS
from sparkprep.cli import main
from sparkprep.tasks.recipes import RECIPES
from tests.report.support import classified

GROWING = [("w " * size, "ab"[size % 2]) for size in range(1, 101)]
FULL = [("a b c d e f g h", "x"), ("h g f e d c b a", "y")]
RARE = [(f"{'a ' * 30}once{n} twice{n // 2}", "ab"[n % 2]) for n in range(100)]


def said(manifest):
    return {finding.message: finding for finding in findings(manifest)}


def test_a_sound_dataset_has_no_findings():
    assert findings(classified(FULL, test=FULL[:1])[0]) == []


@pytest.mark.parametrize(
    ("too_long", "what"),
    [("keep-head", "cut at 82 tokens"), ("drop", "dropped for being longer than 82 tokens")],
)
def test_the_advised_length_is_the_least_that_keeps_99_in_100(too_long, what):
    first = findings(classified(GROWING, 82, too_long=too_long)[0])[0]
    code = "dropped" if too_long == "drop" else "truncated"
    assert first == (
        code,
        "serious",
        f"18% of rows (18) were {what}.",
        "`--length 99` keeps 99% whole.",
        0.18,
    )
    after = findings(classified(GROWING, 99, too_long=too_long)[0])[0]
    assert after.severity == "note" and after.message.startswith("1% of rows (1) ")
    assert after.remedy == "`--length 100` keeps all of them whole."


@pytest.mark.parametrize("too_long", ["keep-head", "drop", "window"])
def test_the_share_of_padding_is_that_of_the_stored_rows(too_long):
    manifest, samples = classified(GROWING, 30, too_long=too_long)
    ids = samples["train"]["input_ids"].combine_chunks().flatten().to_pylist()
    assert Figures(manifest).lengths[0].padding == pytest.approx(ids.count(0) / len(ids))


def test_much_padding_is_told_with_a_length_that_loses_nothing():
    assert findings(classified(FULL, 80)[0]) == [
        Finding(
            "padding",
            "note",
            "90% of the stored positions are padding.",
            "`--length 8` still keeps 99% of rows whole.",
        )
    ]


def test_advice_for_a_pipeline_names_the_stages_parameter():
    assert (
        findings(replace(classified(GROWING, 82)[0], task=None))[0].remedy == "`length=99` keeps 99% whole."
    )


def test_the_advised_min_count_leaves_the_words_and_coverage_that_it_promises():
    (found,) = findings(classified(RARE, 32)[0])
    assert found.remedy == "`--min-count 2` leaves 51 words, which cover 97% of tokens."
    after = classified(RARE, 32, min_count=2)[0]
    assert len(after.columns["input_ids"].vocabulary.words) == 51
    assert round(100 * after.splits["train"].ledger.tokens_unknown / 3200) == 3


def test_unknown_words_are_counted_exactly_in_a_small_input_and_blamed_on_their_cause():
    manifest, _ = classified(FULL, test=[("a b c d e z z y", "x")] * 500)
    assert Figures(manifest).unknown == [("z", 1000), ("y", 500)]
    (found,) = findings(manifest)
    assert found.message == '38% of the tokens in test are unknown. The commonest: "z", "y".'
    assert "--tokenizer MODEL" in found.remedy
    assert (
        findings(classified([*FULL, ("a b c d e z y x", "x")], min_count=2)[0])[0].remedy
        == "Lower `--min-count`."
    )


def test_a_script_without_spaces_is_noticed():
    manifest, _ = classified([("日本語の文" * 3 + str(n), "ab"[n % 2]) for n in range(100)], 1)
    assert [found.remedy for found in findings(manifest)] == ["`--tokenizer unspaced` splits such text."]


@pytest.mark.parametrize(
    ("train", "test", "fact"),
    [
        (["x", "y"], ["z"], '1 label never comes in train: "z".'),
        (["x", "x"], [], 'The only label in train is "x".'),
        (["x"] * 21 + ["y"], [], 'The labels are uneven: "x" has 21 training rows, and "y" has 1.'),
        ([f"id{n}" for n in range(30)], [], "There are 30 labels for 30 training rows."),
        (["x", "y", None, ""], [], "2 rows (50%) had no label."),
        *(
            ([one, other], [], f'The labels "{one}", "{other}" look alike, but each has its own id.')
            for one, other in [
                ("Spam", "spam"),
                ("1", "1E+00"),
                ("1", "１"),
                ("cafe\u0301", "café"),
                ("no", "no."),
            ]
        ),
    ],
)
def test_what_is_odd_about_the_labels_is_told(train, test, fact):
    held_out = {"test": [(FULL[0][0], label) for label in test]} if test else {}
    assert list(said(classified([(FULL[0][0], label) for label in train], **held_out)[0])) == [fact]


def test_a_small_batch_under_a_pipeline_with_many_labels_is_no_finding():
    manifest, _ = classified([(FULL[0][0], f"id{n}") for n in range(30)])
    assert findings(replace(manifest, options={"pipeline": "old"})) == []


def test_overlaps_make_one_finding():
    overlap = [
        {"splits": ["train", "test"], "texts": 5, "example": "\nHello"},
        {"splits": ["validation", "test"], "texts": 2, "example": "Bye"},
    ]
    assert list(said(replace(classified(FULL)[0], findings={"overlap": overlap}))) == [
        '5 texts are in both train and test, such as "Hello"; 2 in validation and test.'
    ]


def test_blank_lines_are_no_finding_in_running_text_but_bad_bytes_always_are():
    manifest, _ = classified(FULL * 100)
    ledger = manifest.splits["train"].ledger
    ledger.rows_read, ledger.rows_dropped = 250, {"empty_text": 49, "invalid_utf8": 1}
    assert said(manifest)["49 rows (20%) were dropped: the text is empty."].severity == "serious"
    (found,) = findings(replace(manifest, task="lm"))
    assert found.severity == "serious" and "--encoding cp1252" in found.remedy


@pytest.mark.parametrize("task", [name for name in RECIPES if name != "curate"])  # It makes no tokens.
def test_every_advised_option_is_one_that_the_command_takes(task):
    recipe, advised = RECIPES[task], set()
    cases = [
        classified(FULL, 80),
        classified(GROWING, 82),
        classified(RARE, 32),
        classified(RARE, 32, min_count=3, test=[("z", "a")]),
        classified(FULL, test=[("z", "x")]),
        classified([("", "x"), *FULL]),
        classified([("日本語の文" * 3 + str(n), "x") for n in range(100)], 1),
    ]
    own = {"length_ratio": "seq2seq", "no_pairs": "skipgram"}
    own |= dict.fromkeys(("no_assistant_token", "template_error", "template_mismatch"), "chat")
    repeated = {"texts": 1, "splits": ["train", "test"]}
    for (manifest, _), found in product(cases, [{}, {"conflicts": repeated, "overlap": [repeated]}]):
        split = manifest.splits["train"]
        split.ledger.rows_dropped = {reason: 1 for reason in REASONS if own.get(reason, task) == task}
        if "length" not in recipe.settings():
            for each in manifest.splits.values():
                each.profile.tallies.pop("lengths", None)
        options = {name: value for name, value in manifest.options.items() if name in recipe.settings()}
        for finding in findings(
            replace(manifest, task=task, options=options | {"test": "a"}, findings=found)
        ):
            advised |= set(re.findall(r"`(--[^`]*)`", finding.remedy))
    if "min_count" not in recipe.settings():  # It fits no words.
        advised = {each for each in advised if not re.match("--(min-count|tokenizer)", each)}
    command = main.commands[task]
    assert len(advised) > 4
    for flag, *value in map(shlex.split, advised):
        (param,) = (param for param in command.params if flag in param.opts)
        if value:
            given = command.make_context(task, ["in", "out", flag, *value]).params[param.name]
            recipe.checked({param.name: given})


@pytest.mark.parametrize(
    ("held_out", "options", "mend"),
    [
        (60, {"split_by": "customer"}, "A group stays whole"),
        (2, {"stratify": False}, "`--stratify` holds out"),
        (20, {}, None),
    ],
)
def test_a_split_far_from_its_share_is_told(held_out, options, mend):
    manifest, _ = classified(FULL * (100 - held_out), test=FULL * held_out)
    found = findings(replace(manifest, findings={"shares": {"test": 0.2}}, options=options))
    fact = f'The split "test" has {held_out}% of the samples ({2 * held_out}), though 20% was asked for.'
    assert [(each.message, each.remedy[: len(mend)]) for each in found] == ([(fact, mend)] if mend else [])


@pytest.mark.parametrize("longest", [10, 12, 13, 14, 40, 200])
@pytest.mark.parametrize("start", [4, 128])
def test_following_the_advice_on_length_never_turns_back(longest, start):
    rows = [("w " * size, "ab"[n % 2]) for n, size in enumerate([2] * 190 + [10] * 9 + [longest])]
    tried = [start]
    while advised := re.findall(r"--length (\d+)", str(findings(classified(rows, tried[-1])[0]))):
        tried.append(int(*advised))
        assert len(tried) < 4 and tried in (sorted(tried), sorted(tried, reverse=True))
    assert tried[-1] >= 10


def test_the_advised_min_count_is_not_advised_against():
    test = [("a " * 17 + "once1", "a")] * 5
    assert "--min-count 2" in str(findings(classified(RARE, 32, test=test)[0]))
    (found,) = findings(classified(RARE, 32, min_count=2, test=test)[0])
    assert "unknown" in found.message and "--min-count" not in found.remedy
