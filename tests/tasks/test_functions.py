"""Plain functions as steps."""

import json
import os
import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from click.testing import CliRunner
from pyspark.ml import Pipeline, PipelineModel

import sparkprep as sp
from sparkprep import tasks
from sparkprep.cli import main
from sparkprep.errors import InputError, ParameterError
from sparkprep.kernels.functions import UserFunction
from tests.tasks.stopping import killed

pytestmark = pytest.mark.usefixtures("in_a_folder")
TOKENIZER = str(Path(__file__).parents[1] / "fixtures/release-0.1/inputs/tokenizer")


@pytest.fixture
def rows(file):
    return file("rows.csv", "text,site", "one cat,a", "a casino,b", "two cats,", "one cat,a", "three dogs,c")


def no_casino(text: str) -> bool:
    return "casino" not in text


def by_pandas(text: pd.Series) -> pd.Series:
    return ~text.str.contains("casino")


def by_arrow(text: pa.Array) -> pa.Array:
    return pc.invert(pc.match_substring(text, "casino"))


def untyped(text, word="casino"):
    return word not in text


def text(site: str, text: str) -> str:
    return f"{text.upper()} {site}"


def size(text: pd.Series):
    return text.str.len()


@pytest.mark.parametrize("function", [no_casino, by_pandas, by_arrow, untyped])
def test_a_function_that_gives_bool_is_a_filter(rows, function):
    data = tasks.lm(rows, "out", text_col="text", before=[function], save_dropped=True)
    assert data.ledger.rows_dropped == {function.__name__: 1}
    assert function.__name__ in [step.stage for step in data.ledger.steps]
    assert pd.read_parquet("out/dropped")[["reason", "text"]].values.tolist() == [
        [function.__name__, "a casino"]
    ]
    assert sp.load_pipeline("out").transform({"text": ["a casino"]}).kept.all()


def test_after_sees_only_the_rows_that_are_left_and_each_once(rows):
    def seen(text: str) -> int:
        with open("log", "a") as log:
            log.write(f"{text}\n")
        return len(text)

    options = {"text_col": "text", "dedupe": True, "save_dropped": True, "at_least": "seen=8"}
    data = tasks.curate(rows, "out", before=[no_casino], after=[seen], **options)
    assert Path("log").read_text().splitlines() == ["one cat", "two cats", "three dogs"]
    assert data.to_pandas()[["text", "seen"]].values.tolist() == [["two cats", 8], ["three dogs", 10]]
    assert data.ledger.rows_dropped == {"no_casino": 1, "duplicate": 1, "low_seen": 1}


@pytest.mark.parametrize("place", ["before", "after"])
def test_an_edit_is_needed_to_serve_refresh_and_append(rows, file, place):
    data = tasks.lm(rows, "out", text_col="text", keep_col="size", **{place: [text, size]})
    assert "CAT" in data.vocabularies["input_ids"]
    with pytest.raises(ParameterError, match=r"^text: a saved pipeline holds no code"):
        sp.load_pipeline("out")
    pipeline = sp.load_pipeline("out", functions=[text])
    assert pipeline.decode(pipeline.transform({"text": ["one cat"], "site": ["a"]})["input_ids"]) == [
        "ONE CAT a"
    ]
    with pytest.raises(ParameterError, match="holds no code"):
        tasks.lm(rows, "new", pipeline="out")
    again = tasks.lm(rows, "new", pipeline="out", keep_col="size", **{place: [text, size]})
    assert again.fingerprint == data.fingerprint and len(sp.load(["out", "new"])) == 10
    more = file("more.csv", "text,site", "one dog,b")
    with pytest.raises(ParameterError, match="pass the stages"):
        tasks.lm(more, "out", append=True)
    assert len(tasks.lm(more, "out", append=True, **{place: [text, size]})) == 6


@pytest.mark.parametrize("batches", [False, True])
def test_an_exception_names_the_function_the_file_and_the_row(rows, batches):
    def fussy(text: str) -> float:
        return 1 / ("two" not in text)

    def in_batches(text: pd.Series) -> float:
        return text.map(fussy)

    function = in_batches if batches else fussy
    with pytest.raises(
        InputError, match=rf"rows.csv, line 4: {function.__name__}: ZeroDivisionError.*test_functions"
    ):
        tasks.curate(rows, "out", text_col="text", before=[function])


def test_a_class_is_made_once_in_a_process(rows):
    class Model:
        def __init__(self):
            with open("loads", "a") as log:
                log.write(f"{os.getpid()}\n")

        def __call__(self, text):
            return len(text) / 2

    data = tasks.curate(rows, "out", text_col="text", before=[Model], dedupe=True, partitions=3)
    assert data.to_pandas()["Model"].tolist() == [3.5, 4, 4, 5]
    assert Path("loads").read_text() == f"{os.getpid()}\n"


def test_the_command_takes_a_file_and_resume_notices_a_change(rows, file):
    def run(word, *options):
        file(
            "steps.py",
            f"WORDS = {{'{word}'}}",
            "def keep(text):",
            "    return not any(w in text for w in WORDS)",
        )
        command = ["curate", str(rows), "out", "--text-col", "text", "--before", "steps.py:keep", *options]
        return CliRunner().invoke(main, command)

    with killed():
        raise run("casino").exception
    assert "has changed" in run("cat", "--resume").output
    assert run("casino", "--resume").exit_code == 0 and sp.load("out").ledger.rows_dropped == {"keep": 1}


