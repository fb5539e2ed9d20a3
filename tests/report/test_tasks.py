"""What is said of real runs."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from sparkprep import report
from sparkprep.analysis.measures import Figures
from sparkprep.cli import main


def test_the_report_is_drawn_again_as_the_job_drew_it(dataset):
    page = Path(dataset("classify").paths[0], "report.html")
    first = page.read_bytes()
    page.unlink()
    assert CliRunner().invoke(main, ["report", str(page.parent)]).exit_code == 0
    assert page.read_bytes() == first


def test_inspect_is_short_and_a_notebook_shows_the_same_words(dataset):
    data = dataset("classify")
    lines = CliRunner().invoke(main, ["inspect", data.paths[0], "--rows", "1"]).output.splitlines()
    assert len(lines) < 30
    assert "  Chose        --text-col text --label-col label" in lines
    assert lines[-2] == "  input_ids  I was charged twice for my March invoice"
    assert ">I was charged twice for my March invoice</td>" in data._repr_html_()


def test_a_terminal_that_lacks_a_character_gets_its_code(dataset):
    result = CliRunner(charset="cp1251").invoke(
        main, ["inspect", dataset("seq2seq").paths[0], "--rows", "30"]
    )
    assert result.exit_code == 0 and r"\xfc" in result.output


def test_tags_stand_on_their_words(dataset):
    data = dataset("tag")
    row, names = data.head(1).to_pylist()[0], data.vocabularies
    words, tags = (names[name].decode(row[name][: row["length"]]) for name in ("input_ids", "labels"))
    shown = report.samples_text(data.manifest, data.head(1))
    assert " ".join(map("{}/{}".format, words, tags)) in shown


def test_the_fill_the_documents_and_the_loss_of_packed_blocks_are_those_stored(dataset):
    data = dataset("chat")
    rows = data.to_arrow().to_pylist()
    fill = sum(len(row["input_ids"]) for row in rows) / (256 * len(rows))
    figures = Figures(data.manifest)
    assert (figures.block, figures.fill) == (256, {"train": pytest.approx(fill)})
    assert f"blocks of 256; train {fill:.2%} full" in report.summary(data.manifest, "out")
    assert figures.lengths[0].padding is None  # Not the padding that unpacked rows would have.
    line = report.samples_text(data.manifest, data.head(1)).splitlines()[1]
    assert line.count(" || ") == len(rows[0]["seq_lengths"]) - 1 > 0
    learnt = data.vocabularies["input_ids"].decode([id_ for id_ in rows[0]["labels"] if id_ >= 0])
    marked = "".join(re.findall(r"\[\[(.*?)\]\]", line))
    assert marked == "".join(learnt).replace("Ġ", " ").replace("Ċ", r"\n")
