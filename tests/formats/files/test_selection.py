import json
from itertools import pairwise
from random import Random

import pytest

from sparkprep.errors import InputError, ParameterError
from sparkprep.formats.files.column_names import resolve_column
from sparkprep.formats.files.listing import list_path, table_format
from sparkprep.formats.files.selection import choose
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.reading import plan, task_count
from sparkprep.storage import Location
from tests.formats.text_support import save


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *names: [save(tmp_path / name, "a") for name in names]


def chosen(*paths, format=None):
    return choose([list_path(path) for path in paths], format, paths[0], classes=True)


def names(*paths, format=None):
    return [file.name for file in chosen(*paths, format=format).files]


def test_a_missing_column_lists_those_found():
    with pytest.raises(ParameterError, match=r"a\.csv has no column '2'\. Its columns are 'id', 'text'\."):
        resolve_column(["id", "text", "_file"], "2", "a.csv")
    with pytest.raises(ParameterError, match="could be 'Text', 'TEXT'"):
        resolve_column(["Text", "TEXT"], "text", "a.csv")


def test_a_name_made_of_digits_wins_over_a_position_unless_given_as_an_int():
    assert [resolve_column(["1", "0"], wanted, "a.csv") for wanted in ("0", 0)] == ["0", "1"]


@pytest.mark.parametrize("name", ["_b.txt", ".hidden", "c[1].txt", "a b.txt", "x*.txt"])
def test_a_file_is_read_when_named_whatever_its_name(make, name):
    make(name, "c1.txt", "xy.txt")
    assert names(name) == [name]


def test_a_folder_gives_its_data_files_and_reports_the_others(make):
    make(
        "in/a.csv",
        "in/_b.csv",
        "in/x/c.csv.gz",
        "in/README.txt",
        "in/_SUCCESS",
        "in/.a.crc",
        "in/_temporary/d.csv",
    )
    make("in/out/manifest.json", "in/out/pipeline/plan.json", "in/out/train/a.parquet")
    assert names("in") == ["_b.csv", "a.csv", "x/c.csv.gz"]
    assert [each.message for each in chosen("in").findings] == [
        "in: these files are not csv data: 'README.txt'."
    ]


def test_a_folder_of_two_formats_needs_a_choice(make):
    make("in/a.csv", "in/b.jsonl")
    assert names("in", format="jsonl") == ["b.jsonl"]
    with pytest.raises(ParameterError, match="mixes csv and jsonl"):
        chosen("in")


@pytest.mark.parametrize(("data", "other"), [("a.csv", "a.csv.1"), ("a.csv", "b.zip"), ("a.txt", "b.md")])
def test_a_file_that_may_be_data_is_not_skipped_unasked(make, data, other):
    make(f"in/{data}", "in/dataset_infos.json", "in/load.py", "in/logo.png", "in/README.md")
    assert names("in") == [data]
    make(f"in/{other}")
    format = chosen(f"in/{data}").format
    with pytest.raises(ParameterError, match=f"also '{other}'.*--format {format}"):
        chosen("in")
    assert names("in", format=format) == [data]


def test_a_tree_of_source_files_is_read_whole(make):
    tree = ["README.md", "a/__init__.py", "a/b.py", "package.json", "requirements.txt", "tests/c.py"]
    make(*(f"in/{name}" for name in tree), "in/logo.png", "in/.git/HEAD")
    assert (names("in"), chosen("in").format) == (tree, "text")
    make("in/tests/rows.csv")
    with pytest.raises(ParameterError, match=r"source code, and also 'tests/rows\.csv'.*--format text"):
        chosen("in")
    assert names("in", format="text") == [*tree, "tests/rows.csv"]


def test_only_the_files_that_databricks_committed_count(make, tmp_path):
    old, failed, kept, twin, copied = (f"part-0-tid-{n}.csv" for n in ("1-a", "2-a", "3-a", "3-b", "4-a"))
    make(*(f"in/m=1/{name}" for name in (old, failed, kept, twin, copied, "_started_2", "_started_3")))
    save(tmp_path / "in/m=1/_committed_1", json.dumps({"added": [old], "removed": []}))
    save(tmp_path / "in/m=1/_committed_3", json.dumps({"added": [kept], "removed": [old]}))
    assert names("in") == [f"m=1/{kept}", f"m=1/{copied}"] and not chosen("in").is_whole
    save(tmp_path / "in/m=1/_committed_3", '{"added": [')
    with pytest.raises(InputError, match="_committed_3 is cut off"):
        chosen("in")


