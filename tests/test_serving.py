"""Serving, on the saved dataset of format 1. No JVM starts."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import sparkprep as sp

SAVED = Path(__file__).parent / "fixtures" / "format-1" / "classify"


@pytest.fixture(scope="module")
def pipeline():
    return sp.load_pipeline(SAVED)


def test_requests_give_the_arrays_that_training_saw(pipeline):
    (batch,) = sp.load(SAVED).batches(9, shuffle=False)
    served = pipeline.transform({"body": ["Lost my card", "my parcel is late again"]})
    assert sorted(served) == ["attention_mask", "input_ids", "length"]
    for name, values in served.items():
        assert (values.dtype, values.tolist()) == (batch[name].dtype, batch[name][:2].tolist())


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pa.table])
@pytest.mark.parametrize("name", ["body", "text"])
def test_a_request_may_be_any_table(pipeline, table, name):
    served = pipeline.transform(table({name: ["my CAT"], "other": [1]}))
    assert pipeline.decode(served["input_ids"]) == ["my <UNK>"]


def test_a_dropped_row_keeps_its_place_and_its_id(pipeline):
    served = pipeline.transform({"body": ["card", None, "", "parcel"], "id": [5, 6, 7, 2**62 + 1]})
    assert pipeline.decode(served["input_ids"]) == ["card", "", "", "parcel"]
    assert served["attention_mask"].sum(1).tolist() == [1, 0, 0, 1]
    assert served["id"].tolist() == [5, 6, 7, 2**62 + 1]
    assert (served.kept.tolist(), served.dropped) == ([True, False, True, True], {1: "null_text"})


def test_no_rows_give_empty_arrays(pipeline):
    assert pipeline.transform({"body": []})["input_ids"].shape == (0, 4)


def test_labels_are_numbered_and_named(pipeline):
    labels = pipeline.transform({"body": ["a", "b"], "topic": ["post", None]})["label"]
    assert (labels.tolist(), pipeline.decode_labels(labels)) == ([1, -100], ["post", None])


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"message": ["a"]}, "a column is missing. This pipeline takes: id, body"),
        ({"topic": ["post"]}, "a column is missing"),
        ({"id": [1]}, "a column is missing"),
        ({"body": "a"}, "must be a list"),
        (["a"], "takes a dict of columns"),
        ({"body": ["a", 1]}, "one type"),
        ({"body": [1]}, "holds bigint, not text"),
        ({"body": ["a"], "id": [1, 2]}, "differ in length"),
    ],
)
def test_a_wrong_request_says_why(pipeline, request_, message):
    with pytest.raises(sp.ParameterError, match=message):
        pipeline.transform(request_)


@pytest.mark.parametrize("ids", [[0.1, 0.9], [[1, 0.5]], [float("nan")], [float("inf")], [None], ["post"]])
def test_only_whole_numbers_are_decoded(pipeline, ids):
    for decode in (pipeline.decode, pipeline.decode_labels):
        with pytest.raises(sp.ParameterError, match="whole numbers"):
            decode(ids)
    assert pipeline.decode_labels([1.0, -100.0]) == ["post", None]


def test_a_chat_request_with_no_messages_is_refused():
    pytest.importorskip("tokenizers")
    chat = sp.load_pipeline(SAVED.parent / "chat")
    for messages in ([[]], [[], None], [[None]]):
        with pytest.raises(sp.ParameterError, match="at least one message"):
            chat.transform({"messages": messages})
    assert chat.transform({"messages": [[], [{"role": "user", "content": "hi"}]]}).dropped == {
        0: "no_messages"
    }
    with pytest.raises(sp.ParameterError, match="whole numbers"):
        chat.decode([0.5])


def test_a_pipeline_outlives_its_files(tmp_path):
    """In a process of its own, since reading a mapped file that was cut short is fatal."""
    code = """
import pathlib, sys, sparkprep
pipeline, data = sparkprep.load_pipeline(sys.argv[1]), sparkprep.load(sys.argv[1])
for file in pathlib.Path(sys.argv[1]).glob("pipeline/*"):
    file.write_bytes(b"")
print(*pipeline.decode(pipeline.transform({"body": ["my card"]})["input_ids"]), data.vocabularies["label"]["post"])
"""
    command = [sys.executable, "-c", code, shutil.copytree(SAVED, tmp_path / "copy")]
    assert subprocess.check_output(command, cwd=SAVED.parents[3], text=True) == "my card 1\n"


def test_threads_share_a_pipeline():
    pipeline, words = sp.load_pipeline(SAVED), ["card", "parcel", "late", "my"]
    texts = [" ".join(words[n % 4 :][: n % 3]) for n in range(400)]

    def round_trip(text):
        return pipeline.decode(pipeline.transform({"body": [text]})["input_ids"])[0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(round_trip, texts)) == texts


def test_loading_and_serving_work_without_pyspark():
    program = """
