"""Faults at every step of a commit. The file system calls a hook before each change that it makes."""

import errno
import itertools
import os
import shutil
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import sparkprep as sp
from sparkprep.accounting.ledger import Ledger
from sparkprep.columnar.hashing import fingerprint
from sparkprep.dataset.commit import Output, output_location
from sparkprep.dataset.manifest import Manifest, StoredSplit
from sparkprep.dataset.pipeline_files import asset_path
from sparkprep.formats.seals import seal_page
from sparkprep.kernels.column import Column
from sparkprep.loader import verify
from sparkprep.storage import Location
from tests.dataset.support import write_shards

OLD, NEW, NEXT = [1, 2], [3, 4], [5, 6]


class Hooks:
    def __init__(self, hook, **options):
        super().__init__(**options)
        self.hook, self.steps, self.lock = hook, 0, threading.Lock()

    def change(self, action, *arguments, **options):
        with self.lock:
            self.steps += 1
            self.hook(self.steps)
            return action(*arguments, **options)

    def open_output_stream(self, path, **options):
        return self.change(super().open_output_stream, path, **options)

    def move(self, source, target):
        return self.change(super().move, source, target)

    def delete_file(self, path):
        return self.change(super().delete_file, path)

    def delete_dir(self, path):
        return self.change(super().delete_dir, path)


class Hooked(Hooks, fs.LocalFileSystem):
    pass


class CopiesToMove(Hooks):
    """An object store's move is two requests, and a run can stall between them."""

    def move(self, source, target):
        self.change(self.copy_file, source, target)
        self.delete_file(source)


class UnknownStore(Hooked):
    """Moves a file by reading and writing it."""

    type_name = "unknown"

    def move(self, source, target):
        data = Path(source).read_bytes()
        self.change(Path(target).write_bytes, data)
        self.delete_file(source)


def stage(staging, value):
    with staging.attempt(f"task-{value}") as prefix:
        batch = pa.RecordBatch.from_pydict({"id": [value]})
        return write_shards([batch], staging.root, f"{prefix}train")


def finish(output, values, word=None):
    """A shard for each value, and a vocabulary of one word."""
    vocabulary = sp.Vocabulary([word or f"w{values[0]}"])
    shards = [shard for value in values for shard in stage(output.staging, value)]
    split = StoredSplit(len(values), shards, f"{fingerprint([pa.array(values)]):016x}", Ledger())
    columns = {"id": Column(pa.int64(), vocabulary=vocabulary)}
    manifest = Manifest(columns, {"train": split}, versions={"sparkprep": sp.__version__})
    output.commit(manifest, {asset_path(vocabulary.name): vocabulary.data})
    with suppress(sp.DatasetError):  # As in a job, which only remarks on it.
        output.add_report(seal_page(f"report of {values}"))


def run(folder, values, hook=lambda step: None, overwrite=True, word=None, store=Hooked):
    filesystem = store(hook)
    with Output(Location.of(folder, filesystem), overwrite) as output:
        finish(output, values, word)
    return filesystem.steps


def loaded(folder):
    return (
        sorted(sp.load(folder).to_arrow()["id"].to_pylist()) if (folder / "manifest.json").exists() else None
    )


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_only(folder, values):
    assert loaded(folder) == values
    assert sorted(pq.read_table([*folder.glob("train/*.parquet")])["id"].to_pylist()) == values
    assert verify(folder) == []
    assert {path.name for path in folder.iterdir()} <= {"manifest.json", "pipeline", "report.html", "train"}
    assert len([*(folder / "pipeline").iterdir()]) == 1


@pytest.fixture(params=[None, OLD], ids=["write", "overwrite"])
def before(request):
    return request.param


@pytest.fixture
def each_step(before, tmp_path):
    """(step, folder) for each change that a run makes."""

    def prepared(name):
        if before:
            run(tmp_path / name, before)
        return tmp_path / name

    steps = run(prepared("counted"), NEW)
    assert steps > 10
    return ((step, prepared(f"step-{step}")) for step in range(1, steps + 1))


