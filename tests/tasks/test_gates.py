import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import sparkprep as sp
from sparkprep.cli import main
from tests.conftest import ROOT

classify = sp.tasks.classify


@pytest.fixture
def month(file):
    def write(name, rows=100, blank=0, text="my card is lost", labels="ab"):
        lines = [f"{'' if n < blank else text},{labels[n % len(labels)]},{name}{n}" for n in range(rows)]
        return file(name, "text,label,id", *lines)

    return write


def contents(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def failed(*arguments, task=classify, **options):
    with pytest.raises(sp.GateError) as caught:
        task(*arguments, **options)
    return {each.code: each.value for each in caught.value.findings}


def command(*arguments):
    result = CliRunner().invoke(main, [*arguments, "--json"], catch_exceptions=False)
    (answer,) = (json.loads(line) for line in result.output.splitlines() if line.startswith("{"))
    return result.exit_code, answer


@pytest.mark.parametrize("gate", ["serious", "dropped", "dropped>0.05", "dropped >= 90%", "rows<50"])
def test_a_month_that_loses_its_rows_replaces_nothing(month, gate):
    classify(month("good.csv"), "out", fail_on=gate)
    before = contents("out")
    with pytest.raises(
        sp.GateError, match=r"Nothing was committed\. The report is out/rejected\.html"
    ) as caught:
        classify(month("bad.csv", blank=90), "out", overwrite=True, fail_on=gate)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.findings[0].value in (0.9, 10) and error.manifest.splits["train"].rows == 10
    after = contents("out")
    assert b"90 rows (90%) were dropped" in after.pop(error.report) and after == before
    classify("good.csv", "out", overwrite=True)
    assert not Path(error.report).exists()


def test_an_input_that_shrank_replaces_nothing(month):
    classify(month("good.csv"), "out")
    assert failed(month("short.csv", 10), "out", overwrite=True, fail_on="serious") == {"fewer_rows": 0.9}


def test_a_bound_is_on_the_total_even_where_no_finding_is(month, file):
    lines = ["text,label", *(f"t{n},a" for n in range(94)), *["t0,a", " ,a"] * 3]
    assert failed(file("a.csv", *lines), "out", dedupe=True, fail_on="dropped>0.05") == {"dropped": 0.06}
    test = file("t.csv", "text,label", *["my card is lost,a"] * 24, "my card is new,b")
    gates = ["unknown>0.005", "overlap>0.5", "truncated>0", "samples>=125"]
    assert failed(month("b.csv"), "out", test=test, fail_on=gates) == {"unknown": 0.01, "samples": 125}
    gates = ["overlap>0", "truncated>0.5"]
    assert failed("b.csv", "out", test=test, length=3, fail_on=gates) == {"overlap": 0.04, "truncated": 1}
    assert failed(month("c.csv", blank=100), "out", fail_on="rows<1") == {"rows": 0}
    assert len(classify("b.csv", "out", fail_on="dropped>0")) == 100  # A first run leaves the folder usable.


def test_rules_that_together_drop_most_rows_are_serious(file):
    lines = [*(f"t{n}" for n in range(20)), *["t0"] * 40, *(f"t1{'!' * n}" for n in range(1, 41))]
    rows = file("a.txt", *(f"one two three four five {line}" for line in lines))
    options = {"dedupe": True, "near_dedupe": True, "fail_on": "serious"}
    assert failed(rows, "out", task=sp.tasks.curate, **options) == {"dropped": 0.8}


def test_an_append_is_judged_by_its_new_rows_and_can_be_mended(month, file):
    options = {"append": True, "resume": True, "fail_on": ["serious", "dropped>0.05"]}
    held_out = file("held.csv", "text,label", "my card is lost,a")
    classify(month("in/1.csv", 2000), "out", test=held_out)  # Its overlap is not the new rows' fault.
    month("in/2.csv", 20, blank=18, text="lost is my card")
    assert failed("in", "out", **options) == {"dropped": 0.9}
    month("in/2.csv", 20, text="lost is my card")
    assert len(classify("in", "out", **options)) == 2020
    before = contents("out")
    assert len(classify("in", "out", **options)) == 2020 and contents("out") == before
    month("in/3.csv", 20, blank=10, text="card my is lost")
    said = CliRunner().invoke(main, ["classify", "in", "out", "--append"]).output
    assert "In the new rows: 10 rows (50%) were dropped" in said


@pytest.mark.parametrize("way", [{"pipeline": "old"}, {"append": True}])
def test_drift_in_words_labels_and_lengths(month, way):
    classify(month("old.csv", text="a b c d"), "old")
    out, gates = "old" if "append" in way else "new", ["word_drift>0", "label_drift>0", "length_drift>0"]
    for change, drift in [
        ({"text": "a b a b"}, {"word_drift": 0.5}),
        ({"text": "a b c x"}, {"word_drift": 0.25}),
        ({"text": "a b c d", "labels": "aaab"}, {"label_drift": 0.25}),
        ({"text": "a b c d a b c d"}, {"length_drift": 1}),
    ]:
        assert failed(month("new.csv", **change), out, fail_on=gates, **way) == drift
    assert failed("new.csv", out, fail_on="serious", **way) == {"length_drift": 1}
    classify(month("new.csv", text="d c b a"), out, fail_on=[*gates, "serious"], **way)


@pytest.mark.slow
def test_word_drift_reads_lists_of_texts_and_single_words(file):
    pairs = [
        file(f"{w}.jsonl", json.dumps({"query": "a", "positive": "a", "negatives": [w, w]})) for w in "ab"
    ]
    pytest.importorskip("tokenizers")
    sp.tasks.retrieval(pairs[0], "out", tokenizer="openai-community/gpt2")
    assert failed(pairs[1], "out", task=sp.tasks.retrieval, append=True, fail_on="word_drift>0") == {
        "word_drift": 1
    }
    sp.tasks.skipgram(file("a.txt", "a b c"), "pairs", min_count=1, subsample=0)
    options = {"task": sp.tasks.skipgram, "pipeline": "pairs", "fail_on": "word_drift>0"}
    assert failed(file("b.txt", "a b"), "new", **options) == {"word_drift": pytest.approx(1 / 3, abs=0.2)}


def test_a_gate_on_what_cannot_be_measured_fails(file):
    sp.tasks.lm(file("a.txt", "a b"), "out", append=True, fail_on="label_drift>0.1")
    options = {"task": sp.tasks.lm, "append": True, "fail_on": "label_drift>0.1"}
    assert failed(file("b.txt", "b a"), "out", **options) == {"label_drift": None}


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ("droped>0.1", "Did you mean dropped"),
        ("dropped>5", "a share from 0 to 1"),
        ("dropped=0.1", "a code and a bound"),
        ("rows", "needs a number"),
        ("no_label<5", "no such bound"),
    ],
)
def test_a_gate_that_could_never_fail_is_refused(gate, message):
    with pytest.raises(sp.ParameterError, match=message):
        classify("unread.csv", "out", fail_on=gate)