import sys
sys.modules.update(dict.fromkeys(["pyspark", "py4j", "click", "rich", "jinja2"]))
import sparkprep
print(sparkprep.load_pipeline(sys.argv[1]).transform({"text": ["my card"]})["input_ids"].tolist())
print(len(next(sparkprep.load(sys.argv[1]).batches(2))["label"]))
"""
    done = subprocess.run([sys.executable, "-c", program, SAVED], capture_output=True, text=True)
    assert done.stdout == "[[2, 3, 0, 0]]\n2\n", done.stderr


def tables(kind, texts):
    """The same request in each form that this library gives it."""
    if kind == "pandas":
        for dtype in (
            None,
            object,
            "category",
            "string",
            "string[pyarrow]",
            pd.ArrowDtype(pa.large_string()),
        ):
            yield pd.DataFrame({"body": pd.Series(texts, range(7, 7 + len(texts)), dtype), 0: 1})
        yield pd.DataFrame({"body": [float("nan") if text is None else text for text in texts]})
    elif kind == "arrow":
        array = pa.array(texts, pa.string())
        for column in (array.dictionary_encode(), pa.chunked_array([array[:1], array[1:]]), pa.array(texts)):
            yield pa.table({"body": column})
        yield pa.table({"body": array}).to_reader()
        yield pa.record_batch([array.cast(pa.large_string())], ["body"])
    else:
        pl = pytest.importorskip("polars")
        for dtype in (None, pl.String, pl.Categorical, pl.Enum(["my card", "parcel"])):
            frame = pl.DataFrame({"body": pl.Series(texts, dtype=dtype)})
            yield from (frame, frame.lazy(), frame.to_dict(), pa.table(frame))


@pytest.mark.parametrize("kind", ["pandas", "arrow", "polars"])
@pytest.mark.parametrize("texts", [["my card", None, "parcel", "my card"], [None], []])
def test_empty_and_categorical_tables_are_requests_too(pipeline, kind, texts):
    for table in tables(kind, texts):
        served = pipeline.transform(table)
        assert served["input_ids"].shape == (len(texts), 4)
        assert pipeline.decode(served["input_ids"]) == [text or "" for text in texts]


def words_model(**indexing):
    return [
        sp.WordIndexerModel.from_vocabulary(["a", "b"], inputCol="words", outputCol="ids", **indexing),
        sp.SequenceShaper(inputCol="ids", outputCol="input_ids", length=2),
        sp.LabelIndexerModel(inputCol="y", outputCol="y", vocabulary=sp.Vocabulary(["no", "yes"])),
    ]


def test_a_model_serves_what_it_makes_less_its_choice_of_rows():
    model = [sp.Deduplicator(inputCols=["words"]), *words_model()]
    served = sp.load_pipeline(model).transform({"words": [["b", "z", "a"]] * 2, "y": ["yes", "no"]})
    assert [served[name].tolist() for name in ("ids", "input_ids", "y")] == [
        [[3, 1, 2]] * 2,
        [[3, 1]] * 2,
        [1, 0],
    ]
    narrow = sp.load_pipeline(model, columns=["input_ids"])
    assert list(narrow.transform({"words": [["a"]]})) == ["input_ids"]
    assert (narrow.decode([2, 3]), narrow.decode_labels([1])) == ("a b", ["yes"])
    for words in ([], [[]], [None, []]):
        assert narrow.transform(pd.DataFrame({"words": words}))["input_ids"].shape == (len(words), 2)
    with pytest.raises(sp.ParameterError, match="This pipeline takes: words, y"):
        narrow.transform({"text": ["a"]})
    with pytest.raises(sp.ParameterError, match="no column 'idz'"):
        sp.load_pipeline(model, columns=["idz"])


def test_lists_from_polars_may_hold_categories():
    pl, pipeline = pytest.importorskip("polars"), sp.load_pipeline(words_model())
    for dtype in (pl.List(pl.String), pl.List(pl.Categorical), pl.Array(pl.String, 2)):
        frame = pl.DataFrame({"words": pl.Series([["a", "a"], ["b", "a"], None], dtype=dtype)})[1:]
        for table in (frame, pa.table(frame)):
            assert pipeline.transform(table)["input_ids"].tolist() == [[3, 2], [0, 0]]


def test_a_request_may_hold_the_text_in_a_struct():
    pipeline = sp.load_pipeline(sp.WordTokenizer(inputCol="doc.text", outputCol="words"))
    for request in ({"doc": [{"text": "a b"}]}, {"DOC": [{"Text": "a b"}]}, {"doc.text": ["a b"]}):
        assert pipeline.transform(request)["words"].tolist() == [["a", "b"]]
    assert pipeline.transform({"doc": [None]}).dropped == {0: "null_text"}
