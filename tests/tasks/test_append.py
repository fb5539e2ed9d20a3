import gzip
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import sparkprep
from sparkprep import tasks
from sparkprep.cli import main
from sparkprep.dataset.commit import Output
from sparkprep.dataset.progress import input_files
from sparkprep.dataset.staging import Staging
from sparkprep.errors import DatasetError, InputError, ParameterError
from sparkprep.loader.verification import verify
from sparkprep.reading import ranges
from sparkprep.storage import Location
from sparkprep.tasks.continuing.record import records
from tests.tasks.stopping import contents, facts, killed, texts


def counts(folder):
    return {name: split[:3] for name, split in facts(folder)[0].items()}


def test_new_files_join_the_dataset_as_in_one_run_with_its_pipeline(file):
    rows = texts()
    file("in/1.txt", *rows[:100])
    first = tasks.lm("in", "out", length="auto", validation=0.2, append=True)
    reader, samples = sparkprep.load("out"), first.to_arrow()
    file("in/2.txt", *rows[100:], "unseen words")

    before = contents("out")
    for options, message in [
        ({"length": 7}, "--length 7 conflicts with the dataset out"),
        ({"validation": 0.5}, "--validation 0.5 conflicts with the dataset out, which has 0.2"),
        ({"dedupe": True}, "--dedupe True conflicts"),
        ({"test": file("t.txt", "a")}, "t.txt is for the split test"),
        ({"overwrite": True}, "Leave one of them out"),
        ({"before": [sparkprep.Deduplicator(inputCols=["text"])]}, "stages that chose the rows"),
    ]:
        with pytest.raises(ParameterError, match=message):
            tasks.lm("in", "out", append=True, **options)
    with pytest.raises(InputError, match="column '_file' holds nothing in the dataset"):
        tasks.lm("in", "out", append=True, keep_col="_file")
    assert contents("out") == before

    with killed(Staging, "commit"):
        tasks.lm("in", "out", append=True)
    assert len(sparkprep.load("out")) == len(first)
    result = CliRunner().invoke(main, ["lm", "in", "out", "--append", "--resume"], catch_exceptions=False)
    assert "from 1 file. Passed over 1 file" in result.output
    tasks.lm("in", "whole", pipeline="out", validation=0.2)
    assert counts("out") == counts("whole") and facts("out")[1] == first.manifest.plan
    assert reader.to_arrow() == samples and len(sparkprep.load("out")) > len(reader)

    before = contents("out")
    shutil.copytree("in", "moved", copy_function=shutil.copyfile)
    for path in ("in", "in/2.txt", "moved"):
        tasks.lm(path, "out", append=True)
    file("in/1.txt", *rows[:100][::-1])
    with pytest.raises(InputError, match=r"1\.txt has changed since"):
        tasks.lm("in", "out", append=True)
    assert contents("out") == before

    record = Path("out", first.manifest.record[0].path)
    record.write_bytes(record.read_bytes().replace(b"1.txt", b"3.txt"))
    assert "was altered" in verify("out")[0]
    with pytest.raises(DatasetError, match="was altered"):
        tasks.lm("in", "out", append=True)


def test_what_would_lose_or_repeat_rows_is_refused(file):
    rows = [f"row {number:06d}" for number in range(15_000)]
    file("in/01/a.txt", *rows)
    tasks.curate("in", "out", where="text < 'row 000002'")
    before = contents("out")

    def refused(message, path, **options):
        with pytest.raises(InputError, match=message):
            tasks.curate(path, "out", append=True, **options)

    refused("cannot be read again with another condition", "in", where="text > 'row 1'")
    refused("no rows, so nothing was written", file("other.txt", "zebra"))
    Path("in/01/a.txt.gz").write_bytes(gzip.compress(Path("in/01/a.txt").read_bytes()))
    refused("or was compressed", "in/01/a.txt.gz")
    file("in/02/b.txt", "a", "b")
    refused("was read as text, but the input would now be read as folders", "in", format="folders")
    assert contents("out") == before

    tasks.curate("other.txt", "out", append=True, where="text > 'x'")
    data = tasks.curate(file("last.txt", "ant", "yak"), "out", append=True)
    assert data.to_arrow()["text"].to_pylist() == [*rows[:2], "zebra", "yak"]