def test_json_and_the_exit_status_tell_every_outcome(month, monkeypatch):
    job = ["classify", "in", "out", "--append", "--fail-on", "dropped>0.05"]
    month("in/1.csv")
    status, answer = command(*job)
    assert (status, answer["status"], answer["measures"]["rows"]) == (0, "written", 100)
    assert answer["splits"]["train"]["fingerprint"] == sp.load("out").fingerprint
    assert {"code", "severity", "value", "message"} < set(answer["findings"][0])
    assert command(*job)[1]["status"] == "unchanged"
    month("in/2.csv", blank=50)
    status, answer = command(*job)
    assert (status, answer["status"], answer["failed"][0]["value"]) == (3, "rejected", 0.5)
    assert Path(answer["report"]).exists()
    assert command("classify", "in", "--preview")[1]["measures"]["dropped"] == 0.25
    for mistake in (["--length", "0"], ["--no-such-option"], ["--seed", "1", "--seed", "2"]):
        status, answer = command(*job, *mistake)
        assert (status, answer["status"]) == (2, "failed") and mistake[0] in answer["error"]

    status, answer = command("inspect", "out", "--row", "2")
    assert answer["splits"]["train"]["samples"] == 100
    assert [(each["row"], each["values"]["label"]) for each in answer["rows"]] == [(2, "b (id 1)")]
    assert command("verify", "out") == (0, {"status": "sound"})
    next(Path("out/train").iterdir()).unlink()
    status, answer = command("verify", "out")
    assert status == 2 and "is missing" in answer["error"]

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("sparkprep.dataset.commit.Output._write_draft", full)
    assert command("classify", "in", "other")[0] == 1


@pytest.mark.slow
def test_json_is_alone_on_standard_output(month, file):
    file(
        "own.py",
        "import os",
        "print('a')",
        "def loud(text: str) -> bool:",
        "    return os.system('echo b') == 0",
    )
    job = [sys.executable, "-m", "sparkprep", "classify", month("a.csv", 2), "out", "--before", "own.py:loud"]
    done = subprocess.run([*job, "--json"], capture_output=True, env={"PYTHONPATH": str(ROOT)})
    assert json.loads(done.stdout)["status"] == "written" and done.stderr.startswith(b"a\n")