def test_a_driver_killed_at_any_step_leaves_a_whole_dataset_and_the_next_run_cleans_up(before, tmp_path):
    out, remains = tmp_path / "out", []

    def keep(step):  # What is on the disk now is what a kill would leave.
        remains.append(shutil.copytree(out, tmp_path / f"killed-{step}"))

    if before:
        run(out, before)
    run(out, NEW, keep)
    found = [loaded(folder) for folder in remains]
    assert [values for values, _ in itertools.groupby(found)] == [before, NEW]
    for folder, values in zip(remains, found, strict=True):
        run(folder, NEXT, overwrite=values is not None)
        assert_only(folder, NEXT)
        assert (folder / "report.html").read_text() == seal_page(f"report of {NEXT}")


@pytest.mark.parametrize(
    "error", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=["full", "ctrl-c"]
)
def test_a_failure_at_any_step_changes_nothing_or_comes_after_the_commit(before, each_step, error):
    unchanged = 0
    for failing, out in each_step:

        def fail(step, failing=failing):
            if step == failing:
                raise error

        kept, message = contents(out), None
        try:
            run(out, NEW, fail)
        except (sp.DatasetError, KeyboardInterrupt) as raised:
            message = str(raised)
        if loaded(out) == NEW:
            assert not message or "holds the new dataset" in message
        else:
            assert contents(out) == kept and out.exists() == bool(before)
            assert isinstance(error, KeyboardInterrupt) or "No space left on device" in message
            unchanged += 1
    assert unchanged > 8


def test_storage_that_goes_away_at_any_step_keeps_a_whole_dataset(before, each_step):
    for last, out in each_step:

        def fail(step, last=last):
            if step >= last:
                raise OSError("connection refused")

        try:
            run(out, NEW, fail)
        except sp.DatasetError as error:
            assert "connection refused" in str(error)
            assert loaded(out) == (NEW if "holds the new dataset" in str(error) else before)
        else:
            assert loaded(out) == NEW
        run(out, NEXT)
        assert_only(out, NEXT)


@pytest.mark.parametrize("word", ["w1", "w3"], ids=["old-vocabulary", "same-vocabulary"])
def test_of_two_runs_the_one_that_starts_later_wins(each_step, word):
    for start, out in each_step:
        if start <= 1:  # The first has not claimed the folder yet.
            continue
        later = Output(Location.of(out), True)
        with suppress(sp.DatasetError):
            run(out, NEW, lambda step, later=later, start=start: step == start and later.__enter__())
        finish(later, NEXT, word)
        later.__exit__()
        assert_only(out, NEXT)


@pytest.mark.parametrize("word", ["w1", "w3"], ids=["old-vocabulary", "same-vocabulary"])
def test_a_run_that_stalls_at_any_step_does_no_harm_to_one_that_overtakes_it(each_step, word):
    for stall, out in each_step:
        try:
            run(out, NEW, lambda step, out=out, stall=stall: step == stall and run(out, NEXT, word=word))
        except sp.DatasetError as error:
            assert stall == 1 or "A later run has taken over" in str(error)
        assert_only(out, NEXT if stall > 1 or loaded(out) == NEXT else NEW)


def stalled_at_each_step(folder, store, word):
    """For each step: a run stalls there, a whole later run passes, and the first goes on. Gives the refusals."""
    refusals = []
    for stall in itertools.count(2):
        out, overtaken = f"{folder}/stall-{stall}", []

        def overtake(step, out=out, stall=stall, overtaken=overtaken):
            if step == stall:
                left = sp.load(Location.of(out, store(lambda step: None)))  # What a kill here would leave.
                assert sorted(left.to_arrow()["id"].to_pylist()) in (OLD, NEW)
                try:
                    run(out, NEXT, word=word, store=store)
                    overtaken.append(True)
                except sp.DatasetError as error:
                    refusals.append(str(error))
                    overtaken.append(False)

        run(out, OLD, store=store)
        try:
            run(out, NEW, overtake, store=store)
            committed = NEW
        except sp.DatasetError as error:
            assert "A later run has taken over" in str(error)
            committed = OLD
        if not overtaken:
            assert stall > 15
            return refusals
        root = Location.of(out, store(lambda step: None))
        data = sp.load(root)
        assert sorted(data.to_arrow()["id"].to_pylist()) == (NEXT if overtaken[0] else committed)
        assert len(data.vocabularies["id"]) > 0 and verify(root) == []