def test_the_mark_of_a_function_follows_what_it_uses():
    def above(limit):
        return UserFunction(lambda text: len(text) > limit).mark

    assert above(1) == above(1) != above(2)


@pytest.mark.slow
def test_functions_run_in_a_pipeline_and_in_a_task_on_spark(spark, rows, tmp_path):
    frame = sp.read(spark, str(rows))
    stages = [sp.FunctionFilter(by_pandas), sp.FunctionTransformer(lambda text: len(text), outputCol="n")]
    model = Pipeline(stages=stages).fit(frame)
    assert [row.n for row in model.transform(frame).collect()] == [7, 8, 7, 10]
    model.save(str(tmp_path / "model"))
    loaded = PipelineModel.load(str(tmp_path / "model"))
    with pytest.raises(ParameterError, match="holds no code"):
        loaded.transform(frame)
    loaded.stages[0].setFunction(by_pandas), loaded.stages[1].setFunction(lambda text: len(text))
    assert loaded.transform(frame).count() == 4

    data = tasks.lm(rows, "out", text_col="text", before=[no_casino], after=[text], dedupe=True)
    assert "spark" in data.manifest.versions and data.ledger.rows_dropped == {"no_casino": 1, "duplicate": 1}
    scored = sp.load_spark_pipeline("out", functions=[text]).transform(frame)
    assert scored.count() == 5 and scored.first().text == "one cat"


@pytest.mark.slow
def test_where_still_prunes_partitions(spark, file):
    frame = spark.createDataFrame([("good rows", 1), ("other rows", 2)], "text string, day int")
    frame.write.partitionBy("day").parquet(str(Path("lake").resolve()))
    for path in Path("lake/day=2").glob("*.parquet"):
        path.write_bytes(b"PAR1" + b"?" * 20 + path.read_bytes()[24:])  # Reading its rows would fail.
    table = spark.read.schema(frame.schema).parquet(str(Path("lake").resolve()))
    for name, data in (("frame", table), ("path", "lake")):
        assert len(tasks.lm(data, name, text_col="text", where="day = 1", before=[no_casino])) == 1


def run(function, *values):
    step = sp.FunctionTransformer(function, inputCols=["x"], outputCol="y")
    return sp.load_pipeline([step]).transform({"x": list(values)})["y"].tolist()


def test_results_keep_their_rows_and_their_values():
    def shuffled(x: pd.Series):
        return x.sort_values().str.len()

    def numbers(*, x: str) -> list[str]:
        return re.findall(r"\d+", x)

    assert run(shuffled, "ccc", "a", "bb") == [3, 1, 2]
    assert run(numbers, "1 and 22", "none") == [["1", "22"], []]
    assert run(str.lower, "AB") == ["ab"]
    with pytest.raises(InputError, match=r"its result is double, not int64\. Annotate"):
        run(lambda x: 0.5 if x == "half" else 0, "half")


def test_a_function_is_given_messages_as_lists_from_any_format(file):
    def long(messages) -> bool:
        return len(messages) > 2

    pytest.importorskip("tokenizers")
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    chats = file("chats.jsonl", *(json.dumps({"messages": turns * n}) for n in (1, 2)))
    assert tasks.chat(chats, "out", tokenizer=TOKENIZER, before=[long]).ledger.rows_dropped == {"long": 1}


def test_a_function_that_could_be_taken_for_another_is_refused(rows):
    edits = [sp.FunctionTransformer(lambda text: text + ".", outputCol="text") for _ in range(2)]
    with pytest.raises(ParameterError, match="Two functions are named lambda"):
        tasks.lm(rows, "out", text_col="text", before=edits)
    tasks.lm(rows, "plain", text_col="text")
    tasks.lm(rows, "out", text_col="text", before=[globals()["text"]])

    def text(site, text):
        return text

    with pytest.raises(ParameterError, match="its code is not what the pipeline was made with"):
        sp.load_pipeline("out", functions=[text])
    with pytest.raises(ParameterError, match="only filters can be added"):
        tasks.lm(rows, "new", pipeline="plain", before=[text])


def test_a_request_needs_no_label_that_a_function_edits(file):
    def label(label: str) -> str:
        return label.upper()

    tasks.classify(file("rows.csv", "text,label", "a,x", "b,y"), "out", before=[label])
    assert "label" not in sp.load_pipeline("out", functions=[label]).transform({"text": ["a"]})


@pytest.mark.parametrize(
    "source",
    [
        "def f(text, *, limit=N): return limit",
        "class C: limit = N\ndef f(text): return C.limit",
        "import types\nc = types.SimpleNamespace(limit=N)\ndef f(text): return c.limit",
        "import numpy\nc = numpy.array([N])\ndef f(text): return c[0]",
        "import functools\n@functools.cache\ndef c(): return N\ndef f(text): return c()",
        "class A:\n def __call__(self, text): return N\nclass B(A): pass\nf = B()",
    ],
)
def test_the_mark_changes_with_a_threshold_wherever_it_is(source):
    def mark(limit):
        exec(
            source.replace("=N", f"={limit}").replace(" N", f" {limit}").replace("[N", f"[{limit}"),
            names := {"__name__": "steps"},
        )
        return UserFunction(names["f"]).mark

    assert mark(20) == mark(20) != mark(80)