@pytest.mark.parametrize("count", [1, 1100])
def test_a_file_is_known_by_its_content(file, count, monkeypatch):
    for module in (input_files, ranges):
        monkeypatch.setattr(module, "PIECE_BYTES", 1 << 16)

    def write(folder, middle, time, rows=1):
        name = file(f"{folder}/part.txt", *["x" * 99] * rows, middle, *["x" * 99] * rows)
        os.utime(name, (time, time))

    for number in range(count):
        write(f"in/{number}", f"old {number:04d}", 1000, rows=1 if number else 1000)
    old = len(tasks.curate("in", "out"))
    write("in/0", "old 0000", 2000, rows=1000)
    write("in/copy", "old 0000", 3000, rows=1000)
    shutil.copyfile("in/0/part.txt", "in/renamed.txt")
    assert len(tasks.curate("in", "out", append=True)) == old
    write("in/new", "new 0000", 1000, rows=1000)
    data = tasks.curate("in", "out", append=True)
    assert len(data) == old + 2001 and "new 0000" in data.to_arrow()["text"].to_pylist()
    write("in/new", "new 0001", 1000, rows=1000)
    with pytest.raises(InputError, match=r"new/part\.txt has changed"):
        tasks.curate("in", "out", append=True)


def test_the_same_bytes_in_another_partition_are_new_rows(file):
    file("in/day=1/a.txt", "ok")
    tasks.curate("in", "out")
    file("in/day=2/a.txt", "ok")
    shutil.copytree("in", "moved")
    for folder in ("in", "moved"):
        assert tasks.curate(folder, "out", append=True).to_arrow()["day"].to_pylist() == ["1", "2"]


def test_a_large_file_that_release_0_1_recorded_is_known_by_its_ends_and_time(file):
    import hashlib

    data = Path(file("a.txt", *texts() * 20)).read_bytes()
    assert len(data) > 2 * input_files.END_BYTES
    ends = hashlib.blake2b(data[: 64 << 10] + data[-(64 << 10) :], digest_size=8).hexdigest()
    (new,) = records(Location.of("out"), tasks.curate("a.txt", "out").manifest)[0].files["train"]
    old = input_files.InputFile("/old/a.txt", "a.txt", len(data), new.modified, ends, "text")
    assert input_files.KnownFiles([old]).original_of(new).path == old.path
    assert new.is_unchanged(old) and not new.is_unchanged(old._replace(modified=0))


@pytest.mark.parametrize("options", [{"resume": True}, {"append": True}, {"overwrite": True}])
def test_the_run_after_a_killed_overwrite_removes_the_old_vocabulary(file, options):
    tasks.lm(file("a.txt", "secret words"), "out")
    with killed(Output, "_remove"):
        tasks.lm(file("b.txt", "other"), "out", overwrite=True)
    assert any(b"secret" in path.read_bytes() for path in Path("out/pipeline").iterdir())
    tasks.lm("b.txt", "out", **options)
    tasks.lm("b.txt", "fresh")
    assert sorted(os.listdir("out/pipeline")) == sorted(os.listdir("fresh/pipeline"))
    assert verify("out") == []


def test_a_reader_is_told_that_its_dataset_was_overwritten(file):
    old = tasks.lm(file("a.txt", "a b"), "out")
    new = tasks.lm("a.txt", "out", overwrite=True)
    with pytest.raises(DatasetError, match="out was overwritten after it was opened"):
        next(iter(old.batches(1)))
    Path("out", new.manifest.splits["train"].shards[0].path).unlink()
    with pytest.raises(DatasetError, match="is missing"):
        new.to_arrow()


def test_what_has_no_record_of_files_is_refused(spark, file):
    data = tasks.curate(file("a.txt", "a"), "out")
    with pytest.raises(ParameterError, match="--append needs files"):
        tasks.curate(spark.createDataFrame([("b",)], "text string"), "out", append=True)
    Path("out/manifest.json").write_bytes(replace(data.manifest, record=[]).to_bytes())
    with pytest.raises(DatasetError, match="has no record of its input files"):
        tasks.curate("a.txt", "out", append=True)