def test_a_saved_dataset_that_lacks_a_shard_is_refused(make, tmp_path):
    make("in/a.arrow")
    save(tmp_path / "in/state.json", '{"_data_files": [{"filename": "a.arrow"}, {"filename": "b.arrow"}]}')
    with pytest.raises(InputError, match=r"lists b\.arrow, which is missing"):
        chosen("in")


def test_only_the_files_in_a_streams_log_count(make, tmp_path):
    make("in/m=1/a b.csv", "in/m=2/c.csv", "in/m=2/failed.csv")
    for log, name in {"9.compact": "m=1/a%20b", "10": "m=2/c", ".11.tmp": "m=2/failed"}.items():
        entry = json.dumps({"path": f"s3a://moved/{name}.csv", "action": "add"})
        save(tmp_path / "in/_spark_metadata" / log, f"v1\n{entry}")
    assert names("in") == ["m=1/a b.csv", "m=2/c.csv"]


def test_globs_and_lists_name_files_from_their_common_folder(make):
    make("in/a/1.txt", "in/a/deep/2.txt", "in/b/1.txt", "in/b/.3.txt")
    assert names("in/*/*.txt") == names("in/b/1.txt", "in/a/1.txt", "in/a/1.txt") == ["a/1.txt", "b/1.txt"]
    assert names("in/**/*.txt") == names("in/*") == ["a/1.txt", "a/deep/2.txt", "b/1.txt"]
    assert [str(file) for file in chosen("in/a/?.txt").files] == ["in/a/1.txt"]


def test_text_files_in_sibling_folders_are_classes_unless_a_format_is_given(make):
    make("in/pos/1.txt", "in/neg/1.txt", "in/README")
    assert (chosen("in").format, chosen("in", format="text").format) == ("folders", "text")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("nowhere.csv", "no such file"),
        ("in/*.csv", "no file matches"),
        ("in", "no files"),
        ("a.xlsx", "Save its sheet as CSV"),
    ],
)
def test_nothing_to_read_is_an_error(make, path, message):
    make("in/_SUCCESS", "a.xlsx")
    with pytest.raises(InputError, match=message):
        chosen(path)


@pytest.mark.parametrize(
    ("kind", "mark"),
    [
        ("delta", "_delta_log/0.json"),
        ("hudi", ".hoodie/hoodie.properties"),
        ("iceberg", "metadata/v1.metadata.json"),
    ],
)
def test_a_lake_table_is_known_from_any_path_into_it(make, kind, mark):
    make(f"lake/t/{mark}", "lake/t/data/m=1/a.parquet", "plain/metadata/notes.json", "plain/a.parquet")
    assert table_format(list_path("lake/t")) == kind
    assert table_format(list_path("plain")) is None
    for path in ("lake", "lake/t/*", "lake/t/data/m=1", "lake/t/data/m=1/a.parquet", "lake/**/*.parquet"):
        with pytest.raises(InputError, match=f"lake/t is a table in the {kind.title()} format"):
            table_format(list_path(path))


def listed(sizes, suffix=""):
    return [TextFile(Location.of("a"), f"{index}{suffix}", size) for index, size in enumerate(sizes)]


def test_splits_tile_every_file_in_order():
    random = Random(0)
    for _ in range(300):
        files = listed(random.choices([0, 1, 7, 10_000, 10**6, 10**9], k=random.randint(1, 8)))
        count = random.randint(1, 20)
        tasks = plan(files, count)
        splits = [split for task in tasks for split in task]
        assert len(tasks) <= count
        assert [split.file for split in splits if not split.start] == files
        assert splits[-1].stop is None
        for one, next_ in pairwise(splits):
            assert next_.start == (one.stop or 0) and (one.stop is None or one.stop > one.start)


@pytest.mark.parametrize(
    ("sizes", "suffix", "tasks"),
    [
        ([900_000], "", 1),
        ([20 << 20], "", 4),
        ([50 << 20], "", 8),
        ([1 << 30], ".gz", 1),
        ([500] * 20_000, "", 8),
        ([1000 << 20], "", 12),
        ([3000 << 20], "", 24),
    ],
)
def test_tasks_fill_the_cores_but_small_input_is_not_scattered(sizes, suffix, tasks):
    files = listed(sizes, suffix)
    assert len(plan(files, task_count(files, cores=4))) == tasks
