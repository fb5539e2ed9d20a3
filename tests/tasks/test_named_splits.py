from itertools import product

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import sparkprep as sp
from sparkprep.cli import main
from sparkprep.tasks.named_splits import split_of


def rows(data):
    return {name: split.ledger.rows_read for name, split in data.manifest.splits.items()}


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("data/train-00000-of-00001.parquet", "train"),
        ("en_ewt-ud-dev.conllu", "validation"),
        ("my valid2.csv", "validation"),
        ("Test.csv", "test"),
        ("evaluation/a.txt", "test"),
        ("train/dev/1.txt", "train"),
        ("eng.testa", "validation"),
        ("eng.testb", "test"),
        ("myTestSet.csv", "test"),
        ("trainset.csv", "train"),
        ("day=1/split=test/part-0.parquet", "test"),
        *(
            (name, None)
            for name in ("env=test/a.csv", "latest.csv", "trainer.txt", "train_dev.txt", "kind=a-test/a.csv")
        ),
    ],
)
def test_a_keyword_stands_between_separators(name, split):
    assert split_of(name) == split


@pytest.fixture
def folder(file):
    file("d/train.csv", "text,label", "a,x", "b,y")
    file("d/test.csv", "text,label", "secret,x")
    file("d/README.md", "About")
    file("d/dataset_infos.json", "{}")


@pytest.mark.parametrize("path", ["d", "d/*.csv", ["d/test.csv", "d/train.csv"]])
def test_test_rows_stay_out_of_train(folder, path):
    data = sp.tasks.classify(path, "out", length=2)
    assert rows(data) == {"train": 2, "test": 1} and "secret" not in data.vocabularies["input_ids"]


def test_a_fraction_is_taken_from_the_training_files(folder, file):
    file("d/train.csv", "text,label", *(f"w{n},x" for n in range(40)))
    read = rows(sp.tasks.classify("d", "out", length=2, validation=0.5))
    assert (read["train"] + read["validation"], read["test"]) == (40, 1) and read["validation"]
    read = rows(sp.tasks.classify("d", "other", length=2, test=0.5))
    assert read["train"] + read["test"] == 40


@pytest.mark.parametrize(
    ("path", "options", "expected"),
    [
        ("d/test.csv", {}, {"train": 1}),
        ("d", {"named_splits": False}, {"train": 4}),
        ("d", {"validation": "d/more.csv"}, {"train": 2, "validation": 1, "test": 1}),
        ("d", {"validation": "d/test.csv"}, {"train": 3, "validation": 1}),
        (["d/train.csv", "d/more.csv"], {"test": "d/test.csv"}, {"train": 3, "test": 1}),
    ],
)
def test_a_file_of_no_split_needs_a_choice(folder, file, path, options, expected):
    file("d/more.csv", "text,label", "c,y")
    with pytest.raises(sp.ParameterError, match=r"no split is named by 'more\.csv'.*--no-named-splits"):
        sp.tasks.classify("d", "out", length=2)
    assert rows(sp.tasks.classify(path, "out", length=2, **options)) == expected


def test_held_out_files_alone_are_train_only_if_they_are_of_one_split(file):
    file("d/test-1.txt", "a")
    file("d/test-2.txt", "b")
    assert rows(sp.tasks.lm("d", "out")) == {"train": 2}
    file("d/dev.txt", "c")
    with pytest.raises(sp.ParameterError, match="none is named for train"):
        sp.tasks.lm("d", "other")


@pytest.mark.parametrize("name", ["{split}_{variant}-00000-of-00001.txt", "{variant}/{split}.txt"])
def test_variants_of_a_split_are_joined_only_on_request(file, name):
    for split, variant in product(("train", "test"), ("sft", "prefs")):
        file("d/" + name.format(split=split, variant=variant), f"{split} {variant}")
    with pytest.raises(sp.ParameterError, match="2 variants"):
        sp.tasks.lm("d", "out")
    assert rows(sp.tasks.lm("d/*sft*", "one")) == {"train": 1, "test": 1}
    assert rows(sp.tasks.lm("d/**/train*", "both", test="d/**/test*")) == {"train": 2, "test": 2}


def test_shards_and_named_folders_are_not_variants(file):
    for name in ("jan/train_1.txt", "jan/train_b.txt", "feb/train.txt", "feb/test.txt"):
        file(name, name)
    assert rows(sp.tasks.lm(["jan", "feb"], "out")) == {"train": 3, "test": 1}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["pkg/train.py", "pkg/eval.py", "tests/test_a.py"], {"train": 3}),
        (["train/a.py", "train/test_a.py", "test/b.py"], {"train": 2, "test": 1}),
        (["train.cs", "test.cs"], {"train": 1, "test": 1}),
    ],
)
def test_source_files_are_not_classes_or_splits(file, names, expected):
    for name in names:
        file(f"d/{name}", name, "pass")
    data = sp.tasks.curate("d", "out", unit="document")
    assert rows(data) == expected and data.to_arrow().column_names == ["text"]


def test_a_task_without_labels_reads_sibling_folders_by_line(file):
    for name in ("AA/wiki_00", "AB/wiki_00"):
        file(f"d/{name}", name, "more")
    assert rows(sp.tasks.curate("d", "out")) == {"train": 4}
    assert sp.tasks.curate("d", "classes", format="folders").to_arrow()["label"].to_pylist() == ["AA", "AB"]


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
    with pytest.raises(sp.ParameterError, match="--no-named-splits"):
        sp.tasks.classify("d", "out", length=2)
    for options in ({"named_splits": False}, {"format": "folders"}):
        data = sp.tasks.classify("d", "out", length=2, overwrite=True, **options)
        assert list(data.vocabularies["label"]) == ["dev", "sales", "training"]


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
