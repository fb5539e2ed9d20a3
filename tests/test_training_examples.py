"""Each training script learns from the tiny data, by the two commands in its own docstring."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import sparkprep
from sparkprep.cli import main

pytestmark = pytest.mark.slow
pytest.importorskip("torch")
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def python(tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)

    def run(command):
        monkeypatch.setattr(sys, "argv", shlex.split(command))
        runpy.run_path(sys.argv[0], run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def trained(spark, python, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # The command would keep its handler in pytest.

    def run(task):
        source = (EXAMPLES / f"{task}.py").read_text()
        prepare, train = re.search(r"^sparkprep (.*)\npython (.*)$", source, re.MULTILINE).groups()
        result = CliRunner().invoke(main, shlex.split(prepare), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return python(train)

    return run


def figures(name, printed):
    return [float(figure) for figure in re.findall(rf"{name} ([\d.]+)", printed)]


def test_classify_serves_a_raw_request(trained):
    printed = trained("classify")
    assert figures("accuracy:", printed)[0] > 25 and printed.endswith("-> delivery\n")


def test_lm_lowers_its_perplexity(trained):
    _, first, *later = figures("perplexity", trained("lm"))
    assert min(later) < first


def test_skipgram_lowers_its_loss_and_saves_vectors_that_can_be_read_and_scored(trained, python):
    losses = figures("loss", trained("skipgram"))
    assert losses[-1] < losses[0]
    vocabulary, vectors = sparkprep.read_vectors("vectors.txt")
    assert "ferry" in vocabulary and vectors.matrix.shape == (len(vocabulary), 48)
    pytest.importorskip("gensim")
    Path("pairs.csv").write_text(
        "word1,word2,similarity\nferry-n,boat-n,9\nfog,bell,3\nthe,boat,1\nboat,zebra,0\n"
    )
    assert python("examples/skipgram_score.py vectors.txt examples/data pairs.csv").count("on 3 pairs") == 2


def test_seq2seq_lowers_its_loss(trained):
    losses = figures("training loss", trained("seq2seq"))
    assert losses[-1] < losses[0] / 2


def test_the_loss_of_mlm_falls(trained):
    losses = figures("loss", trained("mlm"))
    assert losses[-1] < 0.75 * losses[0]


def test_tag_gets_most_words_right(trained):
    assert figures("Tagger:", trained("tag"))[0] > 70


@pytest.mark.parametrize("task", ["preference", "retrieval"])
def test_a_model_learns_which_text_is_better(trained, task):
    pytest.importorskip("transformers")
    losses = figures("loss", trained(task))
    assert losses[-1] < losses[0] / 2
