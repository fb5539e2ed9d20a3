import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import sparkprep as sp
from sparkprep.cli import main
from sparkprep.tasks.named_splits import split_of


def rows(data):
    return {name: split.ledger.rows_read for name, split in data.manifest.splits.items()}


def warned(data, *parts):
    return any(all(part in warning for part in parts) for warning in data.manifest.warnings)


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("data/train-00000-of-00001.parquet", "train"),
        ("en_ewt-ud-dev.conllu", "validation"),
        ("my valid2.csv", "validation"),
        ("Test.csv", "test"),
        ("evaluation/a.txt", "test"),
        ("train/dev/1.txt", "train"),
        *((name, None) for name in ("latest.csv", "trainer.txt", "train_dev.txt", "kind=a-test/a.csv")),
    ],
)
def test_a_keyword_stands_between_separators(name, split):
    assert split_of(name) == split


@pytest.fixture
def folder(file):
    file("d/train.csv", "text,label", "a,x", "b,y")
    file("d/test.csv", "text,label", "secret,x")
    file("d/more.csv", "text,label", "c,y")
    file("d/README.md", "About")


@pytest.mark.parametrize("path", ["d", "d/*.csv", ["d/more.csv", "d/test.csv", "d/train.csv"]])
def test_test_rows_stay_out_of_train_and_no_file_is_lost(folder, path):
    data = sp.tasks.classify(path, "out", length=2)
    assert rows(data) == {"train": 3, "test": 1} and "secret" not in data.vocabularies["input_ids"]
    assert warned(data, "went to train", "more.csv") and warned(data, "README.md") == (path == "d")


@pytest.mark.parametrize(
    ("path", "options", "expected", "warning"),
    [
        ("d/test.csv", {}, {"train": 1}, None),
        ("d/*.csv", {"named_splits": False}, {"train": 4}, None),
        ("d/*.csv", {"validation": "d/more.csv"}, {"train": 4, "validation": 1}, "--validation decides"),
        (["d/more.csv", "d/test.csv"], {}, {"train": 2}, "no file is named for train"),
    ],
)
def test_names_do_not_always_split(folder, path, options, expected, warning):
    data = sp.tasks.classify(path, "out", length=2, **options)
    assert rows(data) == expected
    assert warned(data, "test.csv", warning) if warning else not data.manifest.warnings


def test_a_folder_of_test_files_alone_is_read_as_train(file):
    manifest = sp.tasks.lm(file("d/test-1.txt", "a").partition("/")[0], preview=True).manifest
    assert list(manifest.splits) == ["train"] and not manifest.warnings
    assert manifest.findings["notes"] == ["Every file of d is named for test, and was read as train."]


@pytest.mark.slow
def test_parquet_shards_are_splits_and_a_sample_leads_back_to_its_row(tmp_path, spark):
    (tmp_path / "d").mkdir()
    for split, texts in {"train": ["a", "b", "a"], "validation": ["c"]}.items():
        pq.write_table(pa.table({"text": texts}), f"d/{split}-00000-of-00001.parquet")
    data = sp.tasks.lm("d", "out", length=4, keep_col=["_file", "_offset"], dedupe=True)
    assert rows(data) == {"train": 3, "validation": 1}
    kept = data.to_arrow().select(["_file", "_offset"]).sort_by("_offset").to_pydict()
    assert kept == {"_file": ["train-00000-of-00001.parquet"] * 2, "_offset": [0, 1]}
    assert sp.read(spark, "d").count() == 4


def test_a_split_may_hold_a_folder_for_each_class(file):
    for name in ("train/pos/0", "train/dev/0", "test/pos/0"):
        file(f"d/{name}.txt", name, "more")
    data = sp.tasks.classify("d", "out", length=2)
    assert rows(data) == {"train": 2, "test": 1} and list(data.vocabularies["label"]) == ["dev", "pos"]


def test_classes_that_are_named_like_splits_stay_classes(file):
    for name in ("training", "dev", "sales"):
        file(f"d/{name}/0.txt", name)
    data = sp.tasks.classify("d", "out", length=2)
    assert rows(data) == {"train": 3} and warned(data, "dev/0.txt", "classes")


def test_both_sides_of_parallel_files_are_split(file, words):
    for name, line in {"train.en": "yes", "train.de": "ja", "dev.en": "yes yes", "dev.de": "ja ja"}.items():
        file(f"d/{name}", line)
    data = sp.tasks.seq2seq("d/*.en", "out", target="d/*.de", length=4)
    assert rows(data) == {"train": 1, "validation": 1} and data.manifest.options["target"] == "d/*.de"
    assert words(sp.load("out", split="validation"), "target_ids")[0].count("ja") == 2


@pytest.mark.slow
def test_a_command_takes_several_inputs_and_never_writes_to_the_last(file):
    def run(*arguments):
        return CliRunner().invoke(main, ["lm", *arguments], catch_exceptions=False)

    for name in ("a.txt", "b.txt", "more/c.txt"):
        file(name, name)
    for paths in (["b.txt"], ["b*.txt"], ["more"], ["table:t"], ["b.txt", "mistyped.txt"]):
        result = run("a.txt", *paths, "--overwrite")
        assert result.exit_code == 2 and "There is no OUTPUT" in result.output
    assert "3 samples" in run("a.txt", "b.txt", "more", "--preview").output
    assert run("a.txt", "b.txt", "out").exit_code == 0 and rows(sp.load("out")) == {"train": 2}
    assert "2 samples" in run("a.txt", "b.txt", "out", "--preview").output