class HookedHadoop(Hooks, fs.PyFileSystem):
    pass


def overtaken_through_hadoop(url):
    """For a driver in tests/cluster."""
    root = Location.of(url)
    return stalled_at_each_step(root.path, partial(HookedHadoop, handler=root.filesystem.handler), "w1")


@pytest.mark.slow
@pytest.mark.parametrize("word", ["w1", "w3"], ids=["old-vocabulary", "same-vocabulary"])
def test_without_atomic_renames_a_stalled_run_does_no_harm_or_the_overlap_is_refused(tmp_path, word):
    refusals = stalled_at_each_step(tmp_path, UnknownStore, word)
    assert any("pipeline/" in refusal for refusal in refusals) == (word == "w1")
    assert any("manifest.json" in refusal for refusal in refusals)


def test_files_and_folders_are_synced_before_the_manifest_and_it_before_old_files_go(tmp_path, monkeypatch):
    out, synced = tmp_path / "new" / "out", {}

    def record(descriptor):
        state = (loaded(out), len([*out.glob("train/*")]))
        synced.setdefault(os.fstat(descriptor).st_ino, []).append(state)

    monkeypatch.setattr(os, "fsync", record)
    run(out, OLD)
    for path in {*out.rglob("*"), out, out.parent, tmp_path} - {out / "report.html"}:
        assert synced[path.stat().st_ino][0][0] is None, path
    run(out, NEW)
    assert synced[(out / "train").stat().st_ino][-1] == (OLD, 4)
    assert synced[out.stat().st_ino][-1] == (NEW, 4)


def test_a_run_does_not_replace_a_dataset_that_appeared_meanwhile(tmp_path):
    run(tmp_path / "other", OLD)
    out = tmp_path / "out"
    with (
        pytest.raises(sp.DatasetError, match="Another run finished"),
        Output(Location.of(out), False) as output,
    ):
        shutil.copytree(tmp_path / "other", out, dirs_exist_ok=True)
        finish(output, NEW)
    assert_only(out, OLD)


def test_a_task_that_outlives_the_commit_leaves_nothing(tmp_path):
    batch = pa.RecordBatch.from_pydict({"id": [9]})
    with Output(Location.of(tmp_path), False) as output:
        late = output.staging.attempt("late")
        prefix = late.__enter__()
        stage(output.staging, 9)  # A speculative twin, which ends but is not reported.
        finish(output, NEW)
    write_shards([batch], output.root, f"{prefix}train")
    assert loaded(tmp_path) == NEW and verify(tmp_path) == []
    with pytest.raises(sp.DatasetError):
        late.__exit__(None, None, None)
    with pytest.raises(sp.DatasetError):
        stage(output.staging, 10)
    assert_only(tmp_path, NEW)


def test_an_executor_on_another_disk_is_told_so(tmp_path):
    with Output(Location.of(tmp_path / "driver"), False) as output:
        elsewhere = type(output.staging)(Location.of(tmp_path / "executor"), output.staging.run)
        with pytest.raises(sp.DatasetError, match="storage that all machines share"):
            stage(elsewhere, 1)
    assert contents(tmp_path) == {}


def test_an_output_that_cannot_be_written_is_refused_at_the_start(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(sp.DatasetError, match=r"file/out cannot be written \(Not a directory\)"):
        Output(Location.of(tmp_path / "file/out"), False).__enter__()
    (tmp_path / "locked").mkdir(0o555)
    if not os.access(tmp_path / "locked", os.W_OK):  # Root may write anywhere.
        with pytest.raises(sp.DatasetError, match="Permission denied"):
            Output(Location.of(tmp_path / "locked/out"), False).__enter__()


def test_an_output_in_sparks_spelling_is_no_local_folder(tmp_path):
    assert output_location(f"file:{tmp_path}").path == str(tmp_path)


def test_on_databricks_an_output_in_dbfs_goes_to_its_mount(monkeypatch):
    monkeypatch.setattr(os.path, "isdir", "/dbfs".__eq__)
    assert output_location("dbfs:/a/out").path == "/dbfs/a/out"
    assert output_location("dbfs:///Volumes/a/out").path == "/Volumes/a/out"
