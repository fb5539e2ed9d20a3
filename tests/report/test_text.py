"""The page, the terminal and a notebook, as text."""

import re
from dataclasses import replace
from html.parser import HTMLParser
from types import SimpleNamespace

import pandas as pd
import pytest
from click.testing import CliRunner

import sparkprep
from sparkprep import Vocabulary, report
from sparkprep.accounting.ledger import Ledger, StepLedger
from sparkprep.analysis.measures import Figures
from sparkprep.cli import main
from sparkprep.dataset.manifest import unclassified
from sparkprep.report.html import histogram
from tests.report.support import CONTROLS, HOSTILE, classified, hostile


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= set(attributes)

    def handle_data(self, data):
        self.text += data


def assert_stays_text(html):
    page = Parsed(html)
    assert not page.tags & {"script", "img"} and not CONTROLS & set(html)
    assert HOSTILE[:20] in page.text


def test_users_text_stays_text_in_the_page_which_refers_to_nothing():
    html = report.page(*hostile())
    assert_stays_text(html)
    assert r"&amp;{{7*7}}\x1b[2J\x07\x9b\u202e" in Parsed(html).text
    assert [value for name, value in Parsed(html).attributes if name in ("src", "href")] == ["data:,"]
    assert not re.search(r"url\(|@import", html)


def test_control_characters_are_spelled_out_in_the_terminal():
    manifest, samples = hostile()
    for text in (report.summary(manifest, HOSTILE), report.samples_text(manifest, samples["train"])):
        assert not CONTROLS & set(text) and r"\x1b[2J" in text


def test_the_page_says_in_words_what_a_step_noted():
    text = Parsed(report.page(*classified([("a b c", "x"), ("a", "y")], length=2))).text
    assert "rows cut: 1" in text and "rows_cut" not in text


def test_the_page_shows_no_password():
    manifest, samples = classified([("a", "x")])
    options = {"input": "s3://me:hunter2@bucket/a", "option": ["password=hunter2"]}
    assert "hunter2" not in report.page(replace(manifest, options=options), samples)


@pytest.mark.parametrize("rows", [[(None, "x"), ("a", "x")], [("a b", "x")], [("a", "x"), ("", None)]])
def test_a_split_with_few_rows_or_none_still_has_a_page(rows):
    manifest, samples = classified(rows, 1, too_long="drop", test=[])
    assert "Where every row and token went" in report.page(manifest, samples)
    assert re.search(r"test +0 +0", report.summary(manifest, "out"))


def test_the_bars_hold_every_row_and_none_lies_across_the_cut():
    (each,) = Figures(classified([("w " * size, "x") for size in [*range(300), 9000]], 101)[0]).lengths
    bars = histogram(each).bars
    assert sum(int(bar.title.split()[0]) for bar in bars) == 301
    assert sum(int(bar.title.split()[0]) for bar in bars if bar.beyond) == each.long == 199


def test_samples_mark_unknown_words_and_padding():
    manifest, samples = classified([("a b", "x")], 4, test=[("a z", "x")])
    assert report.samples_text(manifest, samples["test"]).splitlines() == [
        "Sample 1",
        "  input_ids  a <UNK> [2 padding]",
        "  label      x (id 0)",
        "",
        "Key: <UNK> is an unknown word.",
    ]


def test_the_summary_leaves_further_notes_to_the_report_but_nothing_serious():
    manifest = replace(
        classified([("a", "x"), ("a", "y")])[0], reported=unclassified(f"Warning {n}." for n in range(6))
    )
    lines = report.summary(manifest, "out").splitlines()
    assert lines[-11:-4] == [*(f"  ! Warning {n}." for n in range(6)), "  - The report has 1 more note."]


@pytest.mark.parametrize("path", ["out", 'it\'s "here"', "C:\\new\\données"])
def test_the_summary_ends_with_python_that_loads_the_result(path):
    scope = {"sparkprep": SimpleNamespace(load=lambda path, split: (path, split))}
    last = report.summary(classified([("a", "x")])[0], path).splitlines()[-1]
    exec(last.removeprefix("  Load it  "), scope)
    assert scope["data"] == (path, "train")


@pytest.mark.parametrize("arguments", [["report", "nowhere"], ["inspect", "nowhere"]])
def test_a_folder_that_is_no_dataset_is_a_users_mistake(arguments):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2 and "is not a dataset" in result.output


def test_a_ledger_converts_to_pandas_by_fate_and_by_step():
    ledger = classified([("a b c", "x"), ("a", "y"), (None, "y")], 2)[0].splits["train"].ledger
    totals = ledger.to_pandas()
    assert totals["rows"].dropna().to_dict() == {
        "read": 3,
        "kept": 2,
        "dropped: null_text": 1,
        "dropped: truncated": 0,
    }
    assert totals["tokens"].fillna(-1).tolist() == [4, 3, -1, 1, 0, 1]  # The null row was never tokenized.
    assert ledger.to_pandas(steps=True).loc["SequenceShaper"].tolist() == [2, 0, 0, 2, 4, 1, 1, 4]
    assert "2 of 3 rows kept" in ledger._repr_html_()
    foreign = Ledger(steps=[StepLedger("NGram", audited=False)])
    assert foreign.to_pandas(steps=True).loc["NGram", "rows_in"] is pd.NA


def test_a_vocabulary_converts_to_pandas_and_shows_only_its_head():
    words = Vocabulary(["null", "b"], counts=[5, 2], special_tokens=["<PAD>"])
    assert list(words.to_pandas().itertuples(name=None)) == [
        (0, "<PAD>", 0, True),
        (1, "null", 5, False),
        (2, "b", 2, False),
    ]
    assert Vocabulary({2**62 + 1: 7}).to_pandas().loc[7, "token"] == 2**62 + 1
    large = sparkprep.Vocabulary([f"w{n}" for n in range(50_000)])._repr_html_()
    assert "50,000 ids" in large and len(large) < 5000


def test_users_text_stays_text_in_a_notebook():
    manifest, _ = hostile()
    for shown in (manifest, Vocabulary([HOSTILE]), Ledger(rows_dropped={HOSTILE: 1})):
        assert_stays_text(shown._repr_html_())
    assert manifest.to_pandas()["samples"].tolist() == [2, 1]


def test_the_summary_gives_the_reason_for_every_row_that_was_dropped():
    manifest, _ = classified([("a", "x"), ("a b c", "x"), ("a b c d", "x")], length=2, too_long="drop")
    assert re.search(r"Rows lost +2 too long\n +Tokens lost +7 too long", report.summary(manifest, "out"))
