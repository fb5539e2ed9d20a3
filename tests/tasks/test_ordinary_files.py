import json
import os
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkprep as sp
from sparkprep.reading.rows import read_source


def test_nested_fields_and_numbers_are_text_in_files_and_frames(spark, file, words):
    path = file("a.jsonl", json.dumps({"pair": {"en": "night", "de": 7.0}, "pair.id": 1, "m": {"id": 2}}))
    with pytest.raises(sp.ParameterError, match=r"'pair\.en', 'pair\.de'"):
        sp.tasks.seq2seq(path, "out")
    options = {"source_col": "pair.en", "target_col": "pair.de", "keep_col": ["m.id"], "length": 4}
    data = sp.tasks.seq2seq(path, "file", **options)
    assert "night" in words(data, "source_ids")[0] and "7" in words(data, "target_ids")[0]
    assert (
        sp.tasks.seq2seq(spark.read.json(os.path.abspath(path)), "frame", **options).fingerprint
        == data.fingerprint
    )
    assert sp.read(spark, path, columns=["pair.id", "PAIR.en"]).first()[:2] == (1, "night")


def test_parquet_with_nanoseconds_is_read_unless_they_would_be_lost(spark):
    times = {"whole": pa.array([1000], pa.timestamp("ns")), "fine": pa.array([1], pa.timestamp("ns"))}
    pq.write_table(pa.table({"text": ["a"], **times}), "a.parquet", version="2.6")
    row = sp.read(spark, "a.parquet", columns=["text", "whole"]).first()
    assert (row.text, row.whole.microsecond) == ("a", 1)
    with pytest.raises(sp.InputError, match=r"'fine' holds timestamp\[ns\]"):
        sp.tasks.lm("a.parquet", "out", keep_col=["fine"], length=2)


def test_a_saved_dataset_gives_the_shards_that_it_lists(spark, file):
    file("d/state.json", json.dumps({"_data_files": [{"filename": "data.arrow"}]}))
    for name in ("data", "cache-1"):
        with pa.ipc.new_stream(f"d/{name}.arrow", pa.schema({"text": pa.string()})) as out:
            out.write_table(pa.table({"text": [name]}))
    assert [row.text for row in sp.read(spark, "d").collect()] == ["data"]


def test_classify_finds_fasttext_labels_and_names_the_way_to_class_folders(file, words):
    data = sp.tasks.classify(file("a.txt", "__label__x __label__y a", "__label__x\tb"), "out", length=1)
    assert (words(data, "input_ids"), words(data, "label")) == ([["a"], ["b"]], [["x", "y"], ["x"]])
    for name in ("pos/0", "neg/0", "unsup/0", "urls"):
        file(f"imdb/{name}.txt", name)
    with pytest.raises(sp.ParameterError, match="--format folders"):
        sp.tasks.classify("imdb", "refused")
    data = sp.tasks.classify(["imdb/pos", "imdb/neg"], "folders", format="folders", length=1)
    assert data.vocabularies["label"].tokens == ["neg", "pos"]


def test_the_schema_that_a_refusal_spells_out_reads_the_file(reader, file):
    path = file("a.jsonl", '{"a b": "x"}', '{"a b": [1]}')
    with pytest.raises(sp.InputError, match=r"line 2.*--option") as refusal:
        read_source(reader, path, split=None).rows().collect()
    option = shlex.split(str(refusal.value).partition("--option ")[2].partition(", or pass")[0])[0]
    rows = read_source(reader, path, split=None, options=dict([option.split("=", 1)])).rows().collect()
    assert rows["a b"].to_pylist() == ["x", "[1]"]


def test_only_the_wanted_fields_of_an_object_can_make_a_bad_row(reader, file):
    first = {"en": "a", "n": 1, "m": {"x": 1}}
    for number, pair in enumerate([first, first | {"fr": "b"}, first | {"n": [1], "m": {"y": 1}}]):
        file(f"d/{number}.jsonl", json.dumps({"t": pair, "id": number}))
    for columns, count in (["t.en"], 3), (["t.en", "t.m.x"], 3), (["t.m"], 3), (["t", "t.en"], 2):
        rows = read_source(reader, "d", columns=columns, on_bad_row="skip", split=None).rows().collect()
        assert rows["_skipped"].null_count == count
    assert len(sp.tasks.lm("d", "out", text_col="t.en", length=2)) == 3


@pytest.mark.parametrize("io", ["arrow", "spark"])
def test_a_stream_without_its_end_is_refused(spark, tmp_path, io):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, pa.schema({"text": pa.string()})) as out:
        out.write_table(pa.table({"text": ["a"]}))
    data = sink.getvalue().to_pybytes()
    (tmp_path / "a.arrow").write_bytes(data)
    (tmp_path / "b.arrow").write_bytes(data[:-8])
    with pytest.raises(sp.InputError, match=r"b\.arrow .*no end-of-stream"):
        sp.read(spark, str(tmp_path), io=io)


@pytest.mark.slow
def test_a_parquet_file_of_more_row_groups_than_a_short_integer_counts():
    rows = pa.table({"text": [f"w{n}" for n in range(33_000)]})
    pq.write_table(rows, "many.parquet", row_group_size=1)
    data = sp.tasks.curate("many.parquet", "out", keep_col=["_offset"], partitions=3).to_arrow()
    assert data.sort_by("_offset").to_pydict() == {
        "text": rows["text"].to_pylist(),
        "_offset": [*range(33_000)],
    }
