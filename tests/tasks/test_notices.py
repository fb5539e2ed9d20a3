import json
import textwrap
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import sparkprep as sp
from sparkprep.cli import main
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.reading import Head
from sparkprep.formats.text import PlainLines
from sparkprep.reading.opening import record_format
from sparkprep.tasks.notices import is_wrapped
from sparkprep.tasks.recipes import RECIPES

PROSE = "It was late when the boat came in, and nobody on the quay could say where it had been. " * 20


def run(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def warnings(data):
    return " ".join(data.manifest.warnings)


@pytest.mark.slow
def test_unused_columns_reach_every_view(file):
    file("a.csv", "id,text,label,month,note", "1,a,x,1,n", "2,b,y,1,n")
    options = ("--length", "2", "--keep-col", "id", "--where", "month = 1")
    summary = run("classify", "a.csv", "out", *options)
    for text in (
        summary,
        run("classify", "a.csv", "--preview", *options),
        Path("out/report.html").read_text(),
    ):
        assert "This column was not read" in text
    assert sp.load("out").manifest.findings["unused"] == ["note"]


def test_a_first_row_that_may_be_data_is_asked_about(file):
    file("a.tsv", "Good morning\tGuten Morgen", "Thanks\tDanke")
    for columns in ({}, {"source_col": 1, "target_col": 0}):
        with pytest.raises(sp.ParameterError, match=r"'Guten Morgen'\. Pass --header or --no-header"):
            sp.tasks.seq2seq("a.tsv", "out", **columns)
    assert len(sp.tasks.seq2seq("a.tsv", "named", source_col="good morning")) == 1
    run("seq2seq", "a.tsv", "one", "--header")
    run("seq2seq", "a.tsv", "two", "--no-header")
    assert (len(sp.load("one")), len(sp.load("two"))) == (1, 2)
    assert len(sp.tasks.seq2seq(file("b.csv", "en,de", "Thanks,Danke"), "usual")) == 1
    file("c.csv", "words,stars", "a,1", "b,2")
    assert len(sp.tasks.classify("c.csv", "numbers", text_col=0, label_col=1)) == 2


@pytest.mark.parametrize(
    ("lines", "format"),
    [
        (['{"text": "a"}', "", '{"text": "b"}'], "jsonl"),
        (["ham\tOk", 'spam\t"Win', "ham\tLate"], "tsv"),
        (["text,label", '"a, b",x', "c,y"], "csv"),
        (["Yes, sir", "No, madam", "Well, then"], None),
        (["\tIndented"] * 3, None),
        (["1", "2", '{"a": 1}'], None),
    ],
)
def test_lines_that_are_records_are_known(lines, format):
    assert record_format(lines) == format


def test_json_in_a_text_file_is_asked_about(file):
    file("a.txt", '{"text": "a"}')
    with pytest.raises(sp.ParameterError, match=r"--format jsonl.*--format text"):
        sp.tasks.lm("a.txt", "out")
    assert "{" in sp.tasks.lm("a.txt", "text", format="text").vocabularies["input_ids"].tokens
    data = sp.tasks.lm("a.txt", "out", format="jsonl")
    assert list(data.vocabularies["input_ids"])[4:] == ["a"] and not warnings(data)


def test_packing_wrapped_prose_names_the_unit(file):
    file("a.txt", *textwrap.wrap(PROSE, 72))
    with pytest.raises(sp.ParameterError, match="--unit document"):
        sp.tasks.lm("a.txt", "out", pack="concat")
    for unit, texts in ("document", 1), ("sentence", 20), ("line", len(textwrap.wrap(PROSE, 72))):
        data = sp.tasks.lm("a.txt", unit, pack="documents", unit=unit)
        assert len(data) == texts
    assert not is_wrapped(PROSE.split(". "))


@pytest.mark.parametrize(
    "name",
    [
        "books/alice",
        "books/federalist",
        "books/vanity_fair",
        "books/david_copperfield",
        "ntrex/eng",
        "ntrex/deu",
        "ntrex/zho",
    ],
)
def test_books_are_wrapped_and_news_sentences_are_not(corpora, name):
    ((_, lines),) = Head([TextFile.of(str(corpora / f"{name}.txt"))], PlainLines(), "text").sample()
    assert is_wrapped(lines) == name.startswith("books") and not record_format(lines)


def test_markers_that_are_cut_up_or_taken_for_special_tokens_are_asked_about(file, words):
    pq.write_table(pa.table({"text": ["a <unk>"]}), "a.parquet")
    with pytest.raises(sp.ParameterError, match="holds '<unk>', which the tokenizer cuts up"):
        sp.tasks.lm("a.parquet", "out")
    assert "unk" in words(sp.tasks.lm("a.parquet", "cut", markers="text"), "input_ids")[0]
    assert "<unk>" in words(sp.tasks.lm("a.parquet", "whole", whole_token="<unk>"), "input_ids")[0]
    assert len(sp.tasks.lm(file("rare.txt", "what <unk> means", *["a <br> [sic]"] * 99), "rare")) == 100
    file("a.txt", "a <unk> <EOS>")
    with pytest.raises(sp.ParameterError, match="holds '<EOS>', which the tokenizer takes for its own"):
        sp.tasks.lm("a.txt", "out", tokenizer="whitespace")
    assert len(sp.tasks.lm("a.txt", "out", tokenizer="whitespace", markers="special")) == 1


def test_markers_are_judged_by_a_subword_tokenizer_too(file):
    pytest.importorskip("tokenizers")
    model = {
        "type": "WordLevel",
        "vocab": {"[UNK]": 0, "[SEP]": 1, "<": 2, "unk": 3, ">": 4},
        "unk_token": "[UNK]",
    }
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": 1, "content": "[SEP]", "special": True, **flags}]
    definition = {
        "version": "1.0",
        "added_tokens": added,
        "pre_tokenizer": {"type": "Whitespace"},
        "model": model,
    }
    file("tokenizer.json", json.dumps(definition))
    file("a.csv", "text,label", "[SEP],x")
    with pytest.raises(sp.ParameterError, match=r"--markers special.*--markers text"):
        sp.tasks.classify("a.csv", "out", tokenizer="tokenizer.json")
    for markers, ids in ("special", [1]), ("text", [0, 0, 0]):
        data = sp.tasks.classify("a.csv", markers, tokenizer="tokenizer.json", markers=markers)
        (row,) = data.to_arrow().to_pylist()
        assert row["input_ids"][: row["length"]] == ids


def test_a_kept_column_still_serves_the_task(file):
    file("a.jsonl", '{"tokens": ["a", "b"], "ner_tags": [0, 1], "id": 7}')
    data = sp.tasks.tag("a.jsonl", "tags", length=2, keep_col=["ner_tags", "_file", "_offset"])
    (row,) = data.to_arrow().to_pylist()
    assert (row["labels"], row["ner_tags"], row["_file"], row["_offset"]) == ([0, 1], [0, 1], "a.jsonl", 0)
    assert data.manifest.findings["unused"] == ["id"]
    file("a.csv", "text,mood", "a,x")
    (row,) = sp.tasks.classify("a.csv", "classes", keep_col="mood").to_arrow().to_pylist()
    assert (row["label"], row["mood"]) == (0, "x")


def test_kept_messages_reach_the_template_as_they_were_written(reader, file):
    calls = [{"name": "f", "arguments": {"n": 1}}, {"name": "g", "arguments": {"n": 0.5, "m": "a"}}]
    messages = [{"role": "assistant", "content": "", "tool_calls": calls}]
    file("a.jsonl", json.dumps({"messages": messages}))
    source = RECIPES["chat"](tokenizer="unread", keep_col=["messages"]).read(reader, "a.jsonl", "train")
    assert json.loads(source.rows().collect()["messages"][0].as_py()) == messages


def test_a_kept_column_does_not_replace_the_text_of_a_refresh(file):
    sp.tasks.lm(file("a.csv", "text", "a"), "old")
    with pytest.raises(sp.ParameterError, match="--keep-col text"):
        sp.tasks.lm(
            file("b.csv", "body,text", "a,b"), "new", pipeline="old", text_col="body", keep_col="text"
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("classify", {}),
        ("lm", {"pack": "best-fit"}),
        ("seq2seq", {"source_col": "text"}),
        ("skipgram", {"min_count": 0, "subsample": 0}),
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_sample_leads_back_to_its_row(file, task, options, name):
    file("a.csv", "text,label", "a b,x", "c d,y")
    pq.write_table(pa.table({"text": ["a b", "c d"], "label": ["x", "y"]}), "a.parquet")
    data = getattr(sp.tasks, task)(name, "out", keep_col=["_file", "_offset"], **options)
    files, offsets = (data.to_arrow()[each].combine_chunks() for each in ("_file", "_offset"))
    if "pack" in options:
        files, offsets = files.flatten(), offsets.flatten()
    assert set(files.to_pylist()) == {name}
    assert set(offsets.to_pylist()) == ({11, 17} if name == "a.csv" else {0, 1})


def test_a_table_has_no_offsets(spark):
    with pytest.raises(sp.ParameterError, match="no file and offset"):
        sp.tasks.lm(spark.createDataFrame([("a",)], "text string"), "out", keep_col="_offset")


def test_a_least_count_of_0_is_1(spark):
    rows = spark.createDataFrame([(["a", "b", "a"],)], "words array<string>")
    model = sp.WordIndexer(inputCol="words", outputCol="ids", minCount=0).fit(rows)
    assert list(model.vocabulary)[2:] == ["a", "b"]


@pytest.mark.slow
def test_a_refresh_that_splits_otherwise_gets_a_warning(file):
    file("a.txt", *(f"line {number}" for number in range(40)))
    sp.tasks.lm("a.txt", "old", test=0.3, length=4)

    def refreshed(**options):
        return warnings(sp.tasks.lm("a.txt", pipeline="old", preview=True, **options))

    assert "differs from it in --test" in refreshed(test=0) and "in --test" in refreshed(test=0.2)
    assert not refreshed() and not refreshed(test=0.3)
