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
from sparkprep.formats.head import Head
from sparkprep.formats.text import PlainLines
from sparkprep.tasks.notices import is_wrapped, record_format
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


@pytest.mark.slow
def test_a_row_taken_for_the_header_is_shown(file):
    file("a.tsv", "Good morning\tGuten Morgen", "Thanks\tDanke")
    assert "header: 'Good morning', 'Guten Morgen'. If it is data, pass --no-header" in warnings(
        sp.tasks.seq2seq("a.tsv", preview=True)
    )
    assert "--no-header" in warnings(sp.tasks.classify("a.tsv", text_col=1, label_col=0, preview=True))
    assert not warnings(sp.tasks.seq2seq("a.tsv", source_col="good morning", preview=True))
    data = sp.tasks.seq2seq("a.tsv", "out", header=False)
    assert len(data) == 2 and not warnings(data)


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


def test_json_read_as_text_gets_a_warning_whose_way_out_works(file, words):
    file("a.txt", '{"text": "a"}')
    assert "--format jsonl" in warnings(sp.tasks.lm("a.txt", preview=True))
    data = sp.tasks.lm("a.txt", "out", format="jsonl")
    assert list(data.vocabularies["input_ids"])[4:] == ["a"] and not warnings(data)


@pytest.mark.slow
def test_packing_wrapped_prose_names_the_unit(file):
    file("a.txt", *textwrap.wrap(PROSE, 72))
    assert "--unit document" in warnings(sp.tasks.lm("a.txt", pack="concat", preview=True))
    assert not warnings(sp.tasks.lm("a.txt", pack="concat", unit="document", preview=True))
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


@pytest.mark.slow
def test_markers_that_are_cut_up_or_taken_for_special_tokens_are_named(file):
    pq.write_table(pa.table({"text": ["a <unk> <br> [sic]"]}), "a.parquet")
    assert "holds '<unk>', which the tokenizer cuts up" in warnings(sp.tasks.lm("a.parquet", preview=True))
    file("a.txt", "a <unk> <EOS>")
    (warning,) = sp.tasks.lm("a.txt", tokenizer="whitespace", preview=True).manifest.warnings
    assert "holds '<EOS>', which the tokenizer takes for its own" in warning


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
    file("a.csv", "text,label", "<unk> [SEP],x")
    cut, own = sp.tasks.classify("a.csv", tokenizer="tokenizer.json", preview=True).manifest.warnings
    assert "'<', 'unk', '>'" in cut and "'[SEP]', which the tokenizer takes for its own" in own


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

    assert "made with --test 0.3" in refreshed() and "made with --test 0.3" in refreshed(test=0.2)
    assert not refreshed(test=0.3)
