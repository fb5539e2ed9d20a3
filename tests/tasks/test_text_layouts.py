"""Text files as people have them: each is read rightly, or the job names the options that read it."""

import json
from pathlib import Path

import pytest

import sparkprep as sp
from sparkprep.reading.rows import read_source
from sparkprep.reading.tagged import read_tagged_source

SPARK_FILE = "d/part-00000-603082ce-8853-42d2-b9ae-7579a5899783-c000.csv"


def curated(path, **options):
    return sp.tasks.curate(path, "out", overwrite=True, **options).to_arrow().to_pydict()


def late_keys(file):
    early = json.dumps({"text": "word " * 200, "n": 1, "meta": {"a": 1}})
    file("d/a.jsonl", *[early] * 2500, json.dumps({"text": "b", "n": 1.5, "meta": {"b": [{"c": True}]}}))
    file("d/b.jsonl", json.dumps({"late": "x", "text": "c", "meta": {"a": "one"}}))


def test_json_columns_come_from_all_the_rows(file):
    late_keys(file)
    rows = curated("d", partitions=3)
    assert (len(rows["text"]), rows["n"][-3:], rows["late"][-2:]) == (2502, [1, 1.5, None], [None, "x"])
    assert rows["meta"][-3:] == [
        {"a": "1", "b": None},
        {"a": None, "b": [{"c": True}]},
        {"a": "one", "b": None},
    ]


@pytest.mark.slow
@pytest.mark.parametrize("io", ["arrow", "spark"])
def test_spark_finds_the_same_json_columns(spark, file, io):
    late_keys(file)
    rows = sp.read(spark, Path("d").absolute().as_uri(), io=io)
    assert rows.schema.simpleString() == (
        "struct<text:string,n:double,meta:struct<a:string,b:array<struct<c:boolean>>>,late:string,"
        "_file:string,_offset:bigint>"
    )
    assert rows.where("late = 'x' or n = 1.5").count() == 2


def test_shards_that_name_the_text_differently_stop_the_job(file):
    file("j/a.jsonl", '{"id": 1, "text": "a"}')
    file("j/b.jsonl", '{"id": 2, "contents": "b"}')
    with pytest.raises(sp.InputError, match=r"b\.jsonl has 'contents' where other files have 'text'"):
        sp.tasks.lm("j", "out")
    assert len(sp.tasks.lm("j", "declared", option="schema=`text` string")) == 1
    file("c/a.csv", "text", "a")
    file("c/b.csv", "contents", "b")
    with pytest.raises(sp.InputError, match=r"b\.csv has no column 'text'"):
        sp.tasks.lm("c", "out")


def test_rows_under_a_key_are_asked_about(file):
    file("a.json", json.dumps({"text": "v1", "data": [{"text": "a"}, {"text": "b"}]}))
    with pytest.raises(sp.ParameterError, match=r"--option field=data.*--format json"):
        curated("a.json")
    assert curated("a.json", option="field=data") == {"text": ["a", "b"]}
    assert curated("a.json", format="json")["text"] == ["v1"]


@pytest.mark.parametrize(("name", "mark"), [("text", "; "), ("text", ";"), ("Tweet", "|"), ("weather", "; ")])
def test_a_single_column_is_not_a_title_above_a_table(file, name, mark):
    texts = [mark.join(pair) for pair in ("ab", "cd", "ef", "gh")]
    assert curated(file("a.csv", name, *texts), text_col=name) == {name: texts}


@pytest.mark.parametrize(("name", "encoding"), [("a.txt", "utf-16"), ("a.tsv", "utf-8"), ("a.txt", "utf-8")])
def test_a_spreadsheets_tabs_and_quotes_are_read(name, encoding):
    Path(name).write_bytes('text\tlabel\r\n"a\nb"\tx\r\n"say ""c"""\ty\r\n"d, é"\tx\r\n'.encode(encoding))
    assert curated(name) == {"text": ["a\nb", 'say "c"', "d, é"], "label": ["x", "y", "x"]}