def test_a_commit_between_reading_the_dataset_and_writing_is_noticed(file):
    from sparkprep.tasks.job import Task
    from sparkprep.tasks.recipes import RECIPES

    tasks.curate(file("a.txt", "a"), "out")
    late = Task(RECIPES["curate"], file("b.txt", "b"), "out", {"append": True})
    tasks.curate(file("c.txt", "c"), "out", append=True)
    with pytest.raises(DatasetError, match="Another run finished out meanwhile"):
        late.run()
    assert sparkprep.load("out").to_arrow()["text"].to_pylist() == ["a", "c"]


def test_an_old_row_stays_whatever_the_new_file_is_called(file):
    tasks.curate(file("z.txt", "a", "b", "a"), "out", dedupe=True)
    data = tasks.curate(file("a.txt", "b", "c", "c"), "out", append=True)
    assert data.to_arrow()["text"].to_pylist() == ["a", "b", "c"]
    assert (data.ledger.rows_read, data.ledger.rows_dropped) == (6, {"duplicate": 3})


@pytest.mark.slow
def test_near_duplicates_are_of_kept_rows_through_several_runs():
    """Each text of the chain is similar to its neighbours only, so the third stays: the second was dropped."""
    words, rows = [f"c{number}" for number in range(200)], texts()
    chain = [" ".join(words[start : start + 100]) for start in (0, 8, 16)]
    months = [[*rows[:150], *chain[:2]], [*rows[150:250], chain[2]], rows[250:]]
    options = {"dedupe": True, "near_dedupe": True, "save_dropped": True, "validation": 0.2}
    os.mkdir("in")
    for month, own in enumerate(months):
        pq.write_table(pa.table({"text": own}), f"in/{month}.parquet")
        tasks.curate("in", "out", append=True, **({} if month else options))
    tasks.curate("in", "whole", **options)
    assert counts("out") == counts("whole") and facts("out")[3] == facts("whole")[3]
    kept = [
        t for s in ("train", "validation") for t in sparkprep.load("out", s).to_arrow()["text"].to_pylist()
    ]
    assert [text in kept for text in chain] == [True, False, True]


@pytest.mark.slow
def test_held_out_files_packing_and_pairs_append(file):
    rows = texts()
    file("in/train-1.txt", *rows[:50])
    file("in/test-1.txt", *rows[50:60])
    old = tasks.lm(
        "in", "out", append=True, near_dedupe=True, pack="concat", length=32, shuffle=True, unit="line"
    ).manifest
    with pytest.raises(ParameterError, match="is named for test, but would go to train"):
        tasks.lm(file("in/test-2.txt", rows[0], rows[70]), "out", append=True)
    new = tasks.lm("in", "out", append=True).manifest
    assert new.splits["train"] == old.splits["train"] and new.splits["test"].ledger.rows_kept == 12
    assert "NearDeduplicator would drop 1 of the dataset's earlier rows" in new.warnings[-1]
    file("in/train-2.txt", rows[55], rows[70], rows[80])
    data = tasks.lm("in", "out", append=True)
    assert data.ledger.rows_dropped == {"near_duplicate": 2} and data.ledger.rows_kept == 51
    assert sum(sum(each) for each in data.to_arrow()["seq_lengths"].to_pylist()) == (
        data.ledger.steps[-1].tokens_out
    )
    assert verify("out") == []

    file("de/1.txt", "ja")
    file("en/1.txt", "yes")
    tasks.seq2seq("de", "pairs", target="en")
    file("de/2.txt", "ja ja")
    file("en/2.txt", "yes yes")
    assert len(tasks.seq2seq("de", "pairs", target="en", append=True)) == 2
    file("en/1.txt", "no!")
    with pytest.raises(InputError, match=r"en/1\.txt has changed"):
        tasks.seq2seq("de", "pairs", target="en", append=True)


@pytest.mark.slow
def test_files_that_spark_fetches_are_known_by_their_content(spark, file):
    url = Path("in").absolute().as_uri()
    os.utime(file("in/1/a.txt", "old"), (1000, 1000))
    tasks.curate(url, "out", io="spark")
    file("in/2/a.txt", "old")
    os.utime(file("in/3/a.txt", "new"), (1000, 1000))
    assert tasks.curate(url, "out", append=True).to_arrow()["text"].to_pylist() == ["old", "new"]