def test_a_table_in_a_text_file_is_asked_about(file):
    file("a.txt", "Go.\tVa !", '"Hi\tSalut', "Run!\tCours !")
    with pytest.raises(sp.ParameterError, match="--format tsv, and --header or --no-header"):
        sp.tasks.seq2seq("a.txt", "out")
    assert len(sp.tasks.seq2seq("a.txt", "pairs", format="tsv", header=False)) == 3
    assert curated("a.txt", format="text")["text"][0] == "Go.\tVa !"


@pytest.mark.parametrize(
    ("written", "escape", "text"),
    [
        (r'"C:\\temp, then"', "\\", r"C:\temp, then"),
        (r'"say \"hi\", \\\"\\"', "\\", 'say "hi", \\"\\'),
        (r'"\\host, ""a"""', '"', r'\\host, "a"'),
    ],
)
def test_backslashes_in_sparks_csv_are_asked_about(file, written, escape, text):
    file(SPARK_FILE, "id,text", r"0,bare\\word", f"1,{written}")
    with pytest.raises(sp.InputError, match=r"line 3.*--option 'escape="):
        curated("d", on_bad_row="skip")
    assert curated("d", option=f"escape={escape}")["text"] == [r"bare\\word", text]


@pytest.mark.parametrize(
    ("name", "lines", "tags"),
    [
        ("a.conll", ["1 Rain NN O", "2 Oslo NNP B-LOC"], ["O", "B-LOC"]),
        ("a.iob2", ["# text = Rain in Oslo", "1\tRain\tO\t-\t-", "2\tOslo\tB-LOC\t-\tann"], ["O", "B-LOC"]),
        ("a.tsv", ["#\tnews\t2031", "0\tRain\tO", "1\tOslo\tB-LOC"], ["O", "B-LOC"]),
        ("a.tsv", ["#\tnews\t2031", "Rain\tO", "Oslo\tB-LOC"], ["O", "B-LOC"]),
        ("a.conll", ["Rain B-NP O", "Oslo I-NP B-LOC"], ["O", "B-LOC"]),
        (
            "a.conllu",
            ["1-2\tx\t_\t_\t_", "1\tRain\train\tNOUN\tNN", "2\tOslo\tOslo\tPROPN\tNNP"],
            ["NOUN", "PROPN"],
        ),
        ("a.conllu", ["# sent_id = 1", "1\tRain\tNOUN", "2\tOslo\tPROPN"], ["NOUN", "PROPN"]),
    ],
)
def test_words_and_tags_are_found_among_the_columns(reader, file, name, lines, tags):
    rows = read_tagged_source(reader, file(name, *lines, "", *lines)).rows().collect().to_pydict()
    assert (rows["tokens"], rows["tags"]) == ([["Rain", "Oslo"]] * 2, [tags] * 2)


def test_two_likely_columns_of_tags_are_asked_about(reader, file):
    with pytest.raises(sp.ParameterError, match="--tag-col"):
        read_tagged_source(reader, file("a.conll", "Rain O NN", "Oslo B-LOC NNP"))
    file("a.tsv", "1\tOslo\tB-ORG\tB-LOC", "2\tFerries\tI-ORG\tO")
    with pytest.raises(sp.ParameterError, match="--tag-col"):
        read_tagged_source(reader, "a.tsv")
    assert read_tagged_source(reader, "a.tsv", tag_col=2).rows().collect()["tags"].to_pylist() == [
        ["B-ORG", "I-ORG"]
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("partitions", [1, 5])
def test_lines_of_an_end_of_text_marker_separate_documents(newline, partitions):
    lines = ["<|endoftext|>", "a", "b", "<|endoftext|> ", "", "c", "", "d", "</s>", "</s>", "e"]
    Path("a.txt").write_bytes(newline.join(lines).encode())
    for unit in (None, "document"):
        assert curated("a.txt", unit=unit, partitions=partitions)["text"] == ["a\nb", "c\n\nd", "e"]
    assert curated("a.txt", unit="line")["text"] == [line for line in lines if line]


def test_lines_that_end_in_cr_are_rows_but_not_pairs(reader):
    Path("a.txt").write_bytes(b"one\rtwo\r")
    assert read_source(reader, "a.txt", split=None).rows().collect()["text"].to_pylist() == ["one", "two"]
    with pytest.raises(sp.InputError, match="CR alone"):
        sp.tasks.seq2seq("a.txt", "out", target="a.txt")
